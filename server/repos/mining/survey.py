"""Finds a repository's reliable tests, and which of them reach each function."""

import logging
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

from more_itertools import flatten, unique_everseen

from sparring.errors import UsageError
from sparring.server.repos.repository import Repository
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.reports import Collected, Job, Place, Report, Result
from sparring.server.repos.running.runner import CORES, Pool, Runner
from sparring.server.repos.running.watchdog import OUT_OF_TIME
from sparring.server.repos.running.worker import CollectionFailed, Worker, WorkerLost
from sparring.server.repos.suite import Survey, Test

# The whole suite is run again, with other seeds, this often or for this long.
_REPEATS, _REPEAT_SECONDS = 10, 10.0
_TRACING_SLOWDOWN = 5
_log = logging.getLogger(__name__)


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].removeprefix("E ").strip()[:200]


def _why(result: Result, seconds: float) -> str:
    message = result.failure.message.partition("\n")[0][:200] if result.failure else ""
    if result.outcome == "stopped" and OUT_OF_TIME in message:
        return f"it hangs, or takes over {seconds:g} s (see --test-seconds)"
    kind = {"skipped": "it is skipped, or expected to fail", "missing": "it is not collected"}
    return kind.get(result.outcome, f"it fails: {message}")


def _functions_at(repository: Repository, places: Iterable[Place]) -> set[str]:
    sources = repository.sources
    found = (sources[file].function_at(line) for file, line in places if file in sources)
    return {function.name for function in found if function}


