"""Decides whether one change makes a task, by running its tests with and without its fix."""

import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import PurePosixPath

from pydantic import BaseModel

from sparring.server.repos.helpers import is_named_for_tests
from sparring.server.repos.history.changed_lines import size_of
from sparring.server.repos.history.grading import (
    file_of,
    split_changes,
    unfixed_tree,
)
from sparring.server.repos.history.running import FreshRunner, TemporaryRepository
from sparring.server.repos.history.statements import Evidence, Model
from sparring.server.repos.history.tasks import HistoryTask, fix_between
from sparring.server.repos.patches import as_text
from sparring.server.repos.repository import Repository, is_named_as_test_code
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.reports import Ending, Failure, Job, Report
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.running.worker import CollectionFailed, WorkerLost
from sparring.server.repos.scope import Scope
from sparring.server.repos.screening import has_new_comparison, objection
from sparring.server.repos.suite import LOST_TO_THE_JAIL
from sparring.server.repos.trees import Changes, Files, changes_between
from sparring.server.sandbox import jail

# No statement of a few paragraphs could specify a larger change.
MAX_FIX_LINES, MAX_FIX_FILES = 400, 10
NO_LONGER_RUNS = "its tests no longer run in this environment"

# If more of the suite fails even with the fix, too little of it is left to judge a patch.
_MAX_BROKEN_SHARE = 0.25
_MAX_HANGS, _CONFIRMATIONS = 5, 4
_EASY_LINES, _MEDIUM_LINES = 10, 40

# A test that could not be loaded has None.
Failures = dict[str, Failure | None]


class Dropped(Exception):
    """The message says why the change gives no task."""


@dataclass(frozen=True)
class Candidate:
    """`facts` are the task's fields that need no run. A row may bring a statement and tests."""

    facts: dict[str, str | None]
    messages: Sequence[str] = ()
    statement: str = ""
    failing: Collection[str] = ()
    passing: Collection[str] = ()


class Checked(BaseModel):
    """`tests` must all pass. Those that are `flaky` passed with the fix once, and then failed."""

    task: HistoryTask
    tests: list[str]
    flaky: list[str]


def is_among_tests(name: str) -> bool:
    parts = PurePosixPath(name).with_suffix("").parts
    return any(map(is_named_for_tests, parts)) or parts[-1] == "conftest"


def require_source_and_tests(changed: Collection[str]) -> None:
    """By the files' names alone, which is quick. Raises Dropped."""
    if not any(name.endswith(".py") and not is_named_as_test_code(name) for name in changed):
        raise Dropped("it changes no Python source")
    if not any(map(is_among_tests, changed)):
        raise Dropped("it changes no test")


def _difficulty(before: Files, after: Files, fix: Changes) -> str:
    """By the size of the fix. Raises Dropped for one that no solver could be asked for."""
    lines = size_of(before, after, fix)
    if not fix:
        raise Dropped("it changes only tests, their helpers, or files outside the package")
    if lines > MAX_FIX_LINES or len(fix) > MAX_FIX_FILES:
        raise Dropped(f"it changes over {MAX_FIX_LINES} lines or {MAX_FIX_FILES} files of source")
    if any(data and as_text(data) is None and not n.endswith(".py") for n, data in fix.items()):
        raise Dropped("it changes a binary file of the package")
    if lines <= _EASY_LINES and len(fix) == 1:
        return "easy"
    return "medium" if lines <= _MEDIUM_LINES else "hard"


def _require_a_fair_fix(unfixed: Repository, fix: Changes, ending: Ending) -> None:
    """The real fix must keep the rules that a solver's is held to. Raises Dropped."""
    try:
        edits = split_changes(fix)[0]
        problem = objection(unfixed, edits, edits, guards_doctests=False) or ending.problem
        if has_new_comparison(unfixed, edits, ending.comparisons):
            problem = "makes objects that claim to equal anything"
    except SyntaxError:
        problem = "has a file that cannot be parsed"
    if problem:
        raise Dropped(f"its own fix would lose, since it {problem}")


