"""Tries a function's bugs one after another, to learn which of them its tests catch, and how."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from more_itertools import flatten

from sparring.server.repos.inside.probes import block_before
from sparring.server.repos.mining.bugs import Candidate
from sparring.server.repos.repository import Edits
from sparring.server.repos.running.rehearsal import Rehearsal
from sparring.server.repos.running.reports import Failure, Job, Report
from sparring.server.repos.running.runner import NOT_IMPORTED
from sparring.server.repos.sources import Function, changed_lines, lines_of
from sparring.server.repos.suite import Suite
from sparring.server.repos.tasks import RepairTask, is_in_traceback

# What a bug does in place of being caught.
HANGS, BREAKS_IMPORT = "hang or crash", "stop the repository from importing"
IS_OBVIOUS = "fail at once, on a wrong name or type"
SURVIVES, VARIES = "pass every test", "fail in another way on each run"

# Most bugs are caught by a few quick tests. The rest are then tried on many.
_SAMPLE_TESTS, _SAMPLE_SECONDS, _WIDER_TESTS, _WIDER_SECONDS = 12, 0.1, 150, 0.5
_CASES_FIRST, _SLOW_SECONDS = 3, 0.05
# Of grading's time limits. A bug that is kept is then far from them.
_PATIENCE = 0.25
_WRONG_RESULTS = ("AssertionError", "Failed", "DocTestFailure")
_OBVIOUS_ERRORS = ("UnboundLocalError", "NameError", "TypeError", "AttributeError")


def quick_job(suite: Suite, tests: Iterable[str], most_failures: int | None = None) -> Job:
    """In the order given, with little patience and no teardown of the session."""
    order = list(flatten([*suite.tests[test].after, test] for test in tests))
    limits = suite.job(order, patience=_PATIENCE).tests
    return Job(
        {test: limits[test] for test in order if test in limits}, most_failures, ends_session=False
    )


def failures_in(suite: Suite, report: Report) -> dict[str, Failure] | str:
    """Or what the bug does in place of being caught."""
    if problem := report.ending.problem:
        return BREAKS_IMPORT if problem.startswith(NOT_IMPORTED) else HANGS
    failures = suite.verdict(report).failures
    return {t: f for t, f in failures.items() if report.results[t].outcome == "failed"} or SURVIVES


def is_obvious(function: Function, failure: Failure) -> bool:
    """Any run of the code would have shown it, so nobody would have committed it."""
    last = failure.model_copy(update={"frames": failure.frames[-1:]})
    return failure.error in _OBVIOUS_ERRORS and is_in_traceback(function, last)


def is_a_wrong_result(function: Function, failure: Failure) -> bool:
    return failure.error in _WRONG_RESULTS and not is_in_traceback(function, failure)


@dataclass(eq=False)
class Trial:
    """`untried` are the tests that run the bug's lines, the likeliest to catch it first.

    `miss` is what the bug does in place of being caught, as far as is known. `task` is there
    if a new pytest has judged it.
    """

    family: str
    edits: Edits
    untried: list[str]
    runs_on_import: bool
    miss: str | None = SURVIVES
    failures: dict[str, Failure] = field(default_factory=dict)
    passed: list[str] = field(default_factory=list)
    task: RepairTask | None = None


class Trials:
    """The bugs of one function share a process. `breadth` counts the functions of each test."""

    def __init__(self, suite: Suite, function: Function, breadth: Mapping[str, int]) -> None:
        self._suite, self._function = suite, function
        self._rehearsal = Rehearsal(suite.runner, function)
        self._tests = suite.reaching(function.name)
        self._masks = {
            line: int(mask, 16) for line, mask in suite.survey.blocks.get(function.name, {}).items()
        }
        self._ranked = self._rank(breadth)
        self._kills = Counter[str]()

    def _rank(self, breadth: Mapping[str, int]) -> list[int]:
        """Quick tests that reach little else come first, and repeats of a path or a test last."""
        paths, cases, ranks = Counter[tuple[int, ...]](), Counter[str](), {}
        for at, test in sorted(enumerate(self._tests), key=lambda pair: breadth[pair[1]]):
            paths[path := tuple(mask >> at & 1 for mask in self._masks.values())] += 1
            cases[name := test.partition("[")[0]] += 1
            is_slow = self._suite.tests[test].seconds > _SLOW_SECONDS
            ranks[at] = is_slow, paths[path] > 1, cases[name] > _CASES_FIRST
        return sorted(ranks, key=ranks.__getitem__)

    def begin(self, bug: Candidate) -> Trial:
        """A test that never comes to the changed line cannot catch the bug, and is not run."""
        function, survey = self._function, self._suite.survey
        snippet, first_line = function.snippet, function.start + 1
        changed = changed_lines(lines_of(snippet.code), lines_of(bug.code))[0]
        found = block_before(snippet.node, snippet.header.count("\n") + changed + 1)
        line = found and found + function.lines_before_snippet
        # Without probes, as in a child process, only the function's first line is recorded.
        mask = (
            self._masks.get(line, 0) | self._masks.get(first_line, 0)
            if line and self._masks
            else -1
        )
        tests = [self._tests[at] for at in self._ranked if mask >> at & 1]
        on_import = survey.import_blocks.get(function.name)
        return Trial(
            bug.family,
            {
                function.file: self._suite.repository.sources[function.file].with_code(
                    function, bug.code
                )
            },
            sorted(tests, key=lambda test: not self._kills[test]),
            runs_on_import=function.name in survey.on_import
            and (not (line and on_import) or not {line, first_line}.isdisjoint(on_import or ())),
        )

    def sample(self, tests: Sequence[str], is_wide: bool = False) -> list[str]:
        most, seconds = (
            (_WIDER_TESTS, _WIDER_SECONDS) if is_wide else (_SAMPLE_TESTS, _SAMPLE_SECONDS)
        )
        known, sample = self._suite.tests, list[str]()
        for test in tests:
            if len(sample) < most and (known[test].seconds <= seconds or self._kills[test]):
                seconds -= known[test].seconds
                sample.append(test)
        return sample or sorted(tests, key=lambda one: known[one].seconds)[:1]

    def likely_to_pass(self, trial: Trial) -> list[str]:
        """Those that have passed, and then quick ones that reach the function but not the bug."""
        met = {*trial.passed, *trial.failures, *trial.untried}
        others = (self._tests[at] for at in self._ranked if self._tests[at] not in met)
        return [*trial.passed, *(t for t in others if self._suite.tests[t].seconds < _SLOW_SECONDS)]

    def _run(self, edits: Edits, tests: Iterable[str], most_failures: int) -> Report:
        if self._function.name in self._suite.survey.shared:  # A cache may hold another's result.
            self.close()
        return self._rehearsal.run(quick_job(self._suite, tests, most_failures), edits)

    def _is_misled(self, failures: Mapping[str, Failure]) -> bool:
        """Whether the original now fails too, for something that an earlier run left behind."""
        return bool(self._run({}, failures, 1).failing)

    def _note(self, trial: Trial, report: Report) -> None:
        trial.untried = [test for test in trial.untried if test not in report.results]
        trial.passed += [test for test, one in report.results.items() if one.outcome == "passed"]

    def run(self, trial: Trial, is_wide: bool = False) -> None:
        """On a sample of its untried tests, up to the first failure."""
        if not (tests := self.sample(trial.untried, is_wide)):
            return
        was_used = self._rehearsal.is_used and self._function.name not in self._suite.survey.shared
        report = self._run(trial.edits, tests, 1)
        if isinstance(found := failures_in(self._suite, report), str):
            trial.miss = found
        elif is_obvious(self._function, *found.values()):
            trial.miss = IS_OBVIOUS
        elif was_used and self._is_misled(found):
            self.close()
            self.run(trial, is_wide)
            return
        else:
            trial.miss, trial.failures = None, found
            self._kills.update(list(found))
        self._note(trial, report)

    def run_afresh(self, trial: Trial) -> None:
        """On many tests, and in a new process, since an earlier run may have filled a cache."""
        trial.untried, trial.passed = [*trial.passed, *trial.untried], []
        self.close()
        self.run(trial, is_wide=True)

    def find_more_failures(self, trial: Trial, count: int) -> None:
        """Only a new process can confirm them."""
        if tests := self.sample(trial.untried):
            report = self._run(trial.edits, tests, count)
            if not isinstance(found := failures_in(self._suite, report), str):
                trial.failures |= found
            self._note(trial, report)

    def close(self) -> None:
        """Gives the worker back. The next try has a new process."""
        self._rehearsal.close()
