"""Which episodes a run plays. They come from the server's live catalogue, and from nowhere else."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice

from sparring import jobs
from sparring.client.space import Space
from sparring.client.tasks import NoTasks, Reset, TaskFilter, draw_episodes, pinned
from sparring.errors import SparringError, UsageError
from sparring.training.identity import tasks_digest
from sparring.training.settings import Settings

_TRIES_FOR_A_WIN = 2
_log = logging.getLogger(__name__)


def _refresh(space: Space) -> None:
    try:
        report = space.refresh()
    except SparringError as error:
        _log.warning("The server did not refresh its tasks, so they may be stale: %s", error)
        return
    if report.added or report.changed or report.removed:
        counts = len(report.added), len(report.changed), len(report.removed)
        _log.info("Refreshed the tasks: %d new, %d changed, %d removed", *counts)
    if report.skipped:
        first = report.skipped[0]
        _log.info("%d tasks are skipped, such as %r", len(report.skipped), first.model_dump())
    for source, reason in report.stale.items():
        _log.warning("The tasks of %r may be stale: %r", source, reason)


def in_role(resets: Sequence[Reset], role: str) -> list[Reset]:
    return [reset | {"role": role} for reset in resets]


class Plan:
    """Its `settings` are those given, with the mode and the mode's reset options filled in."""

    def __init__(self, space: Space, settings: Settings) -> None:
        _refresh(space)
        self._space, self.game = space, space.game(settings.game).under(settings.options)
        modes = self.game.training_modes
        default = next(iter(modes))
        mode = settings.mode or default
        if mode not in modes:
            raise UsageError(f"{settings.game} has no {mode} mode: use {' or '.join(modes)}")
        self._check_levels(settings)
        options = modes[mode] | settings.options | self._preset_difficulty(settings)
        self.settings = settings.model_copy(update={"mode": mode, "options": options})
        if settings.sft_steps and not (self.game.has_teacher or settings.self_teaching):
            raise UsageError(f"{settings.game} has no teacher for SFT: set sft_steps=0")
        if settings.role in self.game.unpaid_roles:
            raise UsageError(f"the {settings.role} is never rewarded, so it cannot be trained")
        self.roles = self.game.paid_roles if settings.role == "all" else [settings.role]
        self._options = options | {"role": settings.role}
        space.check_answer_key(settings.game, settings.eval_split, self._options)
        self._filter = TaskFilter(tuple(settings.sources), tuple(settings.include))
        self._drawn = self._draw_training()
        self._training = iter(self._drawn)
        self._held_out: dict[str, list[Reset]] = {}
        space.reset(settings.game, self.held_out(settings.eval_split)[0])
        # Only now has the server checked that `max_turns` is a number.
        moves = float(options.get("max_turns", math.inf)) if mode == "multi-turn" else 1
        if settings.greedy_moves >= moves:
            raise UsageError(
                f"greedy_moves={settings.greedy_moves} leaves GRPO no move to sample: lower it"
            )

    def _check_levels(self, settings: Settings) -> None:
        """A preset's own levels may be absent from a catalogue of the user's tasks."""
        if self.game.own_sources:
            return
        known = {*self.game.levels, *self.game.training.group_sizes}
        for level in settings.rollouts:
            if level not in known:
                names = ", ".join(self.game.levels)
                raise UsageError(f"{settings.game} has no level {level!r}: it has {names}")

    def _has_own_tasks(self, settings: Settings) -> bool:
        """Whether the user named tasks, or brought some. A preset must not hide those."""
        if settings.sources or settings.include or "task_id" in settings.options:
            return True
        return bool(self.game.own_sources)

    def _preset_difficulty(self, settings: Settings) -> dict[str, str]:
        is_open = settings.difficulty == "any" or "difficulty" in settings.options
        if is_open or self._has_own_tasks(settings):
            return {}
        _log.info("The preset plays %s tasks: --set difficulty=any lifts that", settings.difficulty)
        return {"difficulty": settings.difficulty}

    def sft_steps(self, role: str) -> int:
        steps = self.settings.sft_steps
        is_partner = len(self.roles) > 1 and role != self.game.default_role
        return max(round(steps * self.settings.partner_sft_share), 1) if is_partner else steps

    def teacher_episodes(self, role: str) -> int:
        """SFT goes over them again if it has more steps than they fill."""
        examples = self.sft_steps(role) * self.settings.sft_batch
        if self.settings.self_teaching:  # Only those that are won become examples.
            examples *= _TRIES_FOR_A_WIN
        return min(examples, self.settings.max_teacher_episodes or examples)

    def grpo_steps_of_an_adapter(self) -> int:
        if len(self.roles) == 1:
            return self.settings.grpo_steps
        # Roles that cooperate have a first phase with scripted partners.
        return self.settings.grpo_steps * (self.settings.rounds + (not self.game.sets_task))

    def time_for_sft(self, role: str) -> tuple[float, int]:
        """Its share of the time left, and the evaluation episodes to keep time back for."""
        settings, later_roles = self.settings, self.roles[self.roles.index(role) :]
        own = self.sft_steps(role) * settings.sft_batch
        examples = sum(map(self.sft_steps, later_roles)) * settings.sft_batch
        groups = self.grpo_steps_of_an_adapter() * len(self.roles) * settings.groups_per_step
        # A group takes about as long as four examples. A short SFT is never squeezed out.
        share = max(own / (examples + 4 * groups), 0.4 / len(later_roles))
        return share, (2 if groups else 1) * settings.eval_episodes + 2 * len(self.validation())

    def time_for_grpo(self, steps_so_far: int) -> tuple[float, int]:
        """As `time_for_sft`, for the phase that follows so many steps of all the adapters."""
        settings, several = self.settings, len(self.roles) > 1
        adapters = len(self.roles) + bool(several and self.game.sets_task and settings.control)
        left = max(adapters * self.grpo_steps_of_an_adapter() - steps_so_far, settings.grpo_steps)
        rounds_left = math.ceil(left / max(settings.grpo_steps, 1) / adapters)
        validated = len(self.validation()) * rounds_left * (adapters if self.game.sets_task else 1)
        finals = len(self.roles) + 2 if several else 1
        return settings.grpo_steps / max(left, 1), finals * settings.eval_episodes + validated

    def _draw(self, split: str, count: int, only: TaskFilter) -> list[Reset]:
        return draw_episodes(
            self._space,
            self.game.name,
            split,
            count,
            self.settings.seed,
            self._options,
            repeat_small_sources=split == "train" and self.settings.equal_sources,
            only=only,
        )

    def _draw_training(self) -> list[Reset]:
        settings = self.settings
        # Each name must match by itself, or a misspelt one would pass unnoticed beside the others.
        for name in settings.include if len(settings.include) > 1 else ():
            self._draw("train", 1, replace(self._filter, include=(name,)))
        for name in settings.sources if len(settings.sources) > 1 else ():
            self._draw("train", 1, TaskFilter(sources=(name,)))
        for_sft = sum(map(self.teacher_episodes, self.roles)) * settings.curriculum
        phases = 1 if len(self.roles) == 1 else len(self.roles) * (settings.rounds + 1)
        groups = phases * settings.grpo_steps * settings.groups_per_step
        return self._draw("train", for_sft + groups, self._filter)

    def draws(self) -> list[Reset]:
        """Every episode that it has chosen, whatever its task now holds."""
        held_out = self.held_out(self.settings.eval_split)
        unpinned = [{k: v for k, v in reset.items() if k != "task_hash"} for reset in held_out]
        return [*self._drawn, *unpinned]

    def tasks_digest(self) -> str:
        """A hash of the content of its held-out tasks, and of the user's own training tasks.

        A built-in task is made when it is first asked for, so to hash thousands would take minutes.
        Those change only with the server's code, which the held-out ones show.
        """
        tasks = self._space.catalog(self.game.name, tools=self._options.get("tools"))
        own = {task.task_id for task in tasks if task.source in self.game.own_sources}
        trained_on = sorted(own & {reset["task_id"] for reset in self._drawn})
        held_out = [*self.held_out(self.settings.eval_split), *self.validation()]
        hashes = self._space.task_hashes(self.game.name, trained_on)
        return jobs.digest([hashes, tasks_digest(held_out)])

    def take(self, count: int) -> list[Reset]:
        """The next training episodes."""
        return list(islice(self._training, count))

    def take_groups(self) -> list[Reset]:
        """The episodes of one phase of GRPO."""
        return self.take(self.settings.grpo_steps * self.settings.groups_per_step)

    def _draw_held_out(self, split: str) -> list[Reset]:
        count, sources = self.settings.eval_episodes, self._filter.sources
        if sources:
            with suppress(NoTasks):
                return self._draw(split, count, TaskFilter(sources))
            _log.warning("%s has no %s tasks: other sources' are used", ", ".join(sources), split)
        return self._draw(split, count, TaskFilter())

    def held_out(self, split: str) -> list[Reset]:
        """No task comes twice, so a small split gives fewer. Each is pinned to its content."""
        if split not in self._held_out:
            first: dict[str, Reset] = {}
            for reset in self._draw_held_out(split):
                first.setdefault(reset["task_id"], reset)
            self._held_out[split] = pinned(self._space, self.game.name, list(first.values()))
        return self._held_out[split]

    def validation(self) -> list[Reset]:
        """The episodes on which GRPO's progress is checked. There may be none."""
        return self._validation

    @cached_property
    def _validation(self) -> list[Reset]:
        if not (self.settings.validations and self.settings.grpo_steps):
            return []
        try:
            return self.held_out("validation")[: self.settings.validation_episodes]
        except NoTasks:
            _log.warning("There are no validation tasks, so the last adapter is kept, not the best")
            return []
