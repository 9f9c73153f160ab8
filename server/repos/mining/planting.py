"""Tries bugs in one function, and keeps those that tests catch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from random import Random

from more_itertools import map_reduce
from pydantic import BaseModel

from sparring.server.repos.mining.bugs import TWO_FILES, candidates
from sparring.server.repos.repository import Edits
from sparring.server.repos.running.runner import NOT_IMPORTED
from sparring.server.repos.sources import Function
from sparring.server.repos.suite import Suite
from sparring.server.repos.tasks import MAX_SHOWN_TESTS, RepairTask, make_task, to_show

MAX_TASKS_PER_FUNCTION = 10

_TRIES_PER_TASK, _LEAST_TRIES, _MAX_HANGS = 2.5, 12, 3
# Each try in a function that runs at import costs a whole new pytest.
_TASKS_ON_IMPORT, _TRIES_ON_IMPORT = 2, 5
_SAMPLE_TESTS, _SAMPLE_SECONDS, _WIDER_TRIES = 24, 0.15, 6
# Of grading's time limits. A bug that is kept is then far from them.
_PATIENCE = 0.25
_HANGS, _BREAKS_IMPORT = "hang or crash", "stop the repository from importing"
_IS_OBVIOUS = "use a variable before it is set"
_SURVIVES, _VARIES = "pass every test", "fail in another way on each run"


class Planted(BaseModel):
    """`reason` says why there is no task."""

    function: str
    tasks: list[RepairTask] = []
    reason: str = ""
    tried: int = 0


class Planter:
    def __init__(self, suite: Suite) -> None:
        self._suite, self._repository = suite, suite.repository

    @cached_property
    def _breadth(self) -> Counter[str]:
        """How many functions each test reaches."""
        reach = self._suite.survey.reach
        return Counter(test for name in reach for test in self._suite.reaching(name))

    def _sample(self, tests: Sequence[str]) -> list[str]:
        """Quick tests that reach little else. To catch a bug takes only one or two."""
        known, seconds = self._suite.tests, 0.0
        sample = []
        for test in sorted(tests, key=lambda one: (known[one].seconds > 0.05, self._breadth[one])):
            if seconds + known[test].seconds <= _SAMPLE_SECONDS:
                seconds += known[test].seconds
                sample.append(test)
        return sample[:_SAMPLE_TESTS] or [min(tests, key=lambda one: known[one].seconds)]

    def judge(
        self, edits: Edits, family: str, functions: Sequence[Function], tests: Sequence[str]
    ) -> RepairTask | str:
        """The task, or what the bug does in place of being caught."""
        suite = self._suite
        job = suite.job(tests, 2 * MAX_SHOWN_TESTS, _PATIENCE)
        with suite.runner.session(edits, job.tests) as run:
            report = run(job)
            if problem := report.ending.problem:
                return _BREAKS_IMPORT if problem.startswith(NOT_IMPORTED) else _HANGS
            failures = suite.verdict(report).failures
            failing = [test for test in failures if report.results[test].outcome == "failed"]
            if not failing:
                return _SURVIVES
            if family == "variable" and failures[failing[0]].error == "UnboundLocalError":
                return _IS_OBVIOUS
            # An episode shows this output, and must be the same each time.
            shown = to_show(failing)
            again = suite.verdict(run(suite.job(shown, None, _PATIENCE))).failures
        if any(again.get(test) != failures[test] for test in shown):
            return _VARIES
        passing = [test for test in report.results if test not in failures][:MAX_SHOWN_TESTS]
        output = {test: failures[test] for test in shown}
        return make_task(self._repository, edits, family, functions, failing, output, passing)

    def _outcomes(
        self, function: Function, tests: Sequence[str], tries: int
    ) -> Iterator[RepairTask | str]:
        source = self._repository.sources[function.file]
        for bug in islice(candidates(function.snippet, Random(function.name)), tries):
            edits = {function.file: source.with_code(function, bug.code)}
            yield self.judge(edits, bug.family, [function], tests)

    def plant(self, name: str, most: int = MAX_TASKS_PER_FUNCTION) -> Planted:
        suite, function = self._suite, self._repository.functions[name]
        tests, tries = suite.reaching(name), max(_LEAST_TRIES, int(_TRIES_PER_TASK * most))
        is_on_import = name in suite.survey.on_import
        if is_on_import:
            tests, most, tries = (
                tests or list(suite.tests),
                min(most, _TASKS_ON_IMPORT),
                _TRIES_ON_IMPORT,
            )
        sample = self._sample(tests)
        if not suite.verdict(suite.runner.run(replace(suite.job(sample), seed=1), {})).passed:
            return Planted(function=name, reason="its tests fail when they run by themselves")
        tasks: dict[str, RepairTask] = {}
        misses = Counter[str]()
        for chosen, count in [(sample, tries), (tests, _WIDER_TRIES)]:
            for outcome in self._outcomes(function, chosen, count):
                if isinstance(outcome, str):
                    misses[outcome] += 1
                else:
                    tasks[outcome.id] = outcome
                if len(tasks) == most or (tasks and misses[_HANGS] >= _MAX_HANGS):
                    break
            if tasks or len(sample) == len(tests) or not misses[_SURVIVES]:
                break
        told = ", and ".join(f"{count} {what}" for what, count in misses.most_common())
        reason = (
            f"of the bugs tried, {told}"
            if misses
            else "none of the families of bugs has a place in it"
        )
        return Planted(
            function=name,
            tasks=list(tasks.values()),
            reason="" if tasks else reason,
            tried=len(tasks) + misses.total(),
        )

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
