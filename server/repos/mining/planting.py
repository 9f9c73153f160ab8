"""Tries bugs in one function, and keeps those that tests catch and that are worth solving."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import islice
from random import Random

from more_itertools import map_reduce
from pydantic import BaseModel

from sparring.server.repos.mining.bugs import TWO_FILES, candidates
from sparring.server.repos.mining.rating import (
    BREAKS_IMPORT,
    HANGS,
    IS_OBVIOUS,
    SURVIVES,
    VARIES,
    Trial,
    Trials,
    failures_in,
    is_a_wrong_result,
    is_obvious,
    quick_job,
)
from sparring.server.repos.repository import Edits
from sparring.server.repos.running.rehearsal import Rehearsal
from sparring.server.repos.running.reports import Job, Report
from sparring.server.repos.sources import Function
from sparring.server.repos.suite import Suite
from sparring.server.repos.tasks import MAX_SHOWN_TESTS, RepairTask, make_task, to_show

MAX_TASKS_PER_FUNCTION = 10
# A function's tests are weak if they miss more than this share of its bugs.
MAX_SURVIVAL = 1 / 3

_LEAST_JUDGED, _TRIES_PER_TASK, _LEAST_TRIES, _MAX_HANGS = 6, 2.5, 12, 2
_WRONG_RESULTS_PER_CRASH = 3
_MAX_FAILING = 2 * MAX_SHOWN_TESTS
# In a function that runs at import, each task costs a whole new pytest.
_TASKS_ON_IMPORT, _TRIES_ON_IMPORT = 2, 5


def _count(tried: Sequence[Trial], *misses: str) -> int:
    return sum(trial.miss in misses for trial in tried)


def _judged(tried: Sequence[Trial]) -> int:
    """An obvious bug says nothing of the tests, and a hang may be an earlier bug's doing."""
    return len(tried) - _count(tried, IS_OBVIOUS, HANGS)


def _survival(tried: Sequence[Trial], least_judged: int = 1) -> float:
    """The share of the bugs that no test caught."""
    return _count(tried, SURVIVES) / max(_judged(tried), least_judged)


def _wrong_results(function: Function, tried: Sequence[Trial]) -> list[Trial]:
    caught = (trial for trial in tried if trial.miss is None)
    return [one for one in caught if is_a_wrong_result(function, next(iter(one.failures.values())))]


class Planted(BaseModel):
    """`reason` says why there is no task. `is_put_off` says that more time might give some."""

    function: str
    tasks: list[RepairTask] = []
    reason: str = ""
    tried: int = 0
    is_put_off: bool = False


