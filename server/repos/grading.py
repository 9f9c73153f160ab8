"""The one grader of a final patch. Its verdict depends on the task and the edited files alone."""

import threading
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from cachetools import LRUCache, cached

from sparring.server.code.syntax import fingerprint
from sparring.server.repos import nearby_inputs
from sparring.server.repos.nearby_inputs import Call, Version
from sparring.server.repos.repository import Edits
from sparring.server.repos.running.reports import Report
from sparring.server.repos.scope import Scope, installed_names
from sparring.server.repos.screening import has_new_comparison, objection
from sparring.server.repos.suite import Suite, Verdict
from sparring.server.repos.tasks import RepairTask
from sparring.server.sandbox import SandboxFault

BUG_REMAINS = "passes the tests, but the faulty function is still wrong on inputs near theirs"

_REMEMBERED, _LEAST_WRONG = 512, 2


def run_tests(suite: Suite, edits: Edits, tests: Collection[str]) -> tuple[Verdict, Report]:
    """Up to the first failure.

    A test that races may fail on a busy machine. So if it then passes alone, all run once more.
    """
    report = suite.run(edits, tests, max_failures=1)
    failed = [test for test, result in report.results.items() if result.outcome == "failed"]
    if failed and suite.verdict(suite.run(edits, failed, max_failures=1)).passed:
        report = suite.run(edits, tests, max_failures=1)
    if has_new_comparison(suite.repository, edits, report.ending.comparisons):
        return Verdict({}, "makes objects that claim to equal anything"), report
    return suite.verdict(report), report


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

    @cached_property
    def scope(self) -> Scope:
        return Scope.of(self._repository)

    def counted(self, files: Edits) -> dict[str, str]:
        """The edits of source files, and the new Python files that belong with those."""
        repository = self._repository
        counted = {file: text for file, text in files.items() if repository.is_editable(file)}
        if files.keys() - repository.names:
            taken = installed_names(self._suite.runner.interpreter.path)
            written = {file: text.encode(errors="replace") for file, text in files.items() if text}
            new = self.scope.counted(written, taken).keys() - repository.names
            counted |= {file: files[file] for file in new if file.endswith(".py")}
        return counted

    def objection(self, task: RepairTask, edits: Edits) -> str | None:
        """Why the edits are refused unrun. It completes "The edit ...". Raises SyntaxError."""
        suite = self._suite
        bug = task.edits(self._repository)
        return objection(self._repository, bug, edits, suite.unguarded)

    def _run_original(self, tests: tuple[str, ...]) -> bool:
        return self._suite.verdict(self._suite.run({}, tests, 1)).passed

    def _find_calls(self, task: RepairTask) -> list[Call]:
        right, bug = Version(self._suite, {}), Version(self._suite, task.edits(self._repository))
        return nearby_inputs.exposing_calls(right, bug, task.functions, task.failing)

    def _restores_the_original(self, task: RepairTask, edits: Edits) -> bool:
        for name in task.functions:
            function = self._repository.source(name.partition("::")[0], edits).functions.get(name)
            original = self._repository.functions[name].snippet.node
            if function and fingerprint(function.snippet.node) != fingerprint(original):
                return False
        return True

    def _bug_remains(self, calls: Sequence[Call], report: Report) -> bool:
        """Whether the fix is wrong on most of the inputs that expose the bug.

        A right fix may differ from the original on some, which the function was never meant for.
        """
        if report.ending.problem:
            return True
        agreements = []
        for call, answers in nearby_inputs.answered(calls, report):
            # A fix that keeps its data in another form cannot be compared.
            if answers[0] in (call.right[0], call.buggy[0]):
                agreements += [answers[at] == call.right[at] for at in call.exposing]
        wrong = agreements.count(False)
        return wrong >= _LEAST_WRONG and wrong > len(agreements) / 2

    def _run_tests(self, edits: Edits, tests: set[str]) -> Verdict:
        suite = self._suite
        verdict, report = run_tests(suite, edits, tests)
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
        suite, edits = self._suite, self.counted(files)
        try:
            if problem := self.objection(task, edits):
                return Verdict({}, problem)
        except SyntaxError as error:
            return Verdict({}, f"has a syntax error in line {error.lineno}: {error.msg}")
        verdict = self._run_tests(edits, {*task.failing, *suite.affected(edits, task.functions)})
        if not verdict.passed or self._restores_the_original(task, edits):
            return verdict
        if calls := self._calls(task):
            report = nearby_inputs.repeat(Version(suite, edits), calls, task.failing)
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