def _passed(report: Report) -> list[str]:
    return [test for test, result in report.results.items() if result.outcome == "passed"]


def _broken(report: Report) -> Failures:
    results = report.results.items()
    return {test: one.failure for test, one in results if one.outcome in ("failed", "stopped")}


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].removeprefix("E ").strip()[:200]


class _Runs:
    """Runs of one tree's tests, each in a new fork. Raises CollectionFailed and WorkerLost."""

    def __init__(self, runner: FreshRunner, files: Collection[str], test_seconds: float) -> None:
        start, runner.trusted = time.monotonic(), [{}]
        self._worker = runner.start_worker({}, test_files=files)
        self.collection_seconds, self._test_seconds = time.monotonic() - start, test_seconds
        self.tests, self.errors = self._worker.collected.tests, self._worker.collected.errors

    def run(self, tests: Iterable[str], seed: int) -> Report:
        """It goes on after a test that hangs or ends its process, a few times."""
        whole, left = Report(), dict.fromkeys(tests, self._test_seconds)
        is_narrow = jail.is_available() and not jail.has_namespaces()
        for _ in range(_MAX_HANGS):
            if left:
                report = self._worker.run(Job(left, seed=seed, records_reads=is_narrow), {})
                whole.results, whole.ending = whole.results | report.results, report.ending
                left = {test: limit for test, limit in left.items() if test not in whole.results}
        if is_narrow and any(whole.results[test].was_refused for test in whole.failing):
            raise Dropped(f"of one of its tests, {LOST_TO_THE_JAIL}: {jail.NO_NAMESPACES}")
        return whole

    def steady(self, tests: list[str]) -> tuple[list[str], Ending]:
        """Those that pass together, with the seed that grading uses. Raises Dropped."""
        for _ in range(_CONFIRMATIONS):
            if not (report := self.run(tests, seed=0)).failing and tests:
                return tests, report.ending
            tests = _passed(report)
        raise Dropped("its tests are flaky")

    def trouble(self, report: Report) -> str | None:
        """The first thing that went wrong in loading the tests, or in running them."""
        causes = list(map(_last_line, self.errors.values()))
        causes += [
            failure.message.partition("\n")[0][:200]
            for failure in _broken(report).values()
            if failure
        ]
        return next(iter(causes), None)

    def require_most_to_pass(self, report: Report) -> None:
        passed, broken = _passed(report), _broken(report)
        files = len({*map(file_of, passed), *self.errors})
        is_broken = len(broken) > _MAX_BROKEN_SHARE * (len(passed) + len(broken))
        if is_broken or len(self.errors) > _MAX_BROKEN_SHARE * files:
            raise Dropped(f"{NO_LONGER_RUNS}: {self.trouble(report)}")

    def close(self) -> None:
        self._worker.close()


@dataclass(frozen=True)
class _Trees:
    """`fixed` is the commit's own tree, and `unfixed` has its tests over its parent's source."""

    scope: Scope
    fixed: Repository
    unfixed: Repository