class Planter:
    def __init__(self, suite: Suite, keeps_weak: bool = False) -> None:
        self._suite, self._repository, self._keeps_weak = suite, suite.repository, keeps_weak

    @cached_property
    def _breadth(self) -> Counter[str]:
        """How many functions each test reaches."""
        reach = self._suite.survey.reach
        return Counter(test for name in reach for test in self._suite.reaching(name))

    def _repeats(self, run: Callable[[Job], Report], task: RepairTask) -> bool:
        """An episode shows the failures' output, and must be the same each time."""
        suite = self._suite
        again = suite.verdict(run(quick_job(suite, suite.job(task.shown).tests))).failures
        return all(again.get(test) == failure for test, failure in task.shown.items())

    def judge(
        self, edits: Edits, family: str, functions: Sequence[Function], tests: Sequence[str]
    ) -> RepairTask | str:
        """The task, or what the bug does in place of being caught. A second run confirms it."""
        suite = self._suite
        job = quick_job(suite, suite.job(tests).tests, _MAX_FAILING)
        with suite.runner.session(edits, job.tests) as run:
            if isinstance(failures := failures_in(suite, report := run(job)), str):
                return failures
            passing = [test for test in report.results if test not in report.failing]
            shown = {test: failures[test] for test in to_show(list(failures))}
            if family == "variable" and next(iter(shown.values())).error == "UnboundLocalError":
                return IS_OBVIOUS
            task = make_task(
                self._repository,
                edits,
                family,
                functions,
                list(failures),
                shown,
                passing[:MAX_SHOWN_TESTS],
            )
            return task if self._repeats(run, task) else VARIES

    def _passes(self, function: Function, tests: Sequence[str]) -> bool:
        """With no bug, in a new process, and with another seed."""
        job = replace(self._suite.job(tests), seed=1, ends_session=False)
        with closing(Rehearsal(self._suite.runner, function)) as rehearsal:
            return self._suite.verdict(rehearsal.run(job, {})).passed

    def _judge_on_import(self, trials: Trials, function: Function, trial: Trial) -> None:
        """In a new pytest, where the bug is there from the start."""
        tests = self._suite.reaching(function.name) or list(self._suite.tests)
        likely = dict.fromkeys([*trial.failures, *trial.untried, *trial.passed, *tests])
        trials.close()
        found = self.judge(trial.edits, trial.family, [function], trials.sample(list(likely)))
        if isinstance(found, RepairTask) and is_obvious(function, next(iter(found.shown.values()))):
            found = IS_OBVIOUS
        if isinstance(found, str):
            trial.miss = found
        else:
            trial.miss, trial.failures, trial.task = None, dict(found.shown), found

    def _rate(self, trials: Trials, function: Function, most: int) -> tuple[list[Trial], bool]:
        """It stops when it has enough wrong results, and has judged enough to rate the tests.

        The flag says that some survivors were spared their slow tests.
        """
        tries, is_thorough = (
            max(_LEAST_TRIES, int(_TRIES_PER_TASK * most)),
            most >= MAX_TASKS_PER_FUNCTION,
        )
        if function.name in self._suite.survey.on_import:
            tries, most = _TRIES_ON_IMPORT, min(most, _TASKS_ON_IMPORT)
        tried: list[Trial] = []
        unsettled: list[Trial] = []

        def settle(least_judged: int) -> None:
            """More tests are slow, so they run only when the survivors are too many."""
            while unsettled and is_thorough and _survival(tried, least_judged) > MAX_SURVIVAL:
                trials.run_afresh(trial := unsettled.pop())
                if trial.miss == SURVIVES and trial.runs_on_import:
                    self._judge_on_import(trials, function, trial)

        for bug in islice(candidates(function.snippet, Random(function.name)), tries):
            tried.append(trial := trials.begin(bug))
            trials.run(trial)
            if trial.miss == SURVIVES and (trial.untried or trial.passed or trial.runs_on_import):
                unsettled.append(trial)
            settle(_LEAST_JUDGED)
            is_strong = _judged(tried) >= _LEAST_JUDGED and _survival(tried) <= MAX_SURVIVAL
            is_weak = _survival(tried, _LEAST_JUDGED + 2) > MAX_SURVIVAL
            if is_strong and len(_wrong_results(function, tried)) >= most:
                break
            if _count(tried, HANGS) >= _MAX_HANGS or (is_weak and not self._keeps_weak):
                break
        if _count(tried, SURVIVES) - len(unsettled) > MAX_SURVIVAL * _judged(tried):
            unsettled.clear()  # The others are enough to show that the tests are weak.
        settle(1)
        return tried, bool(unsettled)

    def _confirmed(
        self, trials: Trials, function: Function, trial: Trial, may_retry: bool = True
    ) -> RepairTask | None:
        """A new process runs the shown tests first, as an episode does, and must see the same."""
        suite, failing = self._suite, list(trial.failures)
        shown = {
            test: trial.failures[test]
            for test in suite.job(to_show(failing)).tests
            if test in to_show(failing)
        }
        passing = trials.likely_to_pass(trial)[:MAX_SHOWN_TESTS]
        report = suite.runner.run(quick_job(suite, [*shown, *failing, *passing]), trial.edits)
        again = failures_in(suite, report)
        if isinstance(again, str) or any(again.get(test) != one for test, one in shown.items()):
            if may_retry and isinstance(again, dict):  # Earlier runs may have left their mark.
                trial.failures = again
                return self._confirmed(trials, function, trial, may_retry=False)
            trial.miss = VARIES
            return None
        failing = [*shown, *(test for test in failing if test in again and test not in shown)]
        passing = [test for test in passing if test not in report.failing]
        shown = {test: shown[test] for test in to_show(failing)}
        return make_task(
            self._repository, trial.edits, trial.family, [function], failing, shown, passing
        )

    def _tasks(
        self, trials: Trials, function: Function, chosen: list[Trial], most: int
    ) -> list[RepairTask]:
        tasks: list[RepairTask] = []
        if function.name in self._suite.survey.on_import:
            for trial in chosen[:_TASKS_ON_IMPORT]:
                if trial.task is None:
                    self._judge_on_import(trials, function, trial)
                if trial.miss == BREAKS_IMPORT:
                    break
            return [trial.task for trial in chosen if trial.task][: min(most, _TASKS_ON_IMPORT)]
        waiting = iter(chosen)
        while batch := list(islice(waiting, most - len(tasks))):
            for trial in batch:
                trials.find_more_failures(trial, _MAX_FAILING - 1)
            trials.close()
            tasks += filter(None, (self._confirmed(trials, function, trial) for trial in batch))
        return tasks

    def plant(self, name: str, most: int = MAX_TASKS_PER_FUNCTION) -> Planted:
        """Bugs that give a wrong result come first, and few of the others are kept.

        If only a few are wanted, a function is put off when its quick tests miss too many.
        """
        function = self._repository.functions[name]
        with closing(Trials(self._suite, function, self._breadth)) as trials:
            tried, is_unsettled = self._rate(trials, function, most)
            wrong = _wrong_results(function, tried)
            crashes = [trial for trial in tried if trial.miss is None and trial not in wrong]
            chosen = (
                wrong + crashes[: max(len(wrong) // _WRONG_RESULTS_PER_CRASH, 0 if wrong else 1)]
            )
            survival = _survival(tried)
            is_weak = survival > MAX_SURVIVAL and not self._keeps_weak
            tasks = [] if is_weak else self._tasks(trials, function, chosen, most)
        planted = Planted(function=name, tried=len(tried))
        if is_unsettled and not tasks and survival > MAX_SURVIVAL:
            planted.is_put_off, planted.reason = True, "--limit was reached first"
        elif is_weak and chosen:
            planted.reason = (
                "its tests are weak: they miss over a third of its bugs (see --keep-weak)"
            )
        elif tasks and not self._passes(
            function, [test for task in tasks for test in task.failing]
        ):
            planted.reason = "its tests fail when they run by themselves"
        elif tasks:
            planted.tasks = [
                task.model_copy(update={"survival": round(survival, 2)}) for task in tasks
            ]
        elif tried:
            misses = Counter(trial.miss for trial in tried if trial.miss)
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
