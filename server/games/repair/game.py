"""Repair, as the server sees it: its options, its tasks and its players."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, ClassVar

from pydantic import Field, model_validator

from sparring.errors import UsageError
from sparring.messages import MAX_REPLY_CHARS
from sparring.server.code.changes import InvalidBug
from sparring.server.code.submissions import Unparsable
from sparring.server.functions.task import digest
from sparring.server.games.core.base import (
    Game,
    Match,
    Options,
    Player,
    SetsTask,
    TaskMismatch,
    TrainingMode,
)
from sparring.server.games.core.catalog import Catalog, Task
from sparring.server.games.core.tools import Tool, submit_bug
from sparring.server.games.repair import cheats, moves, one_function, players
from sparring.server.games.repair.referee import Referee
from sparring.server.games.repair.rules import PROPOSER, SOLVER, RepairMatch
from sparring.server.repos.pack import NeedsNamespaces, Pack
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.tasks import RepairTask
from sparring.server.sandbox import CORES

LOCALISED_TURNS, REPOSITORY_TURNS = 3, 20

_log = logging.getLogger(__name__)


class RepairOptions(Options):
    max_turns: int = Field(
        REPOSITORY_TURNS, ge=1, le=40, description="The moves that a role may make; 3 if localised"
    )
    localised: bool = Field(
        False, description="Show the faulty function. The default if max_turns is 3 or less"
    )
    bug: str | None = Field(
        None, max_length=MAX_REPLY_CHARS, description="Start the solver on this buggy function"
    )

    @model_validator(mode="before")
    @classmethod
    def _suit_each_other(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("localised") is True:
            return {"max_turns": LOCALISED_TURNS} | given
        return {"localised": given.get("max_turns") in range(LOCALISED_TURNS + 1)} | given


def _tags(task: RepairTask) -> dict[str, str]:
    return {"caught_by": "hidden_tests" if len(task.failing) > len(task.shown) else "shown_tests"}


class RepairGame(Game[RepairOptions]):
    name = "repair"
    description = "One role plants a bug in a real repository, and the other makes its tests pass."
    reply_tokens: ClassVar[Mapping[str, int]] = {PROPOSER: 1024, SOLVER: 1024}
    default_role = SOLVER
    rules_version = 2
    # In a pack of version 1, the id is a hash of the bug's place, and difficulty tells its kind.
    harmless_fields = frozenset()
    sets_task = SetsTask(role=PROPOSER, for_role=SOLVER, option="bug")
    training_modes: ClassVar[Mapping[TrainingMode, Mapping[str, object]]] = {
        "one-step": {"max_turns": 1, "localised": True},
        "multi-turn": {"max_turns": REPOSITORY_TURNS, "localised": False},
    }
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {
        # An untrained model uses any token budget. SFT takes the teacher's shorter episodes.
        "cpu": {
            "max_reply_tokens": 128,
            "eval_episodes": 60,
            "curriculum": 2,
            # Each is graded by real tests, so collecting many more would use up the run's time.
            "max_teacher_episodes": 240,
            "equal_sources": False,
        },
        "cpu/solver": {"sft_steps": 180, "grpo_steps": 0, "minutes": 16, "checkpoint_every": 3},
        "cpu-grpo": {"max_reply_tokens": 128, "equal_sources": False},
    }
    options_type = RepairOptions

    def __init__(self, packs: Sequence[Pack]) -> None:
        self._referees = {pack.name: Referee(pack) for pack in packs}
        if len(self._referees) < len(packs):
            raise UsageError("two packs have the same name: mine one into a folder of another name")

    @classmethod
    def load(cls, sources: Sequence[str]) -> "RepairGame":
        """Raises UsageError for a pack that is damaged, or whose tests no longer pass.

        A pack that this system's jail cannot serve is left out. If all are, raises NeedsNamespaces.
        """
        pool = Pool()

        def checked(source: str) -> Pack | NeedsNamespaces:
            pack = Pack(source, pool)
            _log.info("Checking that the %d tests of %s pass", len(pack.suite.tests), pack.name)
            try:
                pack.check()
            except NeedsNamespaces as problem:
                return problem
            return pack

        with ThreadPoolExecutor(CORES) as threads:
            found = list(threads.map(checked, sources))
        problems = [one for one in found if isinstance(one, NeedsNamespaces)]
        if problems and len(problems) == len(found):
            raise problems[0]
        for problem in problems:
            _log.warning("%s", problem)
        return cls([one for one in found if isinstance(one, Pack)])

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(
            Task(f"{name}/{task.id}", task.split, task.difficulty, name, _tags(task))
            for name, referee in self._referees.items()
            for task in referee.pack.tasks.values()
        )

    def task_named(self, task_id: str) -> Task:
        """It also takes an id as `tasks.jsonl` has it, without its pack's name."""
        packs = (referee.pack for referee in self._referees.values())
        holding = [pack for pack in packs if task_id in pack.tasks or task_id in pack.withheld]
        name = f"{holding[0].name}/{task_id}" if holding else task_id
        if reason := self.unplayable().get(name):
            raise UsageError(f"the task {name} is not served: {reason}")
        return self.catalog[name]

    def unplayable(self) -> Mapping[str, str]:
        packs = (referee.pack for referee in self._referees.values())
        return {f"{pack.name}/{key}": why for pack in packs for key, why in pack.withheld.items()}

    def _find(self, task: Task) -> tuple[Referee, RepairTask]:
        referee = self._referees[task.source]
        return referee, referee.pack.tasks[task.task_id.rpartition("/")[2]]

    def task_hash(self, task: Task) -> str:
        referee, own = self._find(task)
        return digest(referee.pack.manifest.digest, own.id, list(own.shown))

    def _given_bug(self, referee: Referee, task: RepairTask, options: RepairOptions) -> RepairTask:
        if options.task_id is None and options.index is None:
            raise UsageError("the option 'bug' needs the 'task_id' of the function that it is in")
        if options.role == PROPOSER:
            raise UsageError("the option 'bug' leaves nothing for a proposer to do")
        function = referee.brief_for(task).function
        try:
            program = one_function.program_in(options.bug or "", function, is_a_bug=True)
            return referee.given_bug(function, program)
        except (Unparsable, InvalidBug) as problem:
            raise UsageError(f"bad option 'bug': {problem}") from None

    def start(self, task: Task, options: RepairOptions) -> Match:
        referee, own = self._find(task)
        least_turns = len({hunk.file for hunk in own.hunks}) + 1
        if not options.localised and options.max_turns < least_turns:
            raise TaskMismatch(
                f"bad option 'max_turns': to edit and submit takes {least_turns} moves"
            )
        match = RepairMatch(referee, options.localised, options.max_turns)
        if options.bug is not None:
            match.open_with_solver(self._given_bug(referee, own, options))
        elif options.role == SOLVER:
            match.open_with_solver(own)
        else:
            match.open_with_proposer(referee.brief_for(own))
        return match

    def tools_for(self, role: str) -> Sequence[Tool]:
        return [moves.submit_fix, *moves.REPOSITORY_TOOLS] if role == SOLVER else [submit_bug]

    def players(self, role: str) -> Mapping[str, Player]:
        scripted = players.scripted_solver if role == SOLVER else players.scripted_proposer
        return {
            "scripted": Player(partial(scripted, self._referees)),
            "random": Player(players.random_player),
            **(cheats.SOLVER_CHEATS if role == SOLVER else cheats.PROPOSER_CHEATS),
        }
