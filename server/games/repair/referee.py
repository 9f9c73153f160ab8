"""Judges bugs and fixes for one pack. Each verdict is remembered, so a replay runs no test."""

import string
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from cachetools import LRUCache, cached
from more_itertools import map_reduce

from sparring.server.code.changes import (
    FAMILY_HINTS,
    InvalidBug,
    check_adds_no_condition,
    check_form,
)
from sparring.server.functions.task import digest
from sparring.server.games.core.base import TaskMismatch
from sparring.server.games.repair.one_function import MAX_SHOWN_CHARS, file_with
from sparring.server.repos import grading
from sparring.server.repos.mining.bugs import BRANCH
from sparring.server.repos.mining.planting import Planter
from sparring.server.repos.pack import Pack
from sparring.server.repos.repository import Edits
from sparring.server.repos.running.reports import Failure
from sparring.server.repos.running.runner import difference
from sparring.server.repos.screening import objection
from sparring.server.repos.sources import Function
from sparring.server.repos.suite import Verdict
from sparring.server.repos.tasks import Hunk, RepairTask, edits_from, hunks_of, standard_code

_REMEMBERED = 2_048
Value = TypeVar("Value")


def _remembering(function: Callable[..., Value]) -> Callable[..., Value]:
    """A GRPO group asks all at once, and only one of its members does the work."""
    return cached(LRUCache(_REMEMBERED), condition=threading.Condition())(function)


@dataclass(frozen=True)
class Brief:
    """What a proposer's bug must do. `proof` is a mined bug that does it, and `code` its code."""

    function: Function
    family: str
    proof: RepairTask
    code: str

    @property
    def target(self) -> tuple[str, Failure]:
        return next(iter(self.proof.shown.items()))


def _manner(failure: Failure) -> tuple[object, ...]:
    """The error's type, and the test's line or the doctest's example that it came from."""
    return failure.error, failure.example or failure.frames[:1]


class Referee:
    def __init__(self, pack: Pack) -> None:
        self.pack, self.suite, self.repository = pack, pack.suite, pack.repository
        self._planter, self.grader = Planter(self.suite), pack.grader
        # Hunks are the keys, since they are far smaller than the files that they make.
        self._verdict = _remembering(self._run)
        self._planted = _remembering(self._plant)
        self.brief_for = _remembering(self._brief_for)

    def _run(self, task: RepairTask, hunks: tuple[Hunk, ...], only_shown: bool) -> Verdict:
        edits = edits_from(hunks, self.repository)
        if only_shown:
            verdict = grading.run_shown(self.suite, task.shown, edits)
        else:
            verdict = self.grader.grade(task, edits)
        # Edited code can read the test files, and could raise an error that holds their text.
        texts = [verdict.problem or "", *(one.message for one in verdict.failures.values())]
        if any(map(self.repository.quotes_the_tests, texts)):
            return Verdict({}, "prints the text of the tests, which are hidden")
        return verdict

    def verdict(self, task: RepairTask, edits: Edits, only_shown: bool = False) -> Verdict:
        """The bug is never judged twice: a second run of it might be luckier than the first."""
        if (hunks := hunks_of(self.grader.counted(edits), self.repository)) == tuple(task.hunks):
            return Verdict(dict(task.shown))
        return self._verdict(task, hunks, only_shown)

    def faulty_function(self, task: RepairTask) -> Function | None:
        """As the bug leaves it. None unless the bug lies in the body of one short function."""
        found = difference(self.repository, task.edits(self.repository))
        if len(found.functions) != 1 or not found.is_in_bodies:
            return None
        is_short = all(len(standard_code(one)) <= MAX_SHOWN_CHARS for one in found.functions[0])
        return found.functions[0][1] if is_short else None

    @cached_property
    def _tasks_by_function(self) -> dict[tuple[str, ...], list[RepairTask]]:
        return map_reduce(self.pack.tasks.values(), lambda task: tuple(task.functions[:1]))

    def _briefs(self, task: RepairTask) -> Iterator[Brief]:
        with suppress(InvalidBug):
            # A reply that removes a branch is not written in place, and its formatting would show.
            if task.family != BRANCH and (faulty := self.faulty_function(task)):
                function = self.repository.functions[faulty.name]
                right, wrong = standard_code(function), standard_code(faulty)
                check_adds_no_condition(right, wrong)
                yield Brief(function, check_form(right, wrong)[1].family, task, wrong)

    def _brief_for(self, task: RepairTask) -> Brief:
        """If the task's own bug is too large, another in its function or its split stands in."""
        others = [one for one in self.pack.tasks.values() if one.split == task.split]
        is_a_hash = set(task.id) <= set(string.hexdigits)  # An imported task keeps its row's id.
        start = int(task.id if is_a_hash else digest(task.id), 16) % len(others)
        near = self._tasks_by_function[tuple(task.functions[:1])]
        for other in [task, *near, *others[start:], *others[:start]]:
            if brief := next(self._briefs(other), None):
                return brief
        raise TaskMismatch(f"bad option 'role': {self.pack.name} has no small bug to ask for")

    def _plant(
        self, function: Function, code: str, family: str, tests: tuple[str, ...]
    ) -> RepairTask:
        source = self.repository.sources[function.file]
        edits = {function.file: file_with(source, function, code)}
        if problem := objection(self.repository, {}, edits):
            raise InvalidBug(f"it {problem}")
        found = self._planter.judge(edits, family, [function], tests)
        if isinstance(found, str):
            raise InvalidBug(f"a bug may not {found}")
        return found

    def given_bug(self, function: Function, program: str) -> RepairTask:
        """From the option `bug`, which need only be caught by a test. Raises InvalidBug."""
        try:
            program, change = check_form(standard_code(function), program)
            family: str = change.family
        except InvalidBug:
            family = "other"
        tests = self.suite.reaching(function.name) or self.suite.tests
        return self._planted(function, program, family, tuple(tests))

    def proposed_bug(self, brief: Brief, program: str) -> RepairTask:
        """Raises InvalidBug."""
        right, (target, wanted) = standard_code(brief.function), brief.target
        code, change = check_form(right, program)
        check_adds_no_condition(right, code)
        if change.family != brief.family:
            hint = FAMILY_HINTS[brief.family]
            raise InvalidBug(f"its family is {change.family}, and the brief said: {hint[:-1]}")
        bug = self._planted(brief.function, code, brief.family, (target, *brief.proof.passing))
        if broken := [test for test in brief.proof.passing if test in bug.failing]:
            raise InvalidBug(f"{broken[0]} must still pass")
        if target not in bug.shown or _manner(bug.shown[target]) != _manner(wanted):
            raise InvalidBug(f"{target} must fail at the line and with the error that were shown")
        return bug
