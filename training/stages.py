"""A run in progress, and the stages that a schedule is made of."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from transformers import set_seed

from sparring.client.policies.base import Policy
from sparring.client.policies.local import LocalPolicy, load_model
from sparring.client.rollout import play_episodes
from sparring.client.space import Space
from sparring.errors import UsageError
from sparring.models import Episode
from sparring.training import processes
from sparring.training.algorithms.adapters import RoleAdapters, Weights
from sparring.training.algorithms.grpo import reinforce
from sparring.training.algorithms.rollouts import Scaling
from sparring.training.algorithms.samplers import Reset
from sparring.training.algorithms.sft import STEPS_PER_CHECKPOINT, warm_up
from sparring.training.algorithms.trl_setup import check_batch, check_device
from sparring.training.algorithms.vllm import check_vllm
from sparring.training.curricula.plan import Plan
from sparring.training.evaluation.evaluate import Evaluation, summarise, with_interval
from sparring.training.settings import Settings
from sparring.training.store.checkpoints import Checkpoints
from sparring.training.store.run_folder import RunFolder

_WARMED_UP = "warmed-up "
_log = logging.getLogger(__name__)


class Run:
    adapters: RoleAdapters

    def __init__(self, space: Space, settings: Settings, folder: RunFolder) -> None:
        """Does all that a user's mistake can stop, before anything is written."""
        self.space, self.folder = space, folder
        self.checkpoints = Checkpoints(folder, self._all_weights)
        check_device(settings.device)
        check_batch(settings.sft_batch if settings.sft_steps else 0, "sft_batch")
        if settings.vllm:
            check_vllm(settings)
        processes.join(settings.device)
        self.plan = Plan(space, settings)
        self.settings, self.game, self.roles = self.plan.settings, self.plan.game, self.plan.roles
        self.warmed_up: dict[str, Weights] = {}
        self._steps: Counter[str] = Counter()
        set_seed(settings.seed)
        self._model, self._tokenizer = load_model(
            settings.model, settings.device, settings.load_in_4bit
        )

    def log(self, stage: str, role: str, **metrics: Any) -> None:
        self.folder.log_metrics(stage, role=role, seconds=self.checkpoints.seconds(), **metrics)

    def _all_weights(self) -> dict[str, Weights]:
        current = self.adapters.all_weights() if hasattr(self, "adapters") else {}
        return current | {_WARMED_UP + role: weights for role, weights in self.warmed_up.items()}

    def restore(self, saved: dict[str, Weights]) -> None:
        for role in self.roles:
            if _WARMED_UP + role in saved:
                self.warmed_up[role] = saved.pop(_WARMED_UP + role)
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

    def policy(self, role: str, adapter: str | None, temperature: float = 0.0) -> Policy:
        """With no adapter, it is the base model, before any adapter has been added."""
        max_tokens = self.settings.reply_tokens(self.game.reply_tokens[role])
        if adapter is None:
            return LocalPolicy(self._model, self._tokenizer, temperature, max_tokens)
        return self.adapters.policy(adapter, temperature, max_tokens)

    def evaluate(
        self,
        name: str,
        seats: Mapping[str, str | None],
        role: str | None = None,
        split: str | None = None,
    ) -> list[Episode]:
        """`seats` gives each role's adapter, or None for the base model. Scripts play the rest."""
        if self.checkpoints.done(f"eval {name}"):
            return Evaluation.load(self.folder.eval_file(name)).episodes
        split = split or self.settings.eval_split
        role = role or (self.game.default_role if len(seats) > 1 else next(iter(seats)))
        resets = seated(self.plan.held_out(split), "all" if len(seats) > 1 else role)
        _log.info("Evaluating %s on %d %s tasks", name, len(resets), split)
        episodes = self.play(
            resets,
            {seat: self.policy(seat, key) for seat, key in seats.items()},
            on_progress=lambda done: _log.info("  %d of %d", done * processes.count(), len(resets)),
        )
        described = {"policy": f"hf:{self.settings.model}", "temperature": 0.0, "stage": name}
        policies = {seat: described | {"adapter": key} for seat, key in seats.items()}
        result = summarise(episodes, role, split, policies)
        if processes.is_main():
            result.save(self.folder.eval_file(name))
        self.log("eval", role, checkpoint=name, success_rate=result.success_rate)
        self.checkpoints.count(f"eval {name}")
        self.checkpoints.save()
        _log.info("Success of %s: %s", name, with_interval(result))
        return episodes

    def _place_in_curriculum(self, episode: Episode) -> int:
        """Shortest first. A task that the user brought or named is never dropped for its length."""
        if self.settings.include or not episode.tags.get("source", "").startswith("builtin"):
            return 0
        return sum(len(turn.reply) for turn in episode.turns)

    def sft(self, role: str) -> None:
        steps = self.plan.sft_steps(role)
        lessons = steps * self.settings.sft_batch
        resets = seated(self.plan.take(lessons * self.settings.curriculum), role)
        if (done := self.checkpoints.done(f"sft {role}")) == steps:
            return
        _log.info("Collecting %d of the teacher's episodes, as the %s", len(resets), role)
        episodes = processes.shared(resets, partial(self.space.episodes, self.game.name, "teacher"))
        if len(episodes) > lessons:
            episodes.sort(key=self._place_in_curriculum)
            del episodes[lessons:]
        if not done:
            self.folder.log_episodes("sft", 0, episodes)
        turns = [turn for e in episodes if e.success.get(role) for turn in e.turns]
        if not turns:
            raise UsageError(f"the teacher won no episode as the {role}: give it more max_turns")
        losses = []

        def report(step: int, metrics: dict[str, float]) -> None:
            self.log("sft", role, step=step, **metrics)
            self.checkpoints.count(f"sft {role}")
            losses.append(metrics["loss"])
            if step % 10 == 0 or step == steps:
                _log.info("SFT step %d of %d: loss %.3f", step, steps, fmean(losses[-10:]))

        settings = self.settings.model_copy(update={"role": role, "sft_steps": steps})
        resumable = self.checkpoints.resumable(STEPS_PER_CHECKPOINT, done > 0)
        with self.adapters.using(role) as model:
            warm_up(model, self._tokenizer, turns, settings, report, resumable)
        self.save(role)  # If GRPO is cut short, the warm-up can still be used.
        self.checkpoints.save()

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
        name = adapter or role
        steps, done = len(resets) // self.settings.groups_per_step, self._steps[name]
        stage = "grpo" if name == role else name
        self._steps[name] += steps
        taken = min(self.checkpoints.done(f"grpo {name}") - done, steps)
        earlier = range(done + 1, done + taken + 1)
        played = self.folder.episodes(stage, role, earlier) if taken else []
        if taken == steps:
            return played

        def report(step: int, metrics: dict[str, Any], episodes: list[Episode]) -> None:
            played.extend(episodes)
            self.folder.log_episodes(stage, done + step, episodes, trained_role=role, **labels)
            self.log(stage, role, step=done + step, **labels, **metrics)
            self.checkpoints.count(f"grpo {name}")
            reward = metrics["mean_reward"]
            _log.info(
                "GRPO step %d of %d for the %s: mean reward %s, groups with equal rewards %.0f%%",
                step,
                steps,
                name,
                "none" if reward is None else f"{reward:.2f}",
                100 * metrics["equal_reward_groups"],
            )

        changes = {"role": role, "grpo_steps": steps, "sampler": sampler or self.settings.sampler}
        with self.adapters.using(name) as model:
            reinforce(
                model,
                self._tokenizer,
                self.space,
                seated(resets, "all" if partners else role),
                self.settings.model_copy(update=changes),
                report,
                partners=partners,
                reference=self.warmed_up[role],
                scaling=scaling,
                resumable=self.checkpoints.resumable(1, taken > 0),
                memory=self.checkpoints.progress.memory.setdefault(f"sampler {name} {done}", {}),
            )
        self.checkpoints.save()
        return played

    def save(self, role: str) -> None:
        if processes.is_main():
            self.adapters.save(role, self.folder.adapter(role))


def seated(resets: Sequence[Reset], role: str) -> list[Reset]:
    return [reset | {"role": role} for reset in resets]
