"""The one grader of a final patch. Its verdict depends on the task and the edited files alone."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cachetools import LRUCache, cached

from sparring.server.code.syntax import fingerprint
from sparring.server.repos.inside.nearby import RAISED
from sparring.server.repos.repository import Edits
from sparring.server.repos.running.reports import Job, Place, Report
from sparring.server.repos.screening import has_new_comparison, objection
from sparring.server.repos.suite import Suite, Verdict
from sparring.server.repos.tasks import RepairTask
from sparring.server.sandbox import SandboxFault

BUG_REMAINS = "passes the tests, but the faulty function is still wrong on inputs near theirs"

_REMEMBERED, _MAX_CALLS, _LEAST_WRONG = 512, 6, 2
# For one call of the original or the bug, and for one of a fix.
_CALL_SECONDS, _FIX_CALL_SECONDS = 0.1, 1.0


@dataclass(frozen=True)
class _Call:
    """A call that a failing test makes. The answers are to the call and then to its variants."""

    function: str
    arguments: str
    original: list[str]
    buggy: list[str]
    exposing: list[int]


class Grader:
    """Safe to share between threads."""

    def __init__(self, suite: Suite) -> None:
        self._suite, self._repository = suite, suite.repository
        self._calls = cached(LRUCache(_REMEMBERED), condition=threading.Condition())(
            self._find_calls
        )
        self._original_passes = cached(LRUCache(_REMEMBERED), condition=threading.Condition())(
            self._run_original
        )

    def objection(self, task: RepairTask, edits: Edits) -> str | None:
        """Why the edits are refused unrun. It completes "The edit ...". Raises SyntaxError."""
        suite = self._suite
        bug = task.edits(self._repository)
        return objection(self._repository, bug, edits, suite.unguarded)

    def _run_original(self, tests: tuple[str, ...]) -> bool:
        return self._suite.verdict(self._suite.run({}, tests, 1)).passed

    def _place(self, name: str, edits: Edits) -> Place | None:
        file = name.partition("::")[0]
        function = self._repository.source(file, edits).functions.get(name)
        return (file, function.start + 1) if function else None

    def _repeating(self, calls: Iterable[tuple[str, str]], edits: Edits, seconds: float) -> Job:
        placed = [(self._place(name, edits) or ("", 0), arguments) for name, arguments in calls]
        return Job(repeats_calls=placed, call_seconds=seconds)

    def _find_calls(self, task: RepairTask) -> list[_Call]:
        """Those with variants that the original answers steadily, and that the bug gets wrong."""
        suite, bug = self._suite, task.edits(self._repository)
        places = {name: place for name in task.functions if (place := self._place(name, bug))}
        tests = suite.job(task.failing).tests
        with suite.runner.session(bug, tests) as run:
            results = run(Job(tests, records_calls=list(places.values()))).results.values()
            made = [(list(places)[at], call) for one in results for at, call in one.calls[::-1]]
            calls = list(dict.fromkeys(made))[:_MAX_CALLS]
            buggy = run(self._repeating(calls, bug, _CALL_SECONDS)).ending.answers if calls else []
        if not buggy:
            return []
        job = self._repeating(calls, {}, _CALL_SECONDS)
        first, second = (suite.runner.run(job, {}).ending.answers for _ in range(2))
        found = []
        for (name, arguments), right, again, wrong in zip(
            calls, first, second, buggy, strict=False
        ):
            exposing = [
                at
                for at, (answer, other) in enumerate(zip(right, wrong, strict=False))
                if at and answer != other and not answer.startswith(RAISED)
            ]
            if exposing and right == again:
                found.append(_Call(name, arguments, right, wrong, exposing))
        return found

    def _restores_the_original(self, task: RepairTask, edits: Edits) -> bool:
        for name in task.functions:
            function = self._repository.source(name.partition("::")[0], edits).functions.get(name)
            original = self._repository.functions[name].snippet.node
            if function and fingerprint(function.snippet.node) != fingerprint(original):
                return False
        return True

    def _bug_remains(self, calls: Sequence[_Call], report: Report) -> bool:
        """Whether the fix is wrong on most of the inputs that expose the bug.

        A right fix may differ from the original on some, which the function was never meant for.
        """
        if report.ending.problem:
            return True
        agreements = []
        for call, answers in zip(calls, report.ending.answers, strict=False):
            # A fix that keeps its data in another form cannot be compared.
            if len(answers) == len(call.original) and answers[0] in (
                call.original[0],
                call.buggy[0],
            ):
                agreements += [answers[at] == call.original[at] for at in call.exposing]
        wrong = agreements.count(False)
        return wrong >= _LEAST_WRONG and wrong > len(agreements) / 2

    def _run_tests(self, edits: Edits, tests: set[str]) -> Verdict:
        suite = self._suite
        report = suite.run(edits, tests, max_failures=1)
        if has_new_comparison(self._repository, edits, report.ending.comparisons):
            return Verdict({}, "makes objects that claim to equal anything")
        verdict = suite.verdict(report)
        if verdict.passed or self._original_passes(tuple(report.results)):
            return verdict
        # The original fails too, so these tests need some of those that were left out.
        if len(tests) < len(suite.tests):
            return self._run_tests(edits, set(suite.tests))
        raise SandboxFault("the repository failed its tests with no bug in it")

    def grade(self, task: RepairTask, files: Edits) -> Verdict:
        """`files` has the text of each file that differs from the original repository's.

        Only source files count, so the tests and their helpers are always the task's own. It runs
        every test that the bug or the edits can affect, up to the first failure. Raises
        SandboxFault for a fault that is not the patch's.
        """
        suite, edits = (
            self._suite,
            {f: t for f, t in files.items() if self._repository.is_editable(f)},
        )
        try:
            if problem := self.objection(task, edits):
                return Verdict({}, problem)
        except SyntaxError as error:
            return Verdict({}, f"has a syntax error in line {error.lineno}: {error.msg}")
        verdict = self._run_tests(edits, {*task.failing, *suite.affected(edits, task.functions)})
        if not verdict.passed or self._restores_the_original(task, edits):
            return verdict
        if calls := self._calls(task):
            given = [(call.function, call.arguments) for call in calls]
            with suite.runner.session(edits, task.failing) as run:
                report = run(self._repeating(given, edits, _FIX_CALL_SECONDS))
            if self._bug_remains(calls, report):
                return Verdict({}, BUG_REMAINS)
        return verdict


def run_shown(suite: Suite, tests: Iterable[str], edits: Edits) -> Verdict:
    """A test that only runs because a shown one needs it stays hidden."""
    shown = list(tests)
    verdict = suite.every_failure(edits, shown)
    failures = {test: failure for test, failure in verdict.failures.items() if test in shown}
    return Verdict(failures, verdict.problem)


def run_whole_suite(suite: Suite, edits: Edits) -> Verdict:
    """With no test left out for being out of the edits' reach."""
    return suite.verdict(suite.run(edits, suite.tests, 1))
