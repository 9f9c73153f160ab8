"""A pack: the folder that `sparring mine` writes, and that a server reads."""

import json
import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from sparring import jobs
from sparring.errors import UsageError, describe_invalid
from sparring.files import json_rows, write_whole
from sparring.locations import PACK_FILE, without_split
from sparring.server.functions.task import digest
from sparring.server.repos.repository import Repository
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.suite import Suite, Survey
from sparring.server.repos.tasks import RepairTask
from sparring.server.sandbox import SandboxFault
from sparring.server.splits import split_for

FORMAT_VERSION = 2
REPOSITORY, TASKS, REQUIREMENTS, OWN_ENVIRONMENT = (
    "repo",
    "tasks.jsonl",
    "requirements.txt",
    ".venv",
)


class Skipped(BaseModel):
    name: str
    reason: str


class Counts(BaseModel):
    """`functions` gave a task, out of those that tests `reached`. `tried` counts all bugs."""

    tasks: int
    functions: int
    reached: int
    tried: int
    skipped: list[Skipped]


class Manifest(BaseModel):
    """`survey` and `counts` are filled in as mining goes. `python` is None for Sparring's own.

    `digest` is that of the repository's files, and `imported` that of the rows it was given.
    Version 1 has no `files` and no `test_seconds`.
    """

    format_version: int = FORMAT_VERSION
    name: str
    digest: str
    python: str | None
    environment: str
    split: Literal["function", "repository", "train", "validation", "test"] = "function"
    limit: int | None = None
    imported: str | None = None
    test_seconds: float | None = None
    files: list[str] = []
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
            files=self.digest,
            python=self.python,
            environment=self.environment,
            split=self.split,
            limit=self.limit,
            imported_rows=self.imported,
        )
        if self.format_version == 1:
            return facts
        return facts | jobs.identity(test_seconds=self.test_seconds)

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


def write_tasks(folder: Path, tasks: list[RepairTask]) -> None:
    write_whole(folder / TASKS, "".join(f"{task.model_dump_json()}\n" for task in tasks))


def read_tasks(folder: Path) -> list[RepairTask]:
    tasks = []
    for line, row in json_rows(folder / TASKS):
        try:
            tasks.append(RepairTask.model_validate(row))
        except ValidationError as error:
            why = describe_invalid(error, "field")
            raise UsageError(f"{folder / TASKS}, line {line}: {why}") from None
    return tasks


def finished_manifest(folder: Path) -> tuple[Manifest, Survey, Counts]:
    manifest = Manifest.read(folder)
    if manifest.survey is None or manifest.counts is None:
        raise UsageError(f"{folder} is not finished: run the same `sparring mine` again")
    return manifest, manifest.survey, manifest.counts


def splits_of(manifest: Manifest, tasks: list[RepairTask], given: str | None = None) -> list[str]:
    """`given` is what followed the `#` of the source, and overrides the pack's own choice."""
    split = {None: manifest.split, "auto": "function"}.get(given, given)
    whole = split_for(digest(manifest.name)) if split == "repository" else str(split)
    return [task.split if split == "function" else whole for task in tasks]


def _python_for(folder: Path, manifest: Manifest) -> str | None:
    """The pack's own environment, or else the one that it was mined in, or else Sparring's."""
    choices = [str(folder / OWN_ENVIRONMENT), manifest.python]
    return next((path for path in choices if path and os.path.exists(path)), None)


class Pack:
    """Raises UsageError if it is damaged, or has no Python to run on."""

    def __init__(self, source: str, pool: Pool) -> None:
        location, split = without_split(source)
        self.folder = Path(location).expanduser().absolute()
        self.manifest, survey, _ = finished_manifest(self.folder)
        self.name = self.manifest.name
        interpreter = Interpreter.find(_python_for(self.folder, self.manifest))
        self.repository = self.manifest.repository(self.folder)
        self.suite = Suite(self.repository, survey, interpreter, pool)
        tasks = read_tasks(self.folder)
        self.tasks = {
            task.id: task.model_copy(update={"split": own})
            for task, own in zip(tasks, splits_of(self.manifest, tasks, split), strict=True)
        }

    def check(self) -> None:
        """Runs all of its tests, and raises UsageError unless they pass here."""
        try:
            report = self.suite.run({}, self.suite.tests, 1)
            # Another version of pytest, or of a plug-in, patches other things.
            self.suite.patched.update(report.ending.replaced)
            verdict = self.suite.verdict(report)
            failed = [f"{test} fails: {one.message:.300}" for test, one in verdict.failures.items()]
            problem = failed[0] if failed else verdict.problem and f"its code {verdict.problem}"
        except SandboxFault as fault:
            problem = str(fault)
        if problem:
            interpreter = self.suite.runner.interpreter
            raise UsageError(
                f"the pack {self.folder} no longer passes its tests under {interpreter.executable} "
                f"({interpreter.version}; it was mined with {self.manifest.environment}): "
                f"{problem}\nMine it again, or make its environment in {self.folder}/.venv"
            )