class _Surveyor:
    def __init__(
        self, repository: Repository, interpreter: Interpreter, pool: Pool, seconds: float
    ) -> None:
        self._repository, self._interpreter, self._pool = repository, interpreter, pool
        self._seconds = seconds
        self._kept: dict[str, Result] = {}
        self._dropped: dict[str, str] = {}
        self._patched: set[str] = set()
        self._after: dict[str, list[str]] = {}

    def _drop(self, test: str, reason: str) -> None:
        self._kept.pop(test, None)
        self._dropped.setdefault(test, reason)

    def _run_all(self, run: Callable[[Job], Report], job: Job) -> dict[str, Result]:
        """It goes on after a test that hangs or ends its process."""
        results: dict[str, Result] = {}
        while left := {test: limit for test, limit in job.tests.items() if test not in results}:
            report = run(replace(job, tests=left))
            results |= report.results
            self._patched.update(report.ending.replaced)
        return results

    def _first_run(self) -> tuple[Collected, float]:
        """On the source as it is, in the suite's own order."""
        runner, started = (
            Runner(self._repository, self._interpreter, self._pool),
            time.monotonic(),
        )

        def start() -> Worker:
            try:
                return runner.start_worker({}, traces_imports=True)
            except CollectionFailed as error:
                raise UsageError(f"pytest cannot collect the tests: {error}") from None

        def run(job: Job) -> Report:
            with suppress(WorkerLost), pool.worker(self, start) as worker:
                return worker.run(job, {})
            return Report()  # A test left a process behind. The rest go to a new worker.

        with closing(Pool(1)) as pool:
            with pool.worker(self, start) as first:
                collected, seconds = first.collected, time.monotonic() - started
            for file, error in collected.errors.items():
                self._drop(file, f"it does not import: {_last_line(error)}")
            _log.info("Running %d tests", len(collected.tests))
            job = Job(dict.fromkeys(collected.tests, self._seconds), records_reads=True)
            self._kept = self._run_all(run, job)
        for test, result in list(self._kept.items()):
            if result.outcome != "passed":
                self._drop(test, _why(result, self._seconds))
        return collected, seconds

    def _require_tests(self) -> None:
        if self._kept:
            return
        if not self._dropped:
            raise UsageError("pytest finds no tests in the repository")
        examples = "; ".join(f"{test}: {why}" for test, why in list(self._dropped.items())[:3])
        raise UsageError(
            f"no test passes under {self._interpreter.executable} (see --python). {examples}"
        )

    def _trace(self, runner: Runner) -> dict[str, set[str]]:
        """Each test runs alone, so that no cache which another test filled hides a call."""

        def alone(test: str) -> Report:
            earlier = tests[: tests.index(test)]
            in_its_file = [one for one in earlier if one.split("::")[0] == test.split("::")[0]]
            for after in unique_everseen([[], earlier[:1], earlier[-1:], in_its_file], tuple):
                limits = dict.fromkeys([*after, test], _TRACING_SLOWDOWN * self._seconds)
                report, self._after[test] = runner.run(Job(limits, traces=True), {}), after
                if not report.failing:
                    break
            return report

        _log.info("Tracing %d tests", len(self._kept))
        reached, tests = {}, list(self._kept)
        with ThreadPoolExecutor(CORES) as threads:
            for test, report in zip(tests, threads.map(alone, tests), strict=True):
                self._patched.update(report.ending.replaced)
                called = flatten(result.called for result in report.results.values())
                reached[test] = _functions_at(runner.repository, called)
                if kept := self._kept.get(test):
                    read = flatten(result.reads for result in report.results.values())
                    kept.reads = sorted({*kept.reads, *read})
                for failing in report.failing[-1:]:
                    why = _why(report.results[failing], _TRACING_SLOWDOWN * self._seconds)
                    self._drop(test, f"it is flaky, or needs other tests first. Alone, {why}")
        return reached

    def _repeat(self, runner: Runner) -> None:
        """The slowest tests are left out of the later rounds, when they would take too long."""
        _log.info("Looking for flaky tests")
        by_time = sorted(self._kept, key=lambda test: self._kept[test].seconds)
        quick, budget = set(), _REPEAT_SECONDS * CORES / _REPEATS
        for test in by_time:
            if (budget := budget - self._kept[test].seconds) > 0:
                quick.update([test, *self._after[test]])

        def run_round(seed: int) -> dict[str, Result]:
            chosen = [test for test in tests if seed == 1 or test in quick]
            job = Job(dict.fromkeys(chosen, 2 * self._seconds), seed=seed)
            return self._run_all(lambda rest: runner.run(rest, {}), job)

        tests = list(self._kept)
        with ThreadPoolExecutor(CORES) as threads:
            for results in list(threads.map(run_round, range(1, _REPEATS + 1))):
                for test, result in results.items():
                    if result.outcome != "passed":
                        why = _why(result, 2 * self._seconds)
                        self._drop(test, f"it is flaky. On another run, {why}")

    def survey(self) -> Survey:
        collected, collection_seconds = self._first_run()
        self._require_tests()
        test_files = sorted(filter(None, collected.test_files))
        repository = Repository(self._repository.folder, test_files, self._repository.names)
        on_import = _functions_at(repository, collected.called)
        runner = Runner(repository, self._interpreter, self._pool, on_import)
        reached = self._trace(runner)
        self._repeat(runner)
        for test in list(self._kept):
            for needed in [one for one in self._after[test] if one in self._dropped][:1]:
                self._drop(test, f"it needs {needed} first, which is dropped")
        self._require_tests()
        reach: dict[str, list[int]] = {name: [] for name in on_import}
        for position, test in enumerate(self._kept):
            for name in reached[test]:
                reach.setdefault(name, []).append(position)
        return Survey(
            tests=[
                Test(
                    id=test,
                    seconds=round(result.seconds, 4),
                    reads=[f for f in result.reads if not repository.is_test(f)],
                    after=self._after[test],
                )
                for test, result in self._kept.items()
            ],
            test_files=test_files,
            dropped=self._dropped,
            reach=dict(sorted(reach.items())),
            on_import=sorted(on_import),
            patched=sorted(self._patched),
            collection_seconds=round(collection_seconds, 2),
        )


def survey(repository: Repository, interpreter: Interpreter, test_seconds: float) -> Survey:
    """Raises UsageError, with the cause, if no test is of use."""
    with closing(Pool()) as pool:
        return _Surveyor(repository, interpreter, pool, test_seconds).survey()
