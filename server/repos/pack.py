"""A pack: the folder that `sparring mine` writes, and that a server reads."""

import json
import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from sparring.errors import UsageError, describe_invalid
from sparring.locations import PACK_FILE, without_split
from sparring.server.functions.task import digest
from sparring.server.repos.repository import digest_of
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.suite import Suite, Survey
from sparring.server.repos.tasks import RepairTask
from sparring.server.sandbox import SandboxFault
from sparring.server.splits import split_for

FORMAT_VERSION = 1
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
    """

    format_version: int = FORMAT_VERSION
    name: str
    digest: str
    python: str | None
    environment: str
    split: Literal["function", "repository", "train", "validation", "test"] = "function"
    limit: int | None = None
    imported: str | None = None
    survey: Survey | None = None
    counts: Counts | None = None

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / PACK_FILE
        try:
            fields = json.loads(path.read_text(encoding="utf-8-sig"))
            if (version := fields["format_version"]) != FORMAT_VERSION:
                raise UsageError(f"{path} has format {version}: upgrade Sparring to read it")
            return cls.model_validate(fields)
        except ValidationError as error:
            raise UsageError(f"{path} is damaged: {describe_invalid(error, 'field')}") from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{path} cannot be read: {error}") from None

    def write(self, folder: Path) -> None:
        write_whole(folder / PACK_FILE, self.model_dump_json())


def write_whole(path: Path, text: str) -> None:
    """A kill leaves the old file or the new one."""
    draft = path.with_name(f"{path.name}.part")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def write_tasks(folder: Path, tasks: list[RepairTask]) -> None:
    write_whole(folder / TASKS, "".join(f"{task.model_dump_json()}\n" for task in tasks))


def read_tasks(folder: Path) -> list[RepairTask]:
    tasks = []
    try:
        with (folder / TASKS).open(encoding="utf-8-sig") as lines:
            for line in filter(str.strip, lines):
                tasks.append(RepairTask.model_validate_json(line))
    except (OSError, ValueError) as error:
        why = describe_invalid(error, "field") if isinstance(error, ValidationError) else error
        raise UsageError(f"{folder / TASKS}, task {len(tasks) + 1}: {why}") from None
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
        self.suite = Suite(self.folder / REPOSITORY, survey, interpreter, pool)
        self.repository = self.suite.repository
        if digest_of(self.repository.folder, self.repository.files) != self.manifest.digest:
            raise UsageError(f"{self.repository.folder} has changed since it was mined: mine again")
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
