"""What a pack stores: the names of its files, its manifest and its tasks."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from sparring import jobs
from sparring.errors import UsageError, describe_invalid
from sparring.files import json_rows, write_whole
from sparring.locations import PACK_FILE
from sparring.server.functions.task import digest
from sparring.server.repos.history.tasks import HistoryTask
from sparring.server.repos.repository import Repository
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.suite import Survey
from sparring.server.repos.tasks import RepairTask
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
