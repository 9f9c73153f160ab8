"""A run in progress: its model, its adapters and its logs, and how they are evaluated."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from transformers import set_seed

from sparring.client.inference.chat_format import ChatFormat
from sparring.client.policies.base import Policy
from sparring.client.policies.local import LocalPolicy, load_model
from sparring.client.rollout import play_episodes
from sparring.client.space import Space
from sparring.client.tasks import Reset
from sparring.errors import SparringError, UsageError
from sparring.jobs import AnotherJob
from sparring.models import Episode, Turn
from sparring.training import processes
from sparring.training.algorithms.adapters import AdapterPolicy, RoleAdapters, Weights
from sparring.training.algorithms.timing import SamplingClock, TimedPolicy
from sparring.training.algorithms.vllm import Engine, VllmPolicy, check_vllm, running_engine
from sparring.training.evaluation.compare import same_task
from sparring.training.evaluation.evaluate import (
    Evaluation,
    require_rules,
    summarise,
    with_interval,
)
from sparring.training.run.plan import Plan, in_role
from sparring.training.run.time_limit import TimeLimit
from sparring.training.settings import Settings
from sparring.training.store.checkpoints import Checkpoints
from sparring.training.store.run_folder import RunFolder

# How a checkpoint's keys begin, for what is not an adapter in use.
_AFTER_SFT, _ADAM = "warmed-up ", "adam "
_log = logging.getLogger(__name__)


class Run:
    """`adam` holds each adapter's optimiser state between its phases of GRPO."""

    adapters: RoleAdapters

    def __init__(self, space: Space, settings: Settings, folder: RunFolder) -> None:
        """Does all that a user's mistake can stop, before anything is written."""
        self.space, self.folder = space, folder
        self.checkpoints = Checkpoints(folder, self._all_weights)
        self.time_limit = TimeLimit(settings.minutes, self.checkpoints)
        check_vllm(settings)
        if settings.vllm and settings.load_in_4bit:
            raise UsageError(
                "--vllm cannot be used with --load-in-4bit: it would hold other weights"
            )
        processes.join(settings.device)
        self.plan = Plan(space, settings)
        self.settings, self.game, self.roles = self.plan.settings, self.plan.game, self.plan.roles
        self.after_sft: dict[str, Weights] = {}
        self.adam: dict[str, Weights] = {}
        self.grpo_steps: Counter[str] = Counter()
        self.engine: Engine | None = None
        self.clock = SamplingClock()
        set_seed(settings.seed)
        self._model, self._tokenizer = load_model(
            settings.model, settings.device, settings.load_in_4bit, settings.dtype
        )
        self.chat = ChatFormat(self._tokenizer, settings.thinking)
        self.chat.reply_ids("")  # Raises if the chat template cannot be used.

    @contextmanager
    def engine_running(self) -> Iterator[None]:
        """With vLLM, one engine samples for every stage and every role."""
        settings = self.settings
        rollouts = settings.groups_per_step * max(
            [settings.group_size, *settings.rollouts.values()]
        )
        with running_engine(settings, self._model, self._tokenizer, rollouts) as self.engine:
            yield

    def log(self, stage: str, role: str, **metrics: Any) -> None:
        self.folder.log_metrics(stage, role=role, seconds=self.checkpoints.seconds(), **metrics)

    def _all_weights(self) -> dict[str, Weights]:
        found = self.adapters.all_weights() if hasattr(self, "adapters") else {}
        found |= {_AFTER_SFT + role: weights for role, weights in self.after_sft.items()}
        return found | {_ADAM + name: state for name, state in self.adam.items()}

    def restore(self, saved: dict[str, Weights]) -> None:
        for prefix, kept in ((_AFTER_SFT, self.after_sft), (_ADAM, self.adam)):
            for name in [name for name in saved if name.startswith(prefix)]:
                kept[name.removeprefix(prefix)] = saved.pop(name)
        self.adapters.restore(saved)

    def play(
        self, resets: Sequence[Reset], policies: Mapping[str, Policy], **more: Any
    ) -> list[Episode]:
        def play(part: list[Reset]) -> list[Episode]:
            return play_episodes(
                self.space,
                self.game.name,
                part,
                policies,
                strict=False,
                skip_long_prompts=True,
                **more,
            )

        episodes = processes.shared(resets, play, main_only=bool(self.settings.vllm_server_url))
        require_rules(episodes, self.game.rules_version)
        return episodes

    def add_adapters(self) -> None:
        rank = self.settings.lora_rank
        self.adapters = RoleAdapters(self._model, self._tokenizer, rank, self.roles)

    def local_policy(self, role: str, temperature: float = 0.0) -> LocalPolicy:
        """The model as it stands, with whichever adapter is in place."""
        model = self.adapters.model if hasattr(self, "adapters") else self._model
        declared, hints = self.game.reply_tokens[role], self.game.training
        budget = self.settings.reply_tokens(declared, hints.short_levels)
        return LocalPolicy(model, self._tokenizer, temperature, budget, thinking=self.chat.thinking)

    def policy(
        self, role: str, adapter: str | None, temperature: float = 0.0, likely: Sequence[Turn] = ()
    ) -> Policy:
        """With no adapter, it is the base model, before any adapter has been added."""
        local = self.local_policy(role, temperature)
        local.expect(likely)
        policy: Policy
        if self.engine and adapter:
            policy = VllmPolicy(self.engine, local, partial(self.adapters.using, adapter))
        elif self.engine:
            policy = VllmPolicy(self.engine, local, weights="base")
        else:
            policy = AdapterPolicy(self.adapters, adapter, local) if adapter else local
        return TimedPolicy(policy, self.clock)

    def score(
        self,
        name: str,
        adapters: Mapping[str, str | None],
        resets: Sequence[Reset],
        split: str,
        role: str | None = None,
    ) -> Evaluation:
        """`adapters` names each role's, or is None for the base model. Scripts play the rest."""
        role = role or (self.game.default_role if len(adapters) > 1 else next(iter(adapters)))
        _log.info("Evaluating %s on %d %s tasks", name, len(resets), split)
        started = self.checkpoints.seconds()
        episodes = self.play(
            in_role(resets, "all" if len(adapters) > 1 else role),
            {player: self.policy(player, key) for player, key in adapters.items()},
            on_progress=lambda done: _log.info("  %d of %d", done * processes.count(), len(resets)),
        )
        self.time_limit.record_evaluation(self.checkpoints.seconds() - started, episodes)
        described = {"policy": f"hf:{self.settings.model}", "temperature": 0.0, "stage": name}
        policies = {player: described | {"adapter": key} for player, key in adapters.items()}
        result = summarise(episodes, role, split, policies)
        if not result.complete:
            reason = next(episode.error for episode in episodes if not episode.scored)
            raise SparringError(
                f"{result.unscored} of the {len(episodes)} episodes that evaluate {name} are "
                f"unscored, too many for a score. --resume tries again. The first: {reason}"
            )
        return result

    def _check_unchanged(self, name: str, resets: Sequence[Reset]) -> None:
        """Runs of earlier releases hold their tasks' hashes only in their eval files."""
        stored = Evaluation.load(self.folder.eval_file(name)).episodes
        hashes = {reset["task_id"]: reset["task_hash"] for reset in resets}
        for episode in stored:
            before, now = episode.options.get("task_hash"), hashes.get(episode.task_id)
            if before and now and not same_task(before, now):
                raise AnotherJob(
                    f"{self.folder.path} belongs to another job: the task {episode.task_id} has "
                    "changed. Give the same tasks, or start again with --force"
                )

    def evaluate(
        self,
        name: str,
        adapters: Mapping[str, str | None],
        role: str | None = None,
        split: str | None = None,
    ) -> None:
        """Scores the adapters on held-out tasks, and writes the eval file of this name."""
        split = split or self.settings.eval_split
        if self.checkpoints.done(f"eval {name}"):
            self._check_unchanged(name, self.plan.held_out(split))
            return
        if name == "final" and not self.grpo_steps.total() and self.checkpoints.done("eval sft"):
            result = Evaluation.load(self.folder.eval_file("sft"))  # The weights are the same.
            result.policies = {player: p | {"stage": name} for player, p in result.policies.items()}
        else:
            result = self.score(name, adapters, self.plan.held_out(split), split, role)
        if processes.is_main():
            result.save(self.folder.eval_file(name))
        self.log("eval", result.role, checkpoint=name, success_rate=result.success_rate)
        self.checkpoints.count(f"eval {name}")
        self.checkpoints.save()
        _log.info("Success of %s: %s", name, with_interval(result))

    def save(self, role: str) -> None:
        if processes.is_main():
            self.adapters.save(role, self.folder.adapter(role))
