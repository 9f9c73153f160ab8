"""Grades the edits that are made to one task's buggy repository."""

from collections.abc import Iterable

from sparring.server.repos.repository import Edits
from sparring.server.repos.screening import has_new_comparison
from sparring.server.repos.suite import Suite, Verdict
from sparring.server.repos.tasks import RepairTask


def grade(suite: Suite, task: RepairTask, edits: Edits) -> Verdict:
    """On every test that the bug or the edits can affect. It stops at the first failure."""
    tests = {*task.failing, *suite.affected(edits, task.functions)}
    report = suite.run(edits, tests, max_failures=1)
    if has_new_comparison(suite.repository, edits, report.ending.comparisons):
        return Verdict({}, "makes objects with a comparison of their own")
    return suite.verdict(report)


def run_shown(suite: Suite, tests: Iterable[str], edits: Edits) -> Verdict:
    """A test that only runs because a shown one needs it stays hidden."""
    shown = list(tests)
    verdict = suite.every_failure(edits, shown)
    failures = {test: failure for test, failure in verdict.failures.items() if test in shown}
    return Verdict(failures, verdict.problem)


def grade_afresh(suite: Suite, edits: Edits) -> Verdict:
    """On the whole suite, in a new pytest that imports the edited source."""
    return suite.verdict(suite.runner.run(suite.job(suite.tests, 1), edits, is_fresh=True))
