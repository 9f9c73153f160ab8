"""Repair, as the server sees it: its options, its tasks and its players."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, ClassVar

from pydantic import Field, model_validator

from sparring.errors import UsageError
from sparring.messages import MAX_REPLY_CHARS, SUITS_SOME_TASKS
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
from sparring.server.games.repair.patching import EditMatch, ShellMatch
from sparring.server.games.repair.referee import Referee
from sparring.server.games.repair.rules import RepairMatch
from sparring.server.games.repair.shells import Shells
from sparring.server.games.repair.turns import PROPOSER, SOLVER
from sparring.server.repos.history.tasks import HistoryTask
from sparring.server.repos.pack import NeedsNamespaces, Pack
from sparring.server.repos.problems import (
    AnyPack,
    HistoryProblem,
    Problem,
    keep_fixes_out_of_training,
    open_pack,
    problem_of,
)
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.tasks import RepairTask
from sparring.server.sandbox import CORES, jail

LOCALISED_TURNS, REPOSITORY_TURNS, SHELL_TURNS = 3, 20, 50

_log = logging.getLogger(__name__)


class RepairOptions(Options):
    max_turns: int = Field(
        REPOSITORY_TURNS,
        ge=1,
        le=200,
        description="The moves that a role may make; 3 if localised, and 50 in a shell",
        json_schema_extra={SUITS_SOME_TASKS: True},
    )
    localised: bool = Field(
        False, description="Show the faulty function. The default if max_turns is 3 or less"
    )
    shell: bool = Field(False, description="Give the solver a shell, in place of the edit tools")
    bug: str | None = Field(
        None, max_length=MAX_REPLY_CHARS, description="Start the solver on this buggy function"
    )

    @model_validator(mode="before")
    @classmethod
    def _suit_each_other(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("shell") is True:
            return {"max_turns": SHELL_TURNS} | given
        if given.get("localised") is True:
            return {"max_turns": LOCALISED_TURNS} | given
        return {"localised": given.get("max_turns") in range(LOCALISED_TURNS + 1)} | given


def _tags(task: RepairTask | HistoryTask) -> dict[str, str]:
    if isinstance(task, HistoryTask):
        return {"origin": task.origin, "date": task.date}
    caught_by = "hidden_tests" if len(task.failing) > len(task.shown) else "shown_tests"
    return {"caught_by": caught_by, "origin": task.origin}


def _roles(task: RepairTask | HistoryTask) -> tuple[str, ...]:
    return (SOLVER,) if isinstance(task, HistoryTask) else ()


def _require_turns(options: RepairOptions, least: int) -> None:
    if options.max_turns < least:
        raise TaskMismatch(f"bad option 'max_turns': to edit and submit takes {least} moves")


class RepairGame(Game[RepairOptions]):
    name = "repair"
    description = "Fix a bug in a real repository: one from its history, or one that a role plants."
    reply_tokens: ClassVar[Mapping[str, int]] = {PROPOSER: 1024, SOLVER: 1024}
    default_role = SOLVER
    rules_version = 3
    # In a pack of version 1, the id is a hash of the bug's place, and difficulty tells its kind.
    harmless_fields = frozenset()
    sets_task: ClassVar[SetsTask | None] = SetsTask(role=PROPOSER, for_role=SOLVER, option="bug")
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

    def __init__(self, packs: Sequence[AnyPack]) -> None:
        self.packs = {pack.name: pack for pack in packs}
        if len(self.packs) < len(packs):
            raise UsageError("two packs have the same name: mine one into a folder of another name")
        keep_fixes_out_of_training(packs)
        self._referees = {pack.name: Referee(pack) for pack in packs if isinstance(pack, Pack)}
        self._shells = Shells()

    @classmethod
    def load(cls, sources: Sequence[str]) -> "RepairGame":
        """Raises UsageError for a pack that is damaged, or whose tests no longer pass.

        A pack that this system's jail cannot serve is left out. If all are, raises NeedsNamespaces.
        """
        pool = Pool()

        def checked(source: str) -> AnyPack | NeedsNamespaces:
            pack = open_pack(source, pool)
            _log.info("Checking that the tests of %s pass", pack.name)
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
        packs = [one for one in found if not isinstance(one, NeedsNamespaces)]
        return cls(packs) if any(isinstance(one, Pack) for one in packs) else HistoryGame(packs)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(
            Task(f"{name}/{task.id}", task.split, task.difficulty, name, _tags(task), _roles(task))
            for name, pack in self.packs.items()
            for task in pack.tasks.values()
        )

    def task_named(self, task_id: str) -> Task:
        """It also takes an id as `tasks.jsonl` has it, without its pack's name."""
        packs = self.packs.values()
        holding = [pack for pack in packs if task_id in pack.tasks or task_id in pack.withheld]
        name = f"{holding[0].name}/{task_id}" if holding else task_id
        if reason := self.unplayable().get(name):
            raise UsageError(f"the task {name} is not served: {reason}")
        return self.catalog[name]

    def unplayable(self) -> Mapping[str, str]:
        packs = self.packs.values()
        return {f"{pack.name}/{key}": why for pack in packs for key, why in pack.withheld.items()}

    def problem(self, task: Task) -> Problem:
        return problem_of(self.packs[task.source], task.task_id[len(task.source) + 1 :])

    def task_hash(self, task: Task) -> str:
        problem = self.problem(task)
        if isinstance(own := problem.task, HistoryTask):
            return digest(own.tree, own.fixed_tree, own.test_list, own.statement)
        return digest(problem.pack.manifest.digest, own.id, list(own.shown))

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

    def _start_on_a_statement(self, problem: Problem, options: RepairOptions) -> Match:
        unsuited = {
            "role": options.role == PROPOSER,
            "bug": options.bug is not None,
            "localised": options.localised,
        }
        if name := next((name for name, is_given in unsuited.items() if is_given), None):
            if options.shell:
                raise UsageError(f"bad option {name!r}: a shell is for the solver of a whole tree")
            raise TaskMismatch(f"bad option {name!r}: it needs a planted bug, and this is a commit")
        if isinstance(problem, HistoryProblem) and not options.shell:
            _require_turns(options, len(problem.fix) + 1)
            return EditMatch(problem, options.max_turns)
        if not jail.is_available():
            raise UsageError(f"bad option 'shell': no command is run here, since {jail.MISSING}")
        _require_turns(options, 2)
        return ShellMatch(problem, options.max_turns, self._shells, (problem.name, options.seed))

    def start(self, task: Task, options: RepairOptions) -> Match:
        problem = self.problem(task)
        if options.shell or isinstance(problem.task, HistoryTask):
            return self._start_on_a_statement(problem, options)
        referee, own = self._referees[task.source], problem.task
        if not options.localised:
            _require_turns(options, len({hunk.file for hunk in own.hunks}) + 1)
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


class HistoryGame(RepairGame):
    """Repair, where every task is a commit. There is no function to show, or to plant a bug in."""

    reply_tokens: ClassVar[Mapping[str, int]] = {SOLVER: 2048}
    sets_task = None
    training_modes: ClassVar[Mapping[TrainingMode, Mapping[str, object]]] = {
        "multi-turn": {"max_turns": REPOSITORY_TURNS, "localised": False}
    }
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {}
