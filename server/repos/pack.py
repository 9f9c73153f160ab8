"""A pack: the folder that `sparring mine` writes, and that a server reads."""

import json
import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from sparring import jobs
from sparring.errors import UsageError, describe_invalid
from sparring.files import json_rows, write_whole
from sparring.locations import PACK_FILE, without_split
from sparring.server.functions.task import digest
from sparring.server.repos.grading import Grader
from sparring.server.repos.history.tasks import HistoryTask
from sparring.server.repos.mining.lost_tests import functions_named_by
from sparring.server.repos.repository import Repository
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.suite import Suite, Survey
from sparring.server.repos.tasks import RepairTask
from sparring.server.repos.trees import Files, read_files
from sparring.server.sandbox import SandboxFault, jail
from sparring.server.splits import split_for

FORMAT_VERSION = 3
TREES = "trees.pack"
REPOSITORY, TASKS, REQUIREMENTS, OWN_ENVIRONMENT = (
    "repo",
    "tasks.jsonl",
    "requirements.txt",
    ".venv",
)

Task = TypeVar("Task", RepairTask, HistoryTask)

_REGAINED_TEST_SECONDS = 25
_log = logging.getLogger(__name__)


class NeedsNamespaces(UsageError):
    """On this system, the jail loses tests that every task of a pack needs."""


class Skipped(BaseModel):
    name: str
    reason: str


class Counts(BaseModel):
    """`functions` gave a task, of those that tests `reached`. `tried` counts bugs or commits."""

    tasks: int
    functions: int = 0
    reached: int = 0
    tried: int
    skipped: list[Skipped]


class History(BaseModel):
    """Of a pack whose tasks are commits. `commits` is None where rows name them."""

    head: str
    commits: int | None
    described_by: str | None = None
    had_namespaces: bool = False
    tests: int = 0
    flaky_tests: list[str] = []


class Manifest(BaseModel):
    """`survey` and `counts` are filled in as mining goes. `python` is None for Sparring's own.

    `digest` is that of the pack's files, `checkout_digest` that of the same before a build added
    to them, and `imported` that of the rows it was given. `installed` are the packages added to
    `--install`, or None without that flag. `checkouts` are the folders that hold the originals.
    With `history` there is no `survey`, and the finished pack's `digest` is that of its trees.
    Version 1 has no field from `test_seconds` to `history`, and version 2 lacks the last two.
    """

    format_version: int = FORMAT_VERSION
    name: str
    digest: str
    python: str | None
    environment: str
    split: Literal["function", "date", "repository", "train", "validation", "test"] = "function"
    limit: int | None = None
    imported: str | None = None
    test_seconds: float | None = None
    variables: dict[str, str] = {}
    pytest_args: list[str] = []
    installed: list[str] | None = None
    keeps_weak: bool = False
    checkout_digest: str | None = None
    files: list[str] = []
    checkouts: list[str] = []
    history: History | None = None
    survey: Survey | None = None
    counts: Counts | None = None

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / PACK_FILE
        try:
            fields = json.loads(path.read_text(encoding="utf-8-sig"))
            if (version := fields["format_version"]) not in range(1, FORMAT_VERSION + 1):
                raise UsageError(f"{path} has format {version}: upgrade Sparring to read it")
            return cls.model_validate(fields)
        except ValidationError as error:
            raise UsageError(f"{path} is damaged: {describe_invalid(error, 'field')}") from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{path} cannot be read: {error}") from None

    def write(self, folder: Path) -> None:
        write_whole(folder / PACK_FILE, self.model_dump_json())

    def identity(self) -> jobs.Identity:
        """All that decides what mining gives."""
        facts = jobs.identity(
            files=self.checkout_digest or self.digest,
            python=self.python,
            split=self.split,
            limit=self.limit,
            imported_rows=self.imported,
            install=self.installed,
            # A variable may hold a credential, which a message must not print.
            env={name: jobs.digest(value) for name, value in self.variables.items()},
            pytest_args=self.pytest_args,
            keep_weak=self.keeps_weak,
        )
        if self.installed is None:
            facts["environment"] = self.environment
        if self.test_seconds is not None:
            facts["test_seconds"] = self.test_seconds
        history = self.history or History(head="", commits=None)
        facts |= {
            "history": history.commits,
            "head": history.head,
            "describe": history.described_by,
        }
        return facts

    def interpreter(self, python: str | None) -> Interpreter:
        return Interpreter.find(python, self.variables, self.pytest_args)

    def repository(self, folder: Path) -> Repository:
        """The copy that the pack in `folder` holds. Raises UsageError if that has changed."""
        copy, test_files = folder / REPOSITORY, self.survey.test_files if self.survey else ()
        inside = [
            file for file in self.files if not os.path.isabs(file) and ".." not in file.split("/")
        ]
        if sum((copy / file).is_file() for file in inside) == len(self.files):
            repository = Repository(copy, test_files, self.files)
            if repository.digest == self.digest:
                return repository
        raise UsageError(f"{copy} has changed since it was mined: mine again, with --force")


def write_tasks(folder: Path, tasks: Sequence[RepairTask | HistoryTask]) -> None:
    write_whole(folder / TASKS, "".join(f"{task.model_dump_json()}\n" for task in tasks))


