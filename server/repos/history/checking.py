"""Decides whether one change makes a task, by running its tests with and without its fix."""

import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from pydantic import BaseModel

from sparring.server.repos.helpers import is_named_for_tests
from sparring.server.repos.history.changed_lines import size_of
from sparring.server.repos.history.grading import (
    HistoryGrader,
    file_of,
    unfixed_tree,
)
from sparring.server.repos.history.running import FreshRunner, TemporaryRepository
from sparring.server.repos.history.statements import Evidence, Model
from sparring.server.repos.history.tasks import HistoryTask, fix_between
from sparring.server.repos.patches import as_text
from sparring.server.repos.repository import Repository, is_named_as_test_code
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.reports import Failure, Job, Result
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.running.worker import CollectionFailed, Worker, WorkerLost
from sparring.server.repos.scope import Scope
from sparring.server.repos.screening import has_new_comparison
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

Results = dict[str, Result]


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


def _passed(results: Results) -> list[str]:
    return [test for test, result in results.items() if result.outcome == "passed"]


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].removeprefix("E ").strip()[:200]


@dataclass
class _Run:
    """Of one tree's tests. `errors` are the files that could not be loaded."""

    results: Results = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    collection_seconds: float = 0.0

    @property
    def broken(self) -> list[Failure]:
        failed = (one for one in self.results.values() if one.outcome in ("failed", "stopped"))
        return [one.failure for one in failed if one.failure]

    def require_most_to_pass(self) -> None:
        passed, broken = _passed(self.results), self.broken
        files = len({*map(file_of, passed), *self.errors})
        if (
            not passed
            or len(broken) > _MAX_BROKEN_SHARE * (len(passed) + len(broken))
            or len(self.errors) > _MAX_BROKEN_SHARE * files
        ):
            raise self.no_longer_runs()

    def no_longer_runs(self) -> Dropped:
        causes = [*map(_last_line, self.errors.values())]
        causes += [failure.message.partition("\n")[0][:200] for failure in self.broken]
        return Dropped(f"{NO_LONGER_RUNS}: {next(iter(causes), 'none is collected, or all skip')}")


