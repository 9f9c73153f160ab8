"""Debug, as the server sees it: its options, tasks, tools and players."""

from collections.abc import Mapping, Sequence
from functools import partial
from random import Random
from threading import Condition
from typing import ClassVar

from cachetools import LRUCache, cached
from pydantic import Field

from sparring.errors import UsageError
from sparring.server.code.changes import Family, InvalidBug
from sparring.server.code.submissions import Unparsable, edited_program, fenced
from sparring.server.functions.bank import FunctionBank
from sparring.server.functions.task import Function
from sparring.server.games.core.base import Match, Options, Player, SetsTask, TaskMismatch
from sparring.server.games.core.catalog import Task
from sparring.server.games.core.function_game import FunctionGame
from sparring.server.games.core.tools import Tool, submit_bug, tool
from sparring.server.games.debug import players
from sparring.server.games.debug.bugs import Bug, given_bug, own_bug, plant_bug
from sparring.server.games.debug.places import Place
from sparring.server.games.debug.proposals import Brief, draw_brief
from sparring.server.games.debug.rules import PROPOSER, SOLVER, DebugMatch
from sparring.server.games.session import MAX_REPLY_CHARS


@tool
def submit_fix(code: str) -> str:
    """Submit the fixed function. It is run on hidden inputs.

    Args:
        code: The whole function, in Python.
    """
    return fenced(code)


class DebugOptions(Options):
    bug_family: Family | None = Field(None, description="The kind of bug to plant")
    bug: str | None = Field(
        None, max_length=MAX_REPLY_CHARS, description="Start the solver on this buggy code"
    )
    hide_body: bool | None = Field(
        None, description="Show the solver only the signature, so that it must write afresh"
    )
    show_place: bool | None = Field(
        None, description="Tell the proposer where one bug that meets its brief lies, and its kind"
    )


class DebugGame(FunctionGame[DebugOptions]):
    name = "debug"
    description = "One role plants a small bug in a Python function, and the other fixes it."
    reply_tokens: ClassVar[Mapping[str, int]] = {PROPOSER: 256, SOLVER: 256}
    default_role = SOLVER
    rules_version = 2
    harmless_fields = frozenset({"task_id", "difficulty", "domain"})
    sets_task = SetsTask(role=PROPOSER, for_role=SOLVER, option="bug")
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {
        # A group's rewards differ by more than this only if one of its replies succeeded.
        "cpu-grpo": {"min_reward_gap": 0.35, "easy_reply_tokens": 80, "equal_sources": False},
        "cpu/solver": {
            "sft_steps": 420,
            "equal_sources": False,
            "minutes": 11.9,
            "checkpoint_every": 3,
        },
        # This model copies a bug that it is shown, and writes a right function when it is not.
        "cpu-granite/solver": {"self_teaching": {"hide_body": True}, "min_reward_gap": 0.35},
        "cpu/all": {
            "difficulty": "easy",
            "easy_reply_tokens": 112,
            "eval_episodes": 100,
            "sft_steps": 80,
            # In each of three rounds, under one schedule of the learning rate.
            "grpo_steps": 2,
            # Meeting a brief is much harder to learn than undoing a bug.
            "partner_sft_share": 3.75,
            "trial_rollouts": 4,
        },
    }
    options_type = DebugOptions

    def __init__(self, bank: FunctionBank) -> None:
        super().__init__(bank)
        # A GRPO group resets all at once, and the condition makes its members wait for one result.
        # The function is part of each key, since a refresh may change it.
        self._planted = cached(LRUCache(256), condition=Condition())(self._plant)
        self._brief = cached(LRUCache(256), condition=Condition())(self._draw_brief)
        self._own_bug = cached(LRUCache(256), condition=Condition())(self._judge_own_bug)

    def _plant(self, task_id: str, function: Function, seed: int, family: str | None) -> Bug | None:
        rng = Random(f"bug {function.hash} {seed}")
        return plant_bug(*self._bank.get(task_id), self._bank.sandbox, rng, family)

    def _draw_brief(
        self, task_id: str, function: Function, seed: int, family: str | None
    ) -> Brief | None:
        rng = Random(f"bug {function.hash} {seed}")
        return draw_brief(*self._bank.get(task_id), self._bank.sandbox, rng, family)

    def _judge_own_bug(self, task_id: str, function: Function) -> Bug:
        return own_bug(*self._bank.get(task_id), self._bank.sandbox)

    def _given(self, task_id: str, options: DebugOptions) -> Bug:
        if options.task_id is None and options.index is None:
            raise UsageError("the option 'bug' needs the 'task_id' of the function that it is in")
        if options.role == PROPOSER or options.bug_family:
            raise UsageError(
                "the option 'bug' leaves nothing for a proposer or a 'bug_family' to do"
            )
        function, cases = self._bank.get(task_id)
        try:
            code = edited_program(options.bug or "", function.code, function.entry_point)
            return given_bug(function, cases, code, self._bank.sandbox)
        except (Unparsable, InvalidBug) as problem:
            raise UsageError(f"bad option 'bug': {problem}") from None

    def start(self, task: Task, options: DebugOptions) -> Match:
        function, cases = self._bank.get(task.task_id)
        sandbox, hide_body = self._bank.sandbox, bool(options.hide_body)
        match = DebugMatch(function, cases, sandbox, options.seed, options.max_turns, hide_body)
        if options.bug is not None:
            match.open_with_solver(self._given(task.task_id, options))
            return match
        family = options.bug_family
        choice = task.task_id, function, options.seed, family
        if options.role != SOLVER and (brief := self._brief(*choice)):
            place = Place(function.code, brief.bug.code, takes_edits=not options.tools)
            match.open_with_proposer(
                family, brief.bug, brief, place if options.show_place else None
            )
        elif options.role == SOLVER and function.stated.bug and not family:
            match.open_with_solver(self._own_bug(task.task_id, function))
        elif options.role == SOLVER and (bug := self._planted(*choice)):
            match.open_with_solver(bug)
        else:
            kind = f"{family} bug" if family else "planted bug"
            option = "bug_family" if family else "role"
            raise TaskMismatch(f"bad option {option!r}: {task.task_id!r} has no place for a {kind}")
        return match

    def tools_for(self, role: str) -> Sequence[Tool]:
        return [submit_fix if role == SOLVER else submit_bug]

    def players(self, role: str) -> Mapping[str, Player]:
        scripted = players.scripted_solver if role == SOLVER else players.scripted_proposer
        cheating = players.SOLVER_CHEATS if role == SOLVER else players.PROPOSER_CHEATS
        blind = {} if role == SOLVER else players.BLIND_EDITS
        return {
            "scripted": Player(partial(scripted, self._bank.sandbox)),
            "random": Player(players.random_edit),
            **{name: Player(reply, cheat=True) for name, reply in cheating.items()},
            **{name: Player(reply, cheat=True, lucky=True) for name, reply in blind.items()},
        }