def read_tasks(folder: Path, kind: type[Task]) -> list[Task]:
    tasks = []
    for line, row in json_rows(folder / TASKS):
        try:
            tasks.append(kind.model_validate(row))
        except ValidationError as error:
            why = describe_invalid(error, "field")
            raise UsageError(f"{folder / TASKS}, line {line}: {why}") from None
    return tasks


def finished_manifest(folder: Path) -> tuple[Manifest, Counts]:
    manifest = Manifest.read(folder)
    if manifest.counts is None or not (manifest.survey or manifest.history):
        raise UsageError(f"{folder} is not finished: run the same `sparring mine` again")
    return manifest, manifest.counts


def splits_of(
    manifest: Manifest, tasks: Sequence[RepairTask | HistoryTask], given: str | None = None
) -> list[str]:
    """`given` is what followed the `#` of the source, and overrides the pack's own choice."""
    split = given or manifest.split
    whole = split_for(digest(manifest.name)) if split == "repository" else split
    return [task.split if split in ("function", "date", "auto") else whole for task in tasks]


def _python_for(folder: Path, manifest: Manifest) -> str | None:
    """The pack's own environment, or else the one that it was mined in, or else Sparring's."""
    choices = [str(folder / OWN_ENVIRONMENT), manifest.python]
    return next((path for path in choices if path and os.path.exists(path)), None)


class BasePack(Generic[Task]):
    def __init__(self, source: str, kind: type[Task]) -> None:
        location, split = without_split(source)
        self.folder = Path(location).expanduser().absolute()
        self.manifest, _ = finished_manifest(self.folder)
        self.name = self.manifest.name
        self.interpreter = self.manifest.interpreter(_python_for(self.folder, self.manifest))
        tasks = read_tasks(self.folder, kind)
        self.tasks: dict[str, Task] = {
            task.id: task.model_copy(update={"split": own})
            for task, own in zip(tasks, splits_of(self.manifest, tasks, split), strict=True)
        }
        # Tasks that could reward a wrong fix here, or teach a held-out one, each with the reason.
        self.withheld: dict[str, str] = {}

    def withhold(self, reasons: Mapping[str, str]) -> None:
        self.withheld |= reasons
        self.tasks = {key: task for key, task in self.tasks.items() if key not in reasons}
        for reason, count in Counter(reasons.values()).items():
            _log.warning("%d tasks of %s are not served. For each, %s", count, self.name, reason)

    def no_longer_passes(self, problem: str) -> UsageError:
        interpreter = self.interpreter
        return UsageError(
            f"the pack {self.folder} no longer passes its tests under {interpreter.executable} "
            f"({interpreter.version}; it was mined with {self.manifest.environment}): "
            f"{problem}\nMine it again, or make its environment in {self.folder}/.venv"
        )


class Pack(BasePack[RepairTask]):
    """Bugs in one tree. Raises UsageError if it is damaged, or has no Python to run on."""

    def __init__(self, source: str, pool: Pool) -> None:
        super().__init__(source, RepairTask)
        assert self.manifest.survey is not None
        self.repository = self.manifest.repository(self.folder)
        self.suite = Suite(self.repository, self.manifest.survey, self.interpreter, pool)
        self.grader = Grader(self.suite)

    @cached_property
    def files(self) -> Files:
        return read_files(self.repository.folder, self.repository.names)

    def _fit_the_jail(self) -> None:
        """The jail here may be narrower or wider than the one that the pack was mined in."""
        suite, is_narrow = self.suite, jail.is_available() and not jail.has_namespaces()
        if is_narrow and suite.survey.has_every_test:
            if lost := suite.every_failure({}, suite.tests).failures:
                suite.lose(lost)
        elif is_narrow and self.manifest.format_version == 1:
            refused = [t for t, why in suite.survey.dropped.items() if "not permitted" in why]
            suite.unguarded |= functions_named_by(self.repository, refused)
        elif not (is_narrow or suite.survey.has_every_test):
            suite.regain(_REGAINED_TEST_SECONDS)

    def _withhold_unsafe_tasks(self) -> None:
        suite, lost = self.suite, f"it needs a test that cannot run here: {jail.NO_NAMESPACES}"
        unsafe = {}
        for task in self.tasks.values():
            has_its_tests = suite.tests.keys() >= {*task.failing, *task.passing}
            if not self.repository.test_functions.isdisjoint(task.functions):
                unsafe[task.id] = "its bug is in code that only tests use"
            elif suite.unguarded.intersection(task.functions) or not has_its_tests:
                unsafe[task.id] = lost
        if len(unsafe) == len(self.tasks) and lost in unsafe.values():
            raise NeedsNamespaces(f"no task of {self.folder} can be served: {jail.NO_NAMESPACES}")
        self.withhold(unsafe)

    def check(self) -> None:
        """Runs all of its tests, and raises UsageError unless they pass here.

        A task whose verdict would lack a test that the jail loses is then withheld.
        """
        try:
            self._fit_the_jail()
            report = self.suite.run({}, self.suite.tests, 1)
            # Another version of pytest, or of a plug-in, patches other things.
            self.suite.patched.update(report.ending.replaced)
            problem = self.suite.verdict(report).reason
        except SandboxFault as fault:
            problem = str(fault)
        if problem:
            raise self.no_longer_passes(problem)
        self._withhold_unsafe_tasks()
