"""Tries bugs in one function, and keeps those that tests catch and that are worth solving."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from random import Random

from more_itertools import map_reduce
from pydantic import BaseModel

from sparring.server.repos.mining.bugs import TWO_FILES, Candidate, candidates
from sparring.server.repos.repository import Edits
from sparring.server.repos.running.reports import Failure, Job, Report
from sparring.server.repos.running.runner import NOT_IMPORTED
from sparring.server.repos.sources import Function
from sparring.server.repos.suite import Suite
from sparring.server.repos.tasks import (
    MAX_SHOWN_TESTS,
    RepairTask,
    is_in_traceback,
    make_task,
    to_show,
)

MAX_TASKS_PER_FUNCTION = 10
# A function's tests are weak if they miss more than this share of its bugs.
MAX_SURVIVAL = 1 / 3

_LEAST_JUDGED, _TRIES_PER_TASK, _LEAST_TRIES, _MAX_HANGS = 6, 2.5, 12, 2
_WRONG_RESULTS_PER_CRASH = 3
# Each try in a function that runs at import costs a whole new pytest.
_TASKS_ON_IMPORT, _TRIES_ON_IMPORT = 2, 5
# Most bugs are caught by a few quick tests. The rest are then tried on many.
_SAMPLE_TESTS, _SAMPLE_SECONDS, _WIDER_TESTS, _WIDER_SECONDS = 12, 0.1, 150, 0.5
_CASES_FIRST = 3
# Of grading's time limits. A bug that is kept is then far from them.
_PATIENCE = 0.25
_HANGS, _BREAKS_IMPORT = "hang or crash", "stop the repository from importing"
_IS_OBVIOUS = "fail at once, on a wrong name or type"
_SURVIVES, _VARIES = "pass every test", "fail in another way on each run"
_WRONG_RESULTS = ("AssertionError", "Failed", "DocTestFailure")
_OBVIOUS_ERRORS = ("UnboundLocalError", "NameError", "TypeError", "AttributeError")


def _is_a_crash(task: RepairTask) -> bool:
    errors = (failure.error for failure in task.shown.values())
    return task.difficulty == "easy" or not all(error in _WRONG_RESULTS for error in errors)


def _survival(outcomes: Sequence[RepairTask | str], least_judged: int = 1) -> float:
    """The share of the bugs that no test caught. An obvious one says nothing of the tests."""
    judged = len(outcomes) - outcomes.count(_IS_OBVIOUS)
    return outcomes.count(_SURVIVES) / max(judged, least_judged)


def _is_obvious(function: Function, failure: Failure) -> bool:
    """Any run of the code would have shown it, so nobody would have committed it."""
    last = failure.model_copy(update={"frames": failure.frames[-1:]})
    return failure.error in _OBVIOUS_ERRORS and is_in_traceback(function, last)


class Planted(BaseModel):
    """`reason` says why there is no task."""

    function: str
    tasks: list[RepairTask] = []
    reason: str = ""
    tried: int = 0


class Planter:
    def __init__(self, suite: Suite, keeps_weak: bool = False) -> None:
        self._suite, self._repository, self._keeps_weak = suite, suite.repository, keeps_weak

    @cached_property
    def _breadth(self) -> Counter[str]:
        """How many functions each test reaches."""
        reach = self._suite.survey.reach
        return Counter(test for name in reach for test in self._suite.reaching(name))

    def _sample(self, tests: Sequence[str], most: int, seconds: float) -> list[str]:
        """Quick tests that reach little else, with each test's cases spread through the list."""
        known, cases, ranks = self._suite.tests, Counter[str](), {}
        sample: list[str] = []
        for test in sorted(tests, key=self._breadth.__getitem__):
            cases[name := test.partition("[")[0]] += 1
            ranks[test] = known[test].seconds > 0.05, cases[name] > _CASES_FIRST
        for test in sorted(ranks, key=ranks.__getitem__):
            if known[test].seconds <= seconds and len(sample) < most:
                seconds -= known[test].seconds
                sample.append(test)
        return sample or [min(tests, key=lambda one: known[one].seconds)]

    def _job(self, tests: Iterable[str], most_failures: int | None = None) -> Job:
        return replace(self._suite.job(tests, most_failures, _PATIENCE), ends_session=False)

    def _try(
        self, run: Callable[[Job], Report], tests: Sequence[str], most_failures: int
    ) -> tuple[dict[str, Failure], list[str]] | str:
        """The failures and the tests that pass, or what the bug does in place of being caught."""
        report = run(self._job(tests, most_failures))
        if problem := report.ending.problem:
            return _BREAKS_IMPORT if problem.startswith(NOT_IMPORTED) else _HANGS
        failures = self._suite.verdict(report).failures
        failed = {t: one for t, one in failures.items() if report.results[t].outcome == "failed"}
        return (failed, [t for t in report.results if t not in failures]) if failed else _SURVIVES

    def _repeats(self, run: Callable[[Job], Report], task: RepairTask) -> bool:
        """An episode shows the failures' output, and must be the same each time."""
        again = self._suite.verdict(run(self._job(task.shown))).failures
        return all(again.get(test) == failure for test, failure in task.shown.items())

    def judge(
        self,
        edits: Edits,
        family: str,
        functions: Sequence[Function],
        tests: Sequence[str],
        confirms: bool = True,
    ) -> RepairTask | str:
        """The task, or what the bug does in place of being caught. A second run `confirms`."""
        with self._suite.runner.session(edits, self._suite.job(tests).tests) as run:
            if isinstance(found := self._try(run, tests, 2 * MAX_SHOWN_TESTS), str):
                return found
            failures, passing = found[0], found[1][:MAX_SHOWN_TESTS]
            shown = {test: failures[test] for test in to_show(list(failures))}
            if family == "variable" and next(iter(shown.values())).error == "UnboundLocalError":
                return _IS_OBVIOUS
            task = make_task(
                self._repository, edits, family, functions, list(failures), shown, passing
            )
            return task if not confirms or self._repeats(run, task) else _VARIES

    def _judge_candidate(
        self, function: Function, bug: Candidate, tests: Sequence[str]
    ) -> RepairTask | str:
        edits = {
            function.file: self._repository.sources[function.file].with_code(function, bug.code)
        }
        is_on_import = function.name in self._suite.survey.on_import
        found = self.judge(edits, bug.family, [function], tests, confirms=is_on_import)
        if isinstance(found, RepairTask) and _is_obvious(
            function, next(iter(found.shown.values()))
        ):
            return _IS_OBVIOUS
        return found

    def _passes(self, tests: Sequence[str]) -> bool:
        job = replace(self._suite.job(tests), seed=1)
        return self._suite.verdict(self._suite.runner.run(job, {})).passed

    def _outcomes(self, function: Function, tests: list[str], most: int) -> list[RepairTask | str]:
        """It stops when it has enough wrong results, and has judged enough to rate the tests."""
        is_on_import = function.name in self._suite.survey.on_import
        tries = _TRIES_ON_IMPORT if is_on_import else max(_LEAST_TRIES, int(_TRIES_PER_TASK * most))
        sample = self._sample(tests, _SAMPLE_TESTS, _SAMPLE_SECONDS)
        wider = [t for t in self._sample(tests, _WIDER_TESTS, _WIDER_SECONDS) if t not in sample]
        outcomes: list[RepairTask | str] = []
        unsettled: dict[int, Candidate] = {}
        for bug in islice(candidates(function.snippet, Random(function.name)), tries):
            outcomes.append(self._judge_candidate(function, bug, sample))
            if outcomes[-1] == _SURVIVES and wider:
                unsettled[len(outcomes) - 1] = bug
            # The wider tests are slow, so they run only when the survivors are too many.
            while unsettled and _survival(outcomes, _LEAST_JUDGED) > MAX_SURVIVAL:
                at, bug = unsettled.popitem()
                outcomes[at] = self._judge_candidate(function, bug, wider)
                if isinstance(task := outcomes[at], RepairTask):
                    sample = list(dict.fromkeys([*sample, *task.failing]))
            wrong = sum(isinstance(one, RepairTask) and not _is_a_crash(one) for one in outcomes)
            is_rated = len(outcomes) - outcomes.count(_IS_OBVIOUS) >= _LEAST_JUDGED
            is_weak = _survival(outcomes, _LEAST_JUDGED + 2) > MAX_SURVIVAL
            if wrong >= most and is_rated and _survival(outcomes) <= MAX_SURVIVAL:
                break
            if outcomes.count(_HANGS) >= _MAX_HANGS or (is_weak and not self._keeps_weak):
                break
        while unsettled and _survival(outcomes) > MAX_SURVIVAL:
            at, bug = unsettled.popitem()
            outcomes[at] = self._judge_candidate(function, bug, wider)
        return outcomes

    def _is_sound(self, task: RepairTask) -> bool:
        """Whether its failures are the bug's doing, and are the same on another run."""
        if task.functions[0] in self._suite.survey.on_import:  # It was confirmed when it was tried.
            return True
        edits = task.edits(self._repository)
        return self._repeats(lambda job: self._suite.runner.run(job, edits), task)

    def plant(self, name: str, most: int = MAX_TASKS_PER_FUNCTION) -> Planted:
        """Bugs that give a wrong result come first, and few of the others are kept."""
        function, tests = self._repository.functions[name], self._suite.reaching(name)
        if name in self._suite.survey.on_import:
            tests, most = tests or list(self._suite.tests), min(most, _TASKS_ON_IMPORT)
        outcomes = self._outcomes(function, tests, most)
        misses = Counter(one for one in outcomes if isinstance(one, str))
        caught = [one for one in outcomes if isinstance(one, RepairTask)]
        planted = Planted(function=name, tried=len(outcomes))
        if caught and _survival(outcomes) > MAX_SURVIVAL and not self._keeps_weak:
            planted.reason = (
                "its tests are weak: they miss over a third of its bugs (see --keep-weak)"
            )
            return planted
        wrong = [task for task in caught if not _is_a_crash(task)]
        crashes = [task for task in caught if _is_a_crash(task)]
        chosen = wrong + crashes[: max(len(wrong) // _WRONG_RESULTS_PER_CRASH, 0 if wrong else 1)]
        tasks = list(islice(filter(self._is_sound, chosen), most))
        if tasks and not self._passes([test for task in tasks for test in task.failing]):
            planted.reason = "its tests fail when they run by themselves"
        elif tasks:
            survival = {"survival": round(_survival(outcomes), 2)}
            planted.tasks = [task.model_copy(update=survival) for task in tasks]
        elif outcomes:
            misses += Counter({_VARIES: len(chosen)})
            told = ", and ".join(f"{count} {what}" for what, count in misses.most_common())
            planted.reason = f"of the bugs tried, {told}"
        else:
            planted.reason = "none of the families of bugs has a place in it"
        return planted

    def pairs(self, tasks: Sequence[RepairTask], count: int) -> Iterator[list[RepairTask]]:
        """Tasks of one split in two files, which fail different tests. No function comes twice."""
        rng = Random(0)
        warm = [task for task in tasks if task.functions[0] not in self._suite.survey.on_import]
        by_function = map_reduce(warm, lambda task: task.functions[0])
        waiting: list[RepairTask] = []
        for name in rng.sample(sorted(by_function), len(by_function)):
            if count <= 0:
                return
            task = rng.choice(by_function[name])
            for other in waiting:
                is_apart = other.hunks[0].file != task.hunks[0].file
                if (
                    is_apart
                    and other.split == task.split
                    and set(other.failing).isdisjoint(task.failing)
                ):
                    waiting.remove(other)
                    count -= 1
                    yield [other, task]
                    break
            else:
                waiting.append(task)

    def combine(self, pair: Sequence[RepairTask]) -> RepairTask | None:
        """A test of each bug is shown, so that neither has to be guessed at."""
        edits = {f: text for task in pair for f, text in task.edits(self._repository).items()}
        functions = [self._repository.functions[task.functions[0]] for task in pair]
        firsts = [task.failing[0] for task in pair]
        outcomes = [self.judge(edits, TWO_FILES, functions, [test]) for test in firsts]
        halves = [one for one in outcomes if isinstance(one, RepairTask)]
        if len(halves) < len(pair):
            return None
        shown = {test: failure for half in halves for test, failure in half.shown.items()}
        return halves[0].model_copy(update={"failing": list(shown), "shown": shown, "passing": []})
