"""A run in progress, and the stages that a schedule is made of."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from transformers import set_seed

from sparring.client.inference.chat_format import ChatFormat
from sparring.client.policies.base import Policy
from sparring.client.policies.local import LocalPolicy, load_model
from sparring.client.rollout import play_episodes
from sparring.client.space import Space
from sparring.models import Episode
from sparring.training import processes
from sparring.training.algorithms.adapters import AdapterPolicy, RoleAdapters, Weights
from sparring.training.algorithms.rollouts import Scaling
from sparring.training.algorithms.samplers import Reset
from sparring.training.algorithms.vllm import check_vllm
from sparring.training.curricula.grpo_stage import GrpoStage
from sparring.training.curricula.plan import Plan, seated
from sparring.training.curricula.sft_stage import warm_up
from sparring.training.curricula.time_limit import TimeLimit
from sparring.training.evaluation.evaluate import Evaluation, summarise, with_interval
from sparring.training.machine import check_batch, check_device
from sparring.training.settings import Settings
from sparring.training.store.checkpoints import Checkpoints
from sparring.training.store.run_folder import RunFolder

_WARMED_UP, _ADAM = "warmed-up ", "adam "
_log = logging.getLogger(__name__)


class Run:
    """`adam` holds each adapter's optimiser state between its phases of GRPO."""

    adapters: RoleAdapters

    def __init__(self, space: Space, settings: Settings, folder: RunFolder) -> None:
        """Does all that a user's mistake can stop, before anything is written."""
        self.space, self.folder = space, folder
        self.checkpoints = Checkpoints(folder, self._all_weights)
        self.time_limit = TimeLimit(settings.minutes, self.checkpoints)
        check_device(settings.device)
        check_batch(settings.sft_batch if settings.sft_steps else 0, "sft_batch")
        if settings.vllm:
            check_vllm(settings)
        processes.join(settings.device)
        self.plan = Plan(space, settings)
        self.settings, self.game, self.roles = self.plan.settings, self.plan.game, self.plan.roles
        self.warmed_up: dict[str, Weights] = {}
        self.adam: dict[str, Weights] = {}
        self.grpo_steps: Counter[str] = Counter()
        set_seed(settings.seed)
        self._model, self._tokenizer = load_model(
            settings.model, settings.device, settings.load_in_4bit, settings.dtype
        )
        self.chat = ChatFormat(self._tokenizer, settings.thinking)
        self.chat.reply_ids("")  # Raises if the chat template cannot be used.

    def log(self, stage: str, role: str, **metrics: Any) -> None:
        self.folder.log_metrics(stage, role=role, seconds=self.checkpoints.seconds(), **metrics)

    def _all_weights(self) -> dict[str, Weights]:
        found = self.adapters.all_weights() if hasattr(self, "adapters") else {}
        found |= {_WARMED_UP + role: weights for role, weights in self.warmed_up.items()}
        return found | {_ADAM + name: state for name, state in self.adam.items()}

    def restore(self, saved: dict[str, Weights]) -> None:
        for prefix, kept in ((_WARMED_UP, self.warmed_up), (_ADAM, self.adam)):
            for name in [name for name in saved if name.startswith(prefix)]:
                kept[name.removeprefix(prefix)] = saved.pop(name)
        self.adapters.restore(saved)

    def play(
        self, resets: Sequence[Reset], seats: Mapping[str, Policy], **more: Any
    ) -> list[Episode]:
        def play(part: list[Reset]) -> list[Episode]:
            return play_episodes(self.space, self.game.name, part, seats, strict=False, **more)

        return processes.shared(resets, play)

    def add_adapters(self) -> None:
        rank = self.settings.lora_rank
        self.adapters = RoleAdapters(self._model, self._tokenizer, rank, self.roles)

    def local_policy(self, role: str, temperature: float = 0.0) -> LocalPolicy:
        """The model as it stands, with whichever adapter is in place."""
        model = self.adapters.model if hasattr(self, "adapters") else self._model
        room = self.settings.reply_tokens(self.game.reply_tokens[role])
        return LocalPolicy(model, self._tokenizer, temperature, room, thinking=self.chat.thinking)

    def policy(self, role: str, adapter: str | None, temperature: float = 0.0) -> Policy:
        """With no adapter, it is the base model, before any adapter has been added."""
        local = self.local_policy(role, temperature)
        return local if adapter is None else AdapterPolicy(self.adapters, adapter, local)

    def score(
        self,
        name: str,
        seats: Mapping[str, str | None],
        resets: Sequence[Reset],
        split: str,
        role: str | None = None,
    ) -> Evaluation:
        """`seats` gives each role's adapter, or None for the base model. Scripts play the rest."""
        role = role or (self.game.default_role if len(seats) > 1 else next(iter(seats)))
        _log.info("Evaluating %s on %d %s tasks", name, len(resets), split)
        started = self.checkpoints.seconds()
        episodes = self.play(
            seated(resets, "all" if len(seats) > 1 else role),
            {seat: self.policy(seat, key) for seat, key in seats.items()},
            on_progress=lambda done: _log.info("  %d of %d", done * processes.count(), len(resets)),
        )
        self.time_limit.record_evaluation(self.checkpoints.seconds() - started, episodes)
        described = {"policy": f"hf:{self.settings.model}", "temperature": 0.0, "stage": name}
        policies = {seat: described | {"adapter": key} for seat, key in seats.items()}
        return summarise(episodes, role, split, policies)

    def evaluate(
        self,
        name: str,
        seats: Mapping[str, str | None],
        role: str | None = None,
        split: str | None = None,
        rung: str | None = None,
    ) -> list[Episode]:
        """Scores the seats on held-out tasks, and writes the eval file of this name."""
        if self.checkpoints.done(f"eval {name}"):
            return Evaluation.load(self.folder.eval_file(name)).episodes
        split = split or self.settings.eval_split
        if name == "final" and not self.grpo_steps.total() and self.checkpoints.done("eval sft"):
            result = Evaluation.load(self.folder.eval_file("sft"))  # The weights are the same.
            result.policies = {seat: p | {"stage": name} for seat, p in result.policies.items()}
        else:
            result = self.score(name, seats, self.plan.held_out(split, rung), split, role)
        if processes.is_main():
            result.save(self.folder.eval_file(name))
        self.log("eval", result.role, checkpoint=name, success_rate=result.success_rate)
        self.checkpoints.count(f"eval {name}")
        self.checkpoints.save()
        _log.info("Success of %s: %s", name, with_interval(result))
        return result.episodes

    def evaluate_rungs(self, stage: str, seats: Mapping[str, str | None]) -> None:
        for rung in self.settings.ladder:
            self.evaluate(f"{stage}-{rung}", seats, rung=rung)

    def sft(self, role: str) -> None:
        warm_up(self, role)

    def grpo(
        self,
        role: str,
        resets: Sequence[Reset],
        partners: Mapping[str, Policy] | None = None,
        scaling: Scaling | None = None,
        adapter: str | None = None,
        sampler: str | None = None,
        **labels: Any,
    ) -> list[Episode]:
        """Train the role's weights, or those named `adapter`. `labels` mark the metrics' rows."""
        stage = GrpoStage(self, role, adapter or role, labels)
        return stage.train(resets, partners or {}, scaling, sampler or self.settings.sampler)

    def save(self, role: str) -> None:
        if processes.is_main():
            self.adapters.save(role, self.folder.adapter(role))
