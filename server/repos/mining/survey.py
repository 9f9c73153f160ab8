"""Finds a repository's reliable tests, and which of them reach each function.

The suite runs once as in grading, and then with probes, forwards and backwards. A function that a
test calls in only one of the two orders lies behind a cache, or other shared state, and may affect
any test.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from more_itertools import flatten, map_reduce, unique_everseen

from sparring.errors import UsageError
from sparring.server.repos.mining.journal import Journal, progress
from sparring.server.repos.mining.lost_tests import functions_named_by
from sparring.server.repos.repository import Repository
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.reports import Collected, Job, Place, Report, Result
from sparring.server.repos.running.runner import Pool, ProbedRunner, Runner
from sparring.server.repos.running.watchdog import OUT_OF_TIME
from sparring.server.repos.running.worker import CollectionFailed
from sparring.server.repos.suite import FAILS, LOST_TO_THE_JAIL, Survey, Test
from sparring.server.sandbox import CORES, SandboxFault, jail

# Tests are run again with other seeds this often. All the rounds take half as long as the suite.
_ROUNDS, _LEAST_REPEAT_SECONDS = 10, 2.0
_TRACING_SLOWDOWN, _MAX_RESTARTS = 5, 3
_SLOW_FIXTURE_SECONDS = 0.1
_MISSING_IMPORT = re.compile("ModuleNotFoundError|No module named|PackageNotFound|fixture '")
_INSTALL = (
    "\nThe tests lack a dependency. Pass --install to build their environment from what the "
    "repository declares, or name your own with --python."
)

Results = dict[str, Result]


@dataclass(frozen=True)
class _Pass:
    """A run of many tests, under its name in the journal."""

    name: str
    job: Job


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].removeprefix("E ").strip()[:200]


def _file_of(test: str) -> str:
    return test.partition("::")[0]


def _why(result: Result, seconds: float) -> str:
    message = result.failure.message.partition("\n")[0][:200] if result.failure else ""
    if result.was_refused and jail.is_available() and not jail.has_namespaces():
        return f"{LOST_TO_THE_JAIL}: {jail.NO_NAMESPACES}"
    if result.outcome == "stopped" and OUT_OF_TIME in message:
        return f"it hangs, or takes over {seconds:g} s (see --test-seconds)"
    if result.outcome == "stopped" and "too m" in message:
        return f"{LOST_TO_THE_JAIL}, whose limits it passes: {message}"
    if result.outcome == "skipped":
        return "it is skipped, or expected to fail"
    if result.outcome == "missing":
        return "it is not collected"
    if result.was_refused and jail.is_available():
        return f"{LOST_TO_THE_JAIL}, where only the repository and /tmp can be changed: {message}"
    return f"{FAILS}: {message}"


def _cannot_mine(cause: str) -> UsageError:
    return UsageError(cause + _INSTALL if _MISSING_IMPORT.search(cause) else cause)


def _by_function(repository: Repository, places: Iterable[Place]) -> dict[str, list[Place]]:
    named = [(name, place) for place in sorted(places) for name in repository.functions_at([place])]
    return dict(map_reduce(named, lambda pair: pair[0], lambda pair: pair[1]))


class _Surveyor:
    def __init__(
        self, repository: Repository, interpreter: Interpreter, seconds: float, journal: Journal
    ) -> None:
        self._repository, self._interpreter = repository, interpreter
        self._seconds, self._journal = seconds, journal
        self._kept: Results = {}
        self._dropped: dict[str, str] = {}
        self._patched = set(journal.earlier("patched"))
        self._after: dict[str, list[str]] = {}
        self._called: dict[str, set[Place]] = {}
        self._early_fixtures: list[str] = []

    def _drop(self, test: str, reason: str) -> None:
        self._kept.pop(test, None)
        self._dropped.setdefault(test, reason)

    def _note_patches(self, report: Report) -> None:
        for name in set(report.ending.replaced) - self._patched:
            self._patched.add(name)
            self._journal.add("patched", name, None)

    def _run_pass(
        self, run: Callable[[Job], Report], one: _Pass, advance: Callable[[int], None]
    ) -> Results:
        """It goes on after a test that hangs or ends its process, and after a kill."""
        earlier, tests = self._journal.earlier(one.name), one.job.tests
        # A file's tests may need each other, so a file that was begun starts again.
        unfinished = {_file_of(test) for test in tests if test not in earlier}
        results = {
            test: Result.model_validate(earlier[test])
            for test in tests
            if _file_of(test) not in unfinished
        }
        advance(len(results))

        def on_result(test: str, result: Result) -> None:
            results[test] = result
            self._journal.add(one.name, test, result.model_dump(exclude_defaults=True))
            advance(1)

        restarts = 0
        while left := {test: limit for test, limit in tests.items() if test not in results}:
            report = run(replace(one.job, tests=left, on_result=on_result))
            self._note_patches(report)
            restarts = 0 if report.results else restarts + 1
            if restarts > _MAX_RESTARTS:
                raise SandboxFault(f"the tests cannot be run: {report.ending.problem}")
        return {test: results[test] for test in tests}

    def _run_passes(self, title: str, runner: Runner, passes: list[_Pass]) -> list[Results]:
        total = sum(len(one.job.tests) for one in passes)
        with progress(title, total) as advance, ThreadPoolExecutor(CORES) as threads:
            try:
                runs = (
                    threads.submit(self._run_pass, lambda job: runner.run(job, {}), one, advance)
                    for one in passes
                )
                return [run.result() for run in list(runs)]
            except BaseException:  # Or Ctrl-C would wait for the rest of the suite.
                runner.pool.abandon()
                raise

    def _collect(self, probed: ProbedRunner) -> tuple[Collected, float]:
        started = time.monotonic()
        try:
            with probed.warm_worker() as worker:
                return worker.collected, time.monotonic() - started
        except CollectionFailed as error:
            raise _cannot_mine(f"pytest cannot collect the tests: {error}") from None

    def _first_run(self, runner: Runner, collected: Collected) -> None:
        """In the suite's own order."""
        job = Job(dict.fromkeys(collected.tests, self._seconds), records_reads=True)
        [self._kept] = self._run_passes("Running the tests", runner, [_Pass("first", job)])
        for file, error in collected.errors.items():
            line = _last_line(error)
            if "PermissionError" in line:
                self._drop(file, _why(Result(outcome="failed", was_refused=True), self._seconds))
            self._drop(file, f"it does not import: {line}")
        for test, result in list(self._kept.items()):
            if result.outcome != "passed":
                self._drop(test, _why(result, self._seconds))

    def _require_tests(self) -> None:
        if self._kept:
            return
        if not self._dropped:
            raise UsageError("pytest finds no tests in the repository (see --pytest-args)")
        examples = "; ".join(f"{test}: {why}" for test, why in list(self._dropped.items())[:3])
        raise _cannot_mine(f"no test passes under {self._interpreter.executable}. {examples}")

    def _alone(self, runner: Runner, test: str, tests: list[str]) -> tuple[list[str], Results]:
        """Traces a test in a process of its own, after the fewest earlier tests that it needs."""
        earlier = tests[: tests.index(test)]
        in_its_file = [one for one in earlier if _file_of(one) == _file_of(test)]
        for after in unique_everseen([[], earlier[:1], earlier[-1:], in_its_file], tuple):
            limits = dict.fromkeys([*after, test], _TRACING_SLOWDOWN * self._seconds)
            report = runner.run(Job(limits, traces=True), {})
            if not report.failing:
                break
        return after, report.results

    def _trace_alone(self, runner: Runner, suspects: list[str]) -> dict[str, Results]:
        found, tests = self._journal.earlier("alone"), list(self._kept)
        left = [test for test in suspects if test not in found]
        with progress("Running tests by themselves", len(left)) as advance:
            for test in left:
                after, results = self._alone(runner, test, tests)
                found[test] = after, {name: one.model_dump() for name, one in results.items()}
                self._journal.add("alone", test, found[test])
                advance(1)
        self._after = {test: found[test][0] for test in suspects}
        return {
            test: {name: Result.model_validate(one) for name, one in found[test][1].items()}
            for test in suspects
        }

    def _trace(self, runner: Runner, probed: ProbedRunner) -> set[str]:
        """Finds what each test calls, and returns the functions that shared state can hide.

        A test that fails with probes is traced without them, in case they are the cause.
        """
        limits = dict.fromkeys(self._kept, _TRACING_SLOWDOWN * self._seconds)
        passes = [
            _Pass("forwards", Job(limits, seed=1, traces=True)),
            _Pass("backwards", Job(dict(reversed(limits.items())), seed=2, traces=True)),
        ]
        both = self._run_passes("Tracing the tests", probed, passes)
        first, last = (
            {n: s for one in run.values() for n, s in one.forkable.items()} for run in both
        )
        self._early_fixtures = [
            name for name in first if min(first[name], last.get(name, 0)) > _SLOW_FIXTURE_SECONDS
        ]
        suspects = [test for test in limits if any(run[test].outcome != "passed" for run in both)]
        alone = self._trace_alone(runner, suspects) if suspects else {}
        functions_at, shared = runner.repository.functions_at, set[str]()
        for test in limits:
            runs = [run[test] for run in both if run[test].outcome == "passed"]
            seen = [functions_at(run.called) for run in runs]
            if test in alone:
                runs += alone[test].values()
                seen.append(functions_at(flatten(run.called for run in alone[test].values())))
            self._called[test] = set(flatten(run.called for run in runs))
            shared |= set.union(*seen) - set.intersection(*seen)
            kept = self._kept[test]
            # A test may now wait for what an earlier one left, as a dropped test did before it.
            if both[0][test].seconds > _TRACING_SLOWDOWN * kept.seconds + 1:
                kept.seconds = both[0][test].seconds
            kept.reads = sorted({*kept.reads, *flatten(run.reads for run in runs)})
            if failed := [run for run in runs if run.outcome != "passed"]:
                why = _why(failed[-1], _TRACING_SLOWDOWN * self._seconds)
                self._drop(test, f"it is flaky, or needs other tests first. Alone, {why}")
        return shared

    def _with_early_fixtures(self, runner: Runner) -> Runner:
        """They are given up unless every test passes after them."""
        if not self._early_fixtures:
            return runner
        early = Runner(
            runner.repository,
            self._interpreter,
            runner.pool,
            runner.on_import,
            early_fixtures=self._early_fixtures,
        )
        one = _Pass("early fixtures", Job(dict.fromkeys(self._kept, 2 * self._seconds)))
        title = "Running the tests after their slow fixtures"
        with suppress(SandboxFault), progress(title, len(self._kept)) as advance:
            if not Report(self._run_pass(lambda job: early.run(job, {}), one, advance)).failing:
                return early
        self._early_fixtures = []
        return runner

    def _repeat(self, runner: Runner) -> None:
        """Tests that have failed once or that use `random` come first, and then the quickest."""
        kept = self._kept
        seconds = (
            max(_LEAST_REPEAT_SECONDS, sum(one.seconds for one in kept.values()) / 2) / _ROUNDS
        )
        chosen = set()
        for test in sorted(kept, key=lambda one: (not kept[one].is_random, kept[one].seconds)):
            if test in self._after or kept[test].seconds < seconds:
                seconds -= kept[test].seconds
                chosen.update([test, *self._after.get(test, ())])
        limits = {test: 2 * self._seconds for test in kept if test in chosen}
        passes = [_Pass(f"round {n}", Job(limits, seed=n)) for n in range(1, _ROUNDS + 1)]
        for results in self._run_passes("Looking for flaky tests", runner, passes):
            for test, result in results.items():
                if result.outcome != "passed":
                    why = _why(result, 2 * self._seconds)
                    self._drop(test, f"it is flaky. On another run, {why}")
        for test, after in self._after.items():
            if needed := next((one for one in after if one in self._dropped), None):
                self._drop(test, f"it needs {needed} first, which is dropped")

    def _reach(
        self, repository: Repository
    ) -> tuple[dict[str, list[int]], dict[str, dict[int, str]]]:
        """The survey's `reach` and `blocks`."""
        tests_at = defaultdict[Place, list[int]](list)
        for position, test in enumerate(self._kept):
            for place in self._called[test]:
                tests_at[place].append(position)
        reach, blocks = {}, {}
        for name, places in _by_function(repository, tests_at).items():
            reach[name] = sorted(set(flatten(tests_at[place] for place in places)))
            bits = {position: 1 << at for at, position in enumerate(reach[name])}
            blocks[name] = {
                place[1]: f"{sum(bits[position] for position in tests_at[place]):x}"
                for place in places
            }
        return reach, blocks

    def survey(self, pool: Pool) -> Survey:
        probed = ProbedRunner(self._repository, self._interpreter, pool)
        collected, collection_seconds = self._collect(probed)
        test_files = sorted(filter(None, collected.test_files))
        repository = Repository(self._repository.folder, test_files, self._repository.names)
        on_import = _by_function(repository, collected.called)
        runner = Runner(repository, self._interpreter, pool, on_import)
        self._first_run(runner, collected)
        self._require_tests()
        shared = self._trace(runner, probed)
        self._repeat(self._with_early_fixtures(runner))
        self._require_tests()
        # A test that is refused a socket ends before it reaches the code, so it cannot be traced.
        lost = [test for test, why in self._dropped.items() if jail.NO_NAMESPACES in why]
        reach, blocks = self._reach(repository)
        return Survey(
            tests=[
                Test(
                    id=test,
                    seconds=round(result.seconds, 4),
                    reads=[f for f in result.reads if not repository.is_test(f)],
                    after=self._after.get(test, []),
                )
                for test, result in self._kept.items()
            ],
            test_files=test_files,
            dropped=self._dropped,
            reach={name: reach.get(name, []) for name in sorted({*reach, *on_import})},
            on_import=sorted(on_import),
            patched=sorted(self._patched),
            collection_seconds=round(collection_seconds, 2),
            shared=sorted(shared),
            fixture_seconds=round(max(one.fixture_seconds for one in self._kept.values()), 2),
            has_every_test=not jail.is_available() or jail.has_namespaces(),
            unguarded=sorted(functions_named_by(repository, lost)),
            early_fixtures=self._early_fixtures,
            blocks=blocks,
            import_blocks={name: [line for _, line in own] for name, own in on_import.items()},
        )


def survey(
    repository: Repository, interpreter: Interpreter, test_seconds: float, journal: Journal
) -> Survey:
    """Raises UsageError, with the cause, if no test is of use."""
    with closing(Pool(is_busy=True)) as pool:
        return _Surveyor(repository, interpreter, test_seconds, journal).survey(pool)
