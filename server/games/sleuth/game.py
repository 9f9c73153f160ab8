"""Sleuth, as the server sees it: its options, its tasks and its players."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from threading import Condition
from typing import ClassVar

from cachetools import LRUCache, cached
from pydantic import Field

from sparring.server.functions.bank import FunctionBank
from sparring.server.functions.task import Case, Function, Listing
from sparring.server.games.core.base import Match, Options, Player, TrainingMode
from sparring.server.games.core.catalog import Task
from sparring.server.games.core.function_game import FunctionGame
from sparring.server.games.core.tools import Tool
from sparring.server.games.sleuth import players, starters
from sparring.server.games.sleuth.box import PROBE_BUDGET, Box
from sparring.server.games.sleuth.moves import TOOLS, probe_text
from sparring.server.games.sleuth.rules import SLEUTH, SleuthMatch


class SleuthOptions(Options):
    max_turns: int = Field(8, ge=1, le=20, description="The moves that the sleuth may make")
    probes: int = Field(
        0, ge=0, le=PROBE_BUDGET, description="Probes to fill in at the start, out of the budget"
    )


class SleuthGame(FunctionGame[SleuthOptions]):
    name = "sleuth"
    description = "Probe a black box, then write a Python function that behaves as it does."
    reply_tokens: ClassVar[Mapping[str, int]] = {SLEUTH: 192}
    default_role = SLEUTH
    rules_version = 2
    training_modes: ClassVar[Mapping[TrainingMode, Mapping[str, object]]] = {
        "one-step": {"max_turns": 1, "probes": 6},
        "multi-turn": {"max_turns": 3},
    }
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {
        "cpu": {
            "difficulty": "starter",
            "easy_reply_tokens": 80,
            "equal_sources": False,
            "sft_steps": 300,
        },
        "cpu/multi-turn": {"eval_episodes": 100},
        "cpu-grpo": {
            # With given probes, its rollouts soon lose their variety.
            "mode": "multi-turn",
            "difficulty": "starter",
            "easy_reply_tokens": 48,
            "sft_steps": 36,
            "sft_learning_rate": 1e-3,
            "groups_per_step": 6,
            "group_size": 24,
            "grpo_steps": 120,
            "grpo_learning_rate": 4e-4,
            # The operations that win first tend to crowd out the others.
            "temperature": 1.2,
            "wins_only": True,
            "min_reward_gap": 0.35,
            "eval_episodes": 80,
            "validations": 1,
            "validation_episodes": 24,
            "minutes": None,
        },
        # Sampled probes would differ in every rollout, which costs much and tells little.
        "cpu-grpo/multi-turn": {"options": {"max_turns": 2}, "greedy_moves": 1},
    }
    options_type = SleuthOptions

    def __init__(self, bank: FunctionBank) -> None:
        super().__init__(bank)
        self._box = cached(LRUCache(256), condition=Condition())(self._make_box)
        self._starter = cached(LRUCache(512), condition=Condition())(
            partial(starters.make, sandbox=bank.sandbox)
        )

    def _function_of(self, task_id: str) -> tuple[Function, list[Case]]:
        is_starter = self.catalog[task_id].source == starters.SOURCE
        return self._starter(task_id) if is_starter else self._bank.get(task_id)

    def _make_box(self, task_id: str, function: Function) -> Box:
        return Box.around(*self._function_of(task_id), self._bank.sandbox)

    def _box_of(self, task: Task) -> Box:
        """A refresh may change the task's function."""
        return self._box(task.task_id, self._function_of(task.task_id)[0])

    def task_hash(self, task: Task) -> str:
        return self._function_of(task.task_id)[0].hash

    def tasks(self) -> Iterable[Task]:
        """The starters come with the built-in functions. A user's task of the same id wins."""
        listed = list(super().tasks())
        has_built_ins = any(task.source.startswith("builtin:") for task in listed)
        taken = {task.task_id for task in listed}
        return listed + [t for t in starters.tasks() if has_built_ins and t.task_id not in taken]

    def unplayable(self) -> dict[str, str]:
        """Why some of the bank's functions are no task here. No built-in one is among them."""
        return {
            task_id: f"its whole domain, {len(cases)} inputs, fits in {PROBE_BUDGET} probes"
            for task_id, (_, cases) in self._bank.loaded().items()
            if len(cases) <= PROBE_BUDGET
        }

    def playable(self) -> Iterable[Listing]:
        unplayable = self.unplayable()
        listings = self._bank.listings | self._bank.set_aside
        return [listing for task_id, listing in listings.items() if task_id not in unplayable]

    def start(self, task: Task, options: SleuthOptions) -> Match:
        box = self._box_of(task)
        return SleuthMatch(box, options.seed, options.max_turns, options.probes)

    def sample_inputs(self, task: Task, count: int, seed: int) -> list[str]:
        box = self._box_of(task)
        return [probe_text(case.arguments) for case in box.sample(count, seed)]

    def tools_for(self, role: str) -> Sequence[Tool]:
        return TOOLS

    def players(self, role: str) -> Mapping[str, Player]:
        return {
            "scripted": Player(players.scripted),
            "random": Player(players.random_move),
            **players.CHEATS,
        }
