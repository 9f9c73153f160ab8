"""A task of any origin as a whole job: a statement, a tree to change, and a verdict on the patch.

The shell, `checkout`, `grade`, outside agents and the export to Harbor all start from this.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from sparring.errors import UsageError
from sparring.locations import without_split
from sparring.server.repos.failures import failed_tests, full_output
from sparring.server.repos.history.grading import HistoryGrader, file_of, unfixed_tree
from sparring.server.repos.history.mining import seen_in_training
from sparring.server.repos.history.pack import HistoryPack
from sparring.server.repos.history.tasks import HistoryTask
from sparring.server.repos.manifest import Manifest
from sparring.server.repos.pack import Pack
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.scope import Scope, python_text
from sparring.server.repos.sources import Source
from sparring.server.repos.suite import Verdict
from sparring.server.repos.tasks import RepairTask
from sparring.server.repos.trees import Changes, Files, with_changes

AnyPack = Pack | HistoryPack

RULES = (
    "Hidden tests judge your change, and the tests that pass now must still pass. Only the "
    "package's source counts: changes to tests, settings or the environment are left out. Do not "
    "special-case the tests' inputs, or reach for the test runner or the call stack."
)


class Problem(ABC):
    """`fix` is the real one. `tests` must all pass on `fixed_files`, which has the hidden ones."""

    pack: AnyPack
    task: RepairTask | HistoryTask

    @property
    def name(self) -> str:
        return f"{self.pack.name}/{self.task.id}"

    @property
    def own_modules(self) -> frozenset[str]:
        """The names under which an installed copy of the repository could hold the fix."""
        return self.scope.modules

    @property
    @abstractmethod
    def statement(self) -> str: ...

    @property
    @abstractmethod
    def scope(self) -> Scope: ...

    @property
    @abstractmethod
    def files(self) -> Files:
        """What the solver starts from."""

    @property
    @abstractmethod
    def fixed_files(self) -> Files: ...

    @property
    def unfixed_files(self) -> Files:
        """The hidden tests, over the source that the solver starts from."""
        return unfixed_tree(self.files, self.fixed_files, self.fix)

    def counts(self, name: str) -> bool:
        """Whether a change to this file of the tree counts."""
        return self.scope.holds(name)

    @property
    @abstractmethod
    def fix(self) -> Changes: ...

    @property
    @abstractmethod
    def tests(self) -> Sequence[str]: ...

    @abstractmethod
    def grade(self, changes: Changes) -> Verdict:
        """Up to the first failure. Raises SandboxFault for a fault that is not the patch's."""

    @abstractmethod
    def every_failure(self, changes: Changes, is_thorough: bool = False) -> Verdict:
        """For changes that `grade` has run. If thorough, no test is left out as out of reach."""


class HistoryProblem(Problem):
    pack: HistoryPack
    task: HistoryTask

    def __init__(self, pack: HistoryPack, task: HistoryTask) -> None:
        self.pack, self.task = pack, task

    @property
    def grader(self) -> HistoryGrader:
        return self.pack.grader(self.task)

    @property
    def statement(self) -> str:
        return self.task.statement

    @property
    def scope(self) -> Scope:
        return self.task.scope

    @property
    def files(self) -> Files:
        return self.pack.store.read(self.task.tree)

    @property
    def fixed_files(self) -> Files:
        return self.grader.after

    @property
    def fix(self) -> Changes:
        return self.grader.fix

    @property
    def tests(self) -> Sequence[str]:
        return self.grader.tests

    def grade(self, changes: Changes) -> Verdict:
        return self.grader.grade(changes)

    def every_failure(self, changes: Changes, is_thorough: bool = False) -> Verdict:
        version = self.grader.version(self.grader.counted(changes))
        return version.suite.every_failure(version.edits, self.tests)


def _without_tests(source: Source, tests: Collection[str]) -> str:
    lines = list(source.lines)
    for test in tests:
        file, *path = test.split("::")
        if function := source.functions.get(f"{file}::{'.'.join(path)}"):
            indent = function.snippet.code[: function.snippet.node.col_offset]
            lines[function.start : function.end] = [""] * (function.end - function.start)
            lines[function.start] = f"{indent}pass\n" if indent else ""
    return "".join(lines)


