"""A run in progress, and the stages that a schedule is made of."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import torch
from transformers import set_seed

from sparring.client.policies.base import Policy
from sparring.client.policies.local import LocalPolicy, load_model
from sparring.client.rollout import play_episodes
from sparring.client.space import Space
from sparring.errors import UsageError
from sparring.models import Episode
from sparring.training.adapters import RoleAdapters, Weights
from sparring.training.evaluate import summarise, with_interval
from sparring.training.grpo import reinforce
from sparring.training.plan import Plan
from sparring.training.rollouts import Scaling
from sparring.training.runs import RunFolder
from sparring.training.sampler import Reset
from sparring.training.settings import Settings
from sparring.training.sft import warm_up

_log = logging.getLogger(__name__)


class Run:
    adapters: RoleAdapters

    def __init__(self, space: Space, settings: Settings, folder: RunFolder) -> None:
        """Does all that a user's mistake can stop, before anything is written."""
        self.space, self.folder, self._started = space, folder, time.monotonic()
        if settings.device == "cuda" and not torch.cuda.is_available():
            raise UsageError(
                "the gpu preset needs a CUDA GPU, and none was found: use --preset cpu"
            )
        self.plan = Plan(space, settings)
        self.settings, self.game, self.roles = self.plan.settings, self.plan.game, self.plan.roles
        self.warmed_up: dict[str, Weights] = {}
        self._steps: Counter[str] = Counter()
        set_seed(settings.seed)
        self._model, self._tokenizer = load_model(settings.model, settings.device)

    def log(self, stage: str, role: str, **metrics: Any) -> None:
        seconds = round(time.monotonic() - self._started, 1)
        self.folder.log_metrics(stage, role=role, seconds=seconds, **metrics)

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
        split = split or self.settings.eval_split
        role = role or (self.game.default_role if len(seats) > 1 else next(iter(seats)))
        resets = seated(self.plan.held_out(split), "all" if len(seats) > 1 else role)
        _log.info("Evaluating %s on %d %s tasks", name, len(resets), split)
        episodes = play_episodes(
            self.space,
            self.game.name,
            resets,
            {seat: self.policy(seat, key) for seat, key in seats.items()},
            on_progress=lambda done: _log.info("  %d of %d", done, len(resets)),
            strict=False,
        )
        described = {"policy": f"hf:{self.settings.model}", "temperature": 0.0, "stage": name}
        policies = {seat: described | {"adapter": key} for seat, key in seats.items()}
        result = summarise(episodes, role, split, policies)
        result.save(self.folder.eval_file(name))
        self.log("eval", role, checkpoint=name, success_rate=result.success_rate)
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
        _log.info("Collecting %d of the teacher's episodes, as the %s", len(resets), role)
        episodes = self.space.episodes(self.game.name, "teacher", resets)
        if len(episodes) > lessons:
            episodes.sort(key=self._place_in_curriculum)
            del episodes[lessons:]
        self.folder.log_episodes("sft", 0, episodes)
        turns = [turn for e in episodes if e.success.get(role) for turn in e.turns]
        if not turns:
            raise UsageError(f"the teacher won no episode as the {role}: give it more max_turns")
        losses = []

        def report(step: int, metrics: dict[str, float]) -> None:
            self.log("sft", role, step=step, **metrics)
            losses.append(metrics["loss"])
            if step % 10 == 0 or step == steps:
                _log.info("SFT step %d of %d: loss %.3f", step, steps, fmean(losses[-10:]))

        settings = self.settings.model_copy(update={"role": role, "sft_steps": steps})
        with self.adapters.using(role) as model:
            warm_up(model, self._tokenizer, turns, settings, report)
        self.save(role)  # If GRPO is cut short, the warm-up is not lost.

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
        played: list[Episode] = []

        def report(step: int, metrics: dict[str, Any], episodes: list[Episode]) -> None:
            played.extend(episodes)
            self.folder.log_episodes(stage, done + step, episodes, trained_role=role, **labels)
            self.log(stage, role, step=done + step, **labels, **metrics)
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
            )
        self._steps[name] += steps
        return played

    def save(self, role: str) -> None:
        self.adapters.save(role, self.folder.adapter(role))


def seated(resets: Sequence[Reset], role: str) -> list[Reset]:
    return [reset | {"role": role} for reset in resets]
