"""Grades a patch of a history task, in a fresh copy with the commit's own tests laid over it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from sparring.server.repos import nearby_inputs
from sparring.server.repos.grading import run_tests
from sparring.server.repos.history.running import FreshRunner, TemporaryRepository
from sparring.server.repos.history.tasks import HistoryTask, fix_between
from sparring.server.repos.nearby_inputs import Version
from sparring.server.repos.repository import Edits
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.runner import Pool, difference
from sparring.server.repos.scope import installed_names, python_text
from sparring.server.repos.screening import objection
from sparring.server.repos.suite import Suite, Survey, Test, Verdict
from sparring.server.repos.trees import Changes, Files, with_changes
from sparring.server.sandbox import SandboxFault

SPECIAL_CASE = "passes the tests, but on inputs near theirs it behaves as it did before"

_MOST_TESTS_AT_ONCE = 500
_LEAST_UNCHANGED, _UNCHANGED_PER_FIXED = 2, 3


def file_of(test: str) -> str:
    return test.partition("::")[0]


def unfixed_tree(before: Files, after: Files, fix: Changes) -> Files:
    """The commit's tests and settings, over its parent's source."""
    old = {name: before[name] for name in fix if name in before}
    return {name: file for name, file in after.items() if name not in fix} | old


def split_changes(changes: Changes) -> tuple[Edits, Changes]:
    """The Python files that are written, as text, and the other changes. Raises SyntaxError."""
    edits = {n: python_text(data) for n, data in changes.items() if data and n.endswith(".py")}
    return edits, {name: data for name, data in changes.items() if name not in edits}


@dataclass(eq=False)
class HistoryGrader:
    """`tests` are all that must pass, in the suite's order. Safe to share between threads."""

    task: HistoryTask
    before: Files
    after: Files
    tests: Sequence[str]
    interpreter: Interpreter
    pool: Pool

    def __post_init__(self) -> None:
        self.fix = fix_between(self.before, self.after, self.task.scope)
        self.unfixed = unfixed_tree(self.before, self.after, self.fix)
        self._known_to_pass: set[tuple[str, ...]] = set()

    def _suite_on(self, files: Files, trusted: Collection[Edits] = ()) -> Suite:
        task, test_files = self.task, sorted(set(map(file_of, self.tests)))
        survey = Survey(
            tests=[Test(id=t, seconds=task.test_seconds, reads=[], after=[]) for t in self.tests],
            test_files=test_files,
            dropped={},
            reach={},
            on_import=[],
            patched=task.patched,
            collection_seconds=task.collection_seconds,
        )
        repository = TemporaryRepository(files, test_files)
        suite = Suite(repository, survey, self.interpreter, self.pool, FreshRunner)
        assert isinstance(suite.runner, FreshRunner)
        suite.runner.trusted = trusted
        return suite

    @cached_property
    def _unfixed_suite(self) -> Suite:
        return self._suite_on(self.unfixed, [{}, split_changes(self.fix)[0]])

    def counted(self, changes: Changes) -> Changes:
        return self.task.scope.counted(changes, installed_names(self.interpreter.path))

    def version(self, changes: Changes) -> Version:
        """Raises SyntaxError, or OSError for files that cannot stand together."""
        edits, others = split_changes(changes)
        if not others:
            return Version(self._unfixed_suite, edits)
        files = with_changes(self.unfixed, others)
        return Version(self._suite_on(files), edits)

    @cached_property
    def fixed(self) -> Version:
        return self.version(self.fix)

    @cached_property
    def starting_suite(self) -> Suite:
        """On the parent's own tree, which has nothing that is hidden."""
        return self._suite_on(self.before, [{}])

    def run_own_tests(self, changes: Changes) -> tuple[Version, Verdict]:
        """The parent's versions of the tests that must pass."""
        edits, others = split_changes(self.counted(changes))
        suite = self._suite_on(with_changes(self.before, others)) if others else self.starting_suite
        failing = set(self.task.failing)
        tests = [t for t in self.tests if t not in failing and file_of(t) in self.before]
        report = suite.run(edits, tests)
        report.results = {t: r for t, r in report.results.items() if r.outcome != "missing"}
        return Version(suite, edits), suite.verdict(report)

    def objection(self, edits: Edits) -> str | None:
        """A patch may use whatever the real fix does. Raises SyntaxError."""
        repository = self._unfixed_suite.repository
        return objection(repository, self.fixed.edits, edits, guards_doctests=False)

    def _run(self, version: Version, tests: Iterable[str]) -> Verdict:
        wanted = tuple(tests)
        verdict = run_tests(version.suite, version.edits, wanted)[0]
        if not (verdict.passed or wanted in self._known_to_pass):
            if not run_tests(self.fixed.suite, self.fixed.edits, wanted)[0].passed:
                raise SandboxFault(f"the real fix of {self.task.id} fails its tests here")
            self._known_to_pass.add(wanted)
        return verdict

    def _is_a_special_case(self, version: Version) -> bool:
        """Whether a function is right on a test's own input, and on few of the inputs near it.

        A right fix need not agree with the real one there, so only the bug's own answers count.
        """
        names = []
        for _, new in difference(version.suite.repository, version.edits).functions:
            right = self.fixed.function(new.name)
            if right and right.snippet != new.snippet:
                names.append(new.name)
        failing, bug = self.task.failing, Version(self._unfixed_suite, {})
        calls = nearby_inputs.exposing_calls(self.fixed, bug, names, failing) if names else []
        if not calls:
            return False
        unchanged = fixed = 0
        report = nearby_inputs.repeat(version, calls, failing)
        for call, answers in nearby_inputs.answered(calls, report):
            if answers[0] == call.right[0] != call.buggy[0]:
                unchanged += sum(answers[at] == call.buggy[at] for at in call.exposing)
                fixed += sum(answers[at] == call.right[at] for at in call.exposing)
        return unchanged >= _LEAST_UNCHANGED and unchanged > _UNCHANGED_PER_FIXED * fixed

    def grade(self, changes: Changes) -> Verdict:
        """It stops at the first failure. Raises SandboxFault for a fault that is not the patch's.

        Most patches fail, so of a large suite, the tests that need the fix come first, alone.
        """
        try:
            version = self.version(self.counted(changes))
            if problem := self.objection(version.edits):
                return Verdict({}, problem)
            is_large = len(self.tests) > _MOST_TESTS_AT_ONCE
            for tests in [self.task.failing, self.tests] if is_large else [self.tests]:
                if not (verdict := self._run(version, tests)).passed:
                    return verdict
        except SyntaxError as error:
            return Verdict({}, f"has a syntax error in line {error.lineno}: {error.msg}")
        except (FileExistsError, NotADirectoryError, IsADirectoryError):
            return Verdict({}, "has a file and a folder of the same name")
        return Verdict({}, SPECIAL_CASE if self._is_a_special_case(version) else None)