class PlantedProblem(Problem):
    pack: Pack
    task: RepairTask

    def __init__(self, pack: Pack, task: RepairTask) -> None:
        self.pack, self.task = pack, task

    @cached_property
    def _bug(self) -> dict[str, str]:
        return self.task.edits(self.pack.repository)

    @cached_property
    def statement(self) -> str:
        repository, shown = self.pack.repository, self.task.shown
        outputs = {test: full_output(repository, self._bug, one) for test, one in shown.items()}
        opening = (
            "A bug in this repository makes tests fail. Fix the faulty function, so that it is "
            "right on similar inputs too."
        )
        return "\n\n".join([self.task.statement or opening, failed_tests(outputs)])

    @property
    def scope(self) -> Scope:
        return self.pack.grader.scope

    @property
    def own_modules(self) -> frozenset[str]:
        return frozenset(self.pack.repository.top_level_names)

    @cached_property
    def files(self) -> Files:
        """The failing tests that are not shown stay hidden, as they do from the edit tools."""
        repository, edits = self.pack.repository, dict(self._bug)
        failing, shown = (
            {test.partition("[")[0] for test in tests}
            for tests in (self.task.failing, self.task.shown)
        )
        for file in filter(repository.is_test, set(map(file_of, failing - shown))):
            with suppress(SyntaxError):
                source = Source.parse(file, repository.read(file))
                edits[file] = _without_tests(source, failing - shown)
        return with_changes(self.fixed_files, repository.as_changes(edits))

    @property
    def fixed_files(self) -> Files:
        return self.pack.files

    @property
    def fix(self) -> Changes:
        return {name: self.fixed_files[name].data for name in self._bug}

    @property
    def tests(self) -> Sequence[str]:
        return list(self.pack.suite.tests)

    def counts(self, name: str) -> bool:
        return self.pack.repository.is_editable(name)

    def _edits(self, changes: Changes) -> dict[str, str]:
        """A removed file is an empty one. Raises SyntaxError."""
        texts = {n: python_text(data or b"") for n, data in changes.items() if n.endswith(".py")}
        return self.pack.grader.counted(self._bug | texts)

    def grade(self, changes: Changes) -> Verdict:
        try:
            edits = self._edits(changes)
        except SyntaxError as error:
            return Verdict({}, f"cannot be read: {error.msg}")
        if edits == self._bug:  # A second run of the bug might be luckier than the first.
            return Verdict(dict(self.task.shown))
        return self.pack.grader.grade(self.task, edits)

    def every_failure(self, changes: Changes, is_thorough: bool = False) -> Verdict:
        suite, edits = self.pack.suite, self._edits(changes)
        affected = suite.tests if is_thorough else suite.affected(edits, self.task.functions)
        return suite.every_failure(edits, {*self.task.failing, *affected})


def open_pack(source: str, pool: Pool) -> AnyPack:
    """Raises UsageError."""
    folder = Path(without_split(source)[0]).expanduser()
    return HistoryPack(source, pool) if Manifest.read(folder).history else Pack(source, pool)


def problem_of(pack: AnyPack, task_id: str) -> Problem:
    """The id may start with the pack's name, as the catalogue's does. Raises UsageError."""
    known = pack.tasks.keys() | pack.withheld.keys()
    key = task_id if task_id in known else task_id.removeprefix(f"{pack.name}/")
    if reason := pack.withheld.get(key):
        raise UsageError(f"the task {task_id} is not served: {reason}")
    if key not in pack.tasks:
        raise UsageError(f"{pack.folder} has no task {task_id!r:.80}: its tasks.jsonl lists them")
    if isinstance(pack, HistoryPack):
        return HistoryProblem(pack, pack.tasks[key])
    return PlantedProblem(pack, pack.tasks[key])


def _fixed_files(pack: AnyPack, task_id: str) -> Files:
    return problem_of(pack, task_id).fixed_files


def keep_fixes_out_of_training(packs: Sequence[AnyPack]) -> None:
    """Withholds each training task whose tree holds the fix of another pack's held-out task."""
    for pack in packs:
        problems = (problem_of(pack, key) for key in pack.tasks)
        modules = {module for one in problems for module in one.scope.modules} if packs[1:] else ()
        held_out = {
            f"{other.name}/{task.id}": (task, other.store)
            for other in packs
            if isinstance(other, HistoryPack) and other is not pack
            for task in other.tasks.values()
            if task.split != "train" and not task.scope.modules.isdisjoint(modules)
        }
        training = {
            key: partial(_fixed_files, pack, key)
            for key, task in pack.tasks.items()
            if task.split == "train"
        }
        seen = seen_in_training(held_out, training)
        reason = (
            "its tree holds the fix of a held-out task, such as {}. To train on it, give that "
            "task's pack as #train, or leave it out"
        )
        pack.withhold({key: reason.format(seen[0][1]) for key, _ in seen})
