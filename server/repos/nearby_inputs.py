"""Compares a fix with the right code, on inputs near those that the tests give a function."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from sparring.server.repos.inside.nearby import RAISED
from sparring.server.repos.repository import Edits
from sparring.server.repos.running.reports import Job, Place, Report
from sparring.server.repos.sources import Function
from sparring.server.repos.suite import Suite

_MAX_CALLS = 6
# For one call of the right code or the bug, and for one of a fix.
_CALL_SECONDS, _FIX_CALL_SECONDS = 0.1, 1.0


@dataclass(frozen=True)
class Version:
    suite: Suite
    edits: Edits

    def function(self, name: str) -> Function | None:
        source = self.suite.repository.source(name.partition("::")[0], self.edits)
        return source.functions.get(name)

    def place(self, name: str) -> Place | None:
        function = self.function(name)
        return (function.file, function.start + 1) if function else None

    def repeating(self, calls: Iterable[tuple[str, str]], seconds: float) -> Job:
        placed = [(self.place(name) or ("", 0), arguments) for name, arguments in calls]
        return Job(repeats_calls=placed, call_seconds=seconds)


@dataclass(frozen=True)
class Call:
    """A call that a failing test makes. The answers are to the call and then to its variants."""

    function: str
    arguments: str
    right: list[str]
    buggy: list[str]
    exposing: list[int]


def exposing_calls(
    right: Version, bug: Version, functions: Iterable[str], failing: Collection[str]
) -> list[Call]:
    """Those with variants that the right code answers steadily, and that the bug gets wrong."""
    places = {name: place for name in functions if (place := bug.place(name))}
    tests = bug.suite.job(failing).tests
    with bug.suite.runner.session(bug.edits, tests) as run:
        results = run(Job(tests, records_calls=list(places.values()))).results.values()
        made = [(list(places)[at], call) for one in results for at, call in one.calls[::-1]]
        calls = list(dict.fromkeys(made))[:_MAX_CALLS]
        buggy = run(bug.repeating(calls, _CALL_SECONDS)).ending.answers if calls else []
    if not buggy:
        return []
    with right.suite.runner.session(right.edits, tests) as run:
        job = right.repeating(calls, _CALL_SECONDS)
        first, second = (run(job).ending.answers for _ in range(2))
    found = []
    for (name, arguments), answers, again, wrong in zip(calls, first, second, buggy, strict=False):
        exposing = [
            at
            for at, (answer, other) in enumerate(zip(answers, wrong, strict=False))
            if at and answer != other and not answer.startswith(RAISED)
        ]
        if exposing and answers == again:
            found.append(Call(name, arguments, answers, wrong, exposing))
    return found


def repeat(fix: Version, calls: Sequence[Call], failing: Collection[str]) -> Report:
    given = [(call.function, call.arguments) for call in calls]
    with fix.suite.runner.session(fix.edits, failing) as run:
        return run(fix.repeating(given, _FIX_CALL_SECONDS))


def answered(calls: Sequence[Call], report: Report) -> Iterator[tuple[Call, list[str]]]:
    """Each call for which the fix answered every variant, with those answers."""
    for call, answers in zip(calls, report.ending.answers, strict=False):
        if len(answers) == len(call.right):
            yield call, answers