@dataclass(frozen=True)
class Checker:
    """`describer` is a model's name and the model. Safe to share between threads."""

    interpreter: Interpreter
    pool: Pool
    test_seconds: float
    people: Collection[str] = ()
    describer: tuple[str, Model] | None = None

    def _runs(self, repository: Repository, files: Collection[str]) -> closing[_Runs]:
        """With no `files`, of the whole suite."""
        runner = FreshRunner(repository, self.interpreter, self.pool)
        return closing(_Runs(runner, files, self.test_seconds))

    def _failures(self, unfixed: Repository, tests: list[str]) -> Failures:
        """Those of the tests that fail twice without the fix."""
        try:
            with self._runs(unfixed, set(map(file_of, tests))) as runs:
                loaded = set(runs.tests)
                once = _broken(runs.run(filter(loaded.__contains__, tests), seed=2))
                unloaded = [test for test in tests if test not in loaded and runs.errors]
                return _broken(runs.run(once, seed=0)) | dict.fromkeys(unloaded)
        except CollectionFailed:
            return dict.fromkeys(tests)

    def _needing_the_fix(
        self, trees: _Trees, files: Collection[str], named: Collection[str]
    ) -> tuple[Failures, Ending]:
        """The tests in these files that fail without the fix, and pass with it by themselves."""
        with self._runs(trees.fixed, files) as runs:
            # A doctest in the source is the solver's to change.
            tests = [test for test in runs.tests if not trees.scope.holds(file_of(test))]
            report = runs.run((test for test in tests if test in named or not named), seed=1)
            trouble = runs.trouble(report)
            if not (passed := _passed(report)):
                raise Dropped(f"{NO_LONGER_RUNS}: {trouble or 'none is collected, or all skip'}")
            if not (failures := self._failures(trees.unfixed, passed)):
                those = f" (others no longer run: {trouble})" if trouble else ""
                raise Dropped(f"its tests pass without its fix{those}")
            steady, ending = runs.steady([test for test in passed if test in failures])
        return {test: failures[test] for test in steady}, ending

    def _statement(self, candidate: Candidate, evidence: Evidence) -> dict[str, str]:
        if candidate.statement:
            return {"statement": candidate.statement}
        plain = evidence.statement(candidate.messages, self.people)
        if self.describer and (report := evidence.described(self.describer[1], plain, self.people)):
            return {"statement": report, "described_by": self.describer[0]}
        return {"statement": plain}

    def _check(self, candidate: Candidate, before: Files, after: Files) -> Checked:
        test_files = [name for name in {*before, *after} if is_named_as_test_code(name)]
        old, new = (TemporaryRepository(files, test_files) for files in (before, after))
        scope = Scope.of(old, new)
        fix = fix_between(before, after, scope)
        difficulty = _difficulty(before, after, fix)
        trees = _Trees(
            scope, new, TemporaryRepository(unfixed_tree(before, after, fix), test_files)
        )
        touched = [name for name in changes_between(before, after) if name in new.test_code]
        # A changed helper or data file may bear on any test.
        is_local = all(PurePosixPath(name).match("test_*.py") for name in touched)
        related = set(map(file_of, candidate.failing)) or set(touched if is_local else ())
        failures, alone = self._needing_the_fix(trees, related, candidate.failing)
        with self._runs(new, ()) as runs:
            chosen = {*failures, *candidate.passing} if candidate.passing else set(runs.tests)
            wanted = (t for t in runs.tests if t in chosen and not scope.holds(file_of(t)))
            runs.require_most_to_pass(first := runs.run(wanted, seed=1))
            tests, together = runs.steady(_passed(first))
        if not (failures := {test: failures[test] for test in tests if test in failures}):
            raise Dropped("its tests are flaky")
        _require_a_fair_fix(trees.unfixed, fix, together)
        evidence = Evidence(before, after, fix, trees.unfixed, failures)
        facts = {
            "difficulty": difficulty,
            "failing": list(failures),
            "scope": scope,
            "patched": sorted({*alone.replaced, *together.replaced}),
            "test_seconds": round(max(first.results[test].seconds for test in tests), 3),
            "collection_seconds": round(runs.collection_seconds, 2),
        }
        task = HistoryTask.model_validate(
            candidate.facts | facts | self._statement(candidate, evidence)
        )
        return Checked(task=task, tests=tests, flaky=sorted({*_passed(first)} - {*tests}))

    def check(self, candidate: Candidate, before: Files, after: Files) -> Checked:
        """The quickest checks come first. Raises Dropped."""
        try:
            return self._check(candidate, before, after)
        except CollectionFailed as error:
            raise Dropped(f"{NO_LONGER_RUNS}: {_last_line(str(error))}") from None
        except WorkerLost:
            raise Dropped("its tests end their own runner, or leave it unfit to go on") from None