@dataclass(frozen=True)
class Checker:
    """`describer` is a model's name and the model. Safe to share between threads."""

    interpreter: Interpreter
    pool: Pool
    test_seconds: float
    people: Collection[str] = ()
    describer: tuple[str, Model] | None = None

    def _results(self, worker: Worker, tests: Iterable[str], seed: int) -> Results:
        """It goes on after a test that hangs or ends its process, a few times."""
        results: Results = {}
        left = dict.fromkeys(tests, self.test_seconds)
        for _ in range(_MAX_HANGS):
            if left and worker.is_open:
                results |= worker.run(Job(left, seed=seed, records_reads=True), {}).results
                left = {test: limit for test, limit in left.items() if test not in results}
        return results

    def _worker(self, repository: Repository, files: Collection[str]) -> Worker:
        runner = FreshRunner(repository, self.interpreter, self.pool)
        runner.trusted = [{}]
        return runner.start_worker({}, test_files=files)

    def _run_fixed(self, repository: Repository, scope: Scope, files: Collection[str]) -> _Run:
        """With no `files`, the whole suite. Doctests in the source are the solver's to change."""
        start = time.monotonic()
        try:
            with closing(self._worker(repository, files)) as worker:
                seconds, collected = time.monotonic() - start, worker.collected
                tests = [test for test in collected.tests if not scope.holds(file_of(test))]
                results = self._results(worker, tests, seed=1)
        except (CollectionFailed, WorkerLost) as error:
            raise Dropped(f"{NO_LONGER_RUNS}: {_last_line(str(error))}") from None
        is_narrow = jail.is_available() and not jail.has_namespaces()
        if is_narrow and any(r.was_refused and r.outcome != "passed" for r in results.values()):
            raise Dropped(f"of one of its tests, {LOST_TO_THE_JAIL}: {jail.NO_NAMESPACES}")
        return _Run(results, collected.errors, seconds)

    def _failures(self, unfixed: Repository, tests: list[str]) -> dict[str, Failure | None]:
        """Those of the tests that fail twice without the fix. One that cannot load has None."""
        try:
            with closing(self._worker(unfixed, set(map(file_of, tests)))) as worker:
                collected, errors = set(worker.collected.tests), worker.collected.errors
                unloaded = [t for t in tests if t not in collected and errors]
                failing = [test for test in tests if test in collected]
                for seed in (2, 0):
                    results = self._results(worker, failing, seed)
                    failing = [t for t, r in results.items() if r.outcome in ("failed", "stopped")]
        except CollectionFailed:
            return dict.fromkeys(tests)
        except WorkerLost:
            raise Dropped("without its fix, the tests end their own runner") from None
        return {test: results[test].failure for test in failing} | dict.fromkeys(unloaded)

    def _confirmed(
        self, task: HistoryTask, before: Files, after: Files, tests: list[str]
    ) -> Checked:
        """Runs the fix just as grading will, and leaves out each test that now fails."""
        flaky: list[str] = []
        for _ in range(_CONFIRMATIONS):
            grader = HistoryGrader(task, before, after, tests, self.interpreter, self.pool)
            suite, edits = grader.fixed.suite, grader.fixed.edits
            reports = [suite.run(edits, own) for own in (task.failing, tests)]
            failed = {test for report in reports for test in report.failing}
            if not failed:
                problem = grader.objection(edits) or reports[1].ending.problem
                if has_new_comparison(suite.repository, edits, reports[1].ending.comparisons):
                    problem = "makes objects that claim to equal anything"
                if problem := problem or reports[0].ending.problem:
                    raise Dropped(f"its own fix would lose, since it {problem}")
                patched = sorted({name for report in reports for name in report.ending.replaced})
                task = task.model_copy(update={"patched": patched})
                return Checked(task=task, tests=tests, flaky=flaky)
            flaky += sorted(failed)
            tests = [test for test in tests if test not in failed]
            task = task.model_copy(update={"failing": [t for t in task.failing if t not in failed]})
            if not task.failing:
                break
        raise Dropped("its tests are flaky")

    def _statement(self, candidate: Candidate, evidence: Evidence) -> dict[str, str]:
        if candidate.statement:
            return {"statement": candidate.statement}
        plain = evidence.statement(candidate.messages, self.people)
        if self.describer and (report := evidence.described(self.describer[1], plain, self.people)):
            return {"statement": report, "described_by": self.describer[0]}
        return {"statement": plain}

    def check(self, candidate: Candidate, before: Files, after: Files) -> Checked:
        """The quickest checks come first. Raises Dropped."""
        test_files = [name for name in {*before, *after} if is_named_as_test_code(name)]
        old, new = (TemporaryRepository(files, test_files) for files in (before, after))
        scope = Scope.of(old, new)
        fix = fix_between(before, after, scope)
        difficulty = _difficulty(before, after, fix)
        touched = [name for name in changes_between(before, after) if name in new.test_code]
        # A changed helper or data file may bear on any test.
        is_local = all(PurePosixPath(name).match("test_*.py") for name in touched)
        related = set(map(file_of, candidate.failing)) or set(touched if is_local else ())
        first = self._run_fixed(new, scope, related)
        wanted = [t for t in _passed(first.results) if t in (candidate.failing or first.results)]
        if not wanted:
            raise first.no_longer_runs()
        unfixed = TemporaryRepository(unfixed_tree(before, after, fix), test_files)
        if not (failures := self._failures(unfixed, wanted)):
            if first.broken or first.errors:
                cause = first.no_longer_runs()
                raise Dropped(f"no test that runs needs its fix, and some of {cause}")
            raise Dropped("its tests pass without its fix")
        whole = self._run_fixed(new, scope, ()) if related else first
        whole.require_most_to_pass()
        chosen = {*failures, *candidate.passing} if candidate.passing else whole.results
        tests = [test for test in _passed(whole.results) if test in chosen]
        if not (failing := [test for test in tests if test in failures]):
            raise Dropped("its tests are flaky")
        task = HistoryTask.model_validate(
            candidate.facts
            | {
                "difficulty": difficulty,
                "statement": "",
                "failing": failing,
                "scope": scope,
                "test_seconds": round(max(whole.results[test].seconds for test in tests), 3),
                "collection_seconds": round(whole.collection_seconds, 2),
            }
        )
        checked = self._confirmed(task, before, after, tests)
        shown = {test: failures[test] for test in checked.task.failing}
        evidence = Evidence(before, after, fix, unfixed, shown)
        checked.task = checked.task.model_copy(update=self._statement(candidate, evidence))
        return checked
