"""Turns a checkout into a pack. A run that was killed goes on from its last finished function."""

import fcntl
import logging
import math
import os
import shutil
import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from random import Random

from sparring.errors import UsageError
from sparring.locations import PACK_FILE
from sparring.server.functions.task import digest
from sparring.server.repos.formats import swe_smith
from sparring.server.repos.mining.planting import MAX_TASKS_PER_FUNCTION, Planted, Planter
from sparring.server.repos.mining.survey import survey
from sparring.server.repos.pack import (
    REPOSITORY,
    REQUIREMENTS,
    TASKS,
    Counts,
    Manifest,
    Skipped,
    write_tasks,
)
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.runner import CORES, Pool
from sparring.server.repos.suite import Suite

JOURNAL = "mining.jsonl"

_TWO_FILE_SHARE = 0.05
_PROGRESS_SECONDS = 5
_log = logging.getLogger(__name__)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another `sparring mine` is writing {folder}") from None
        yield
    finally:
        os.close(descriptor)


def _clear(folder: Path) -> None:
    """Only what mining writes. The manifest goes last, since it marks the folder as ours."""
    shutil.rmtree(folder / REPOSITORY, ignore_errors=True)
    for name in (TASKS, JOURNAL, REQUIREMENTS, PACK_FILE):
        (folder / name).unlink(missing_ok=True)


def _begun(folder: Path, wanted: Manifest, force: bool) -> Manifest:
    """The manifest of the run to go on with."""
    if not (folder / PACK_FILE).exists():
        if any(path.name != ".venv" for path in folder.iterdir()):
            raise UsageError(f"{folder} is not empty, and is not a pack: choose another folder")
    elif not force:
        stored = Manifest.read(folder)
        differences = {
            "digest": "other files",
            "python": "another Python",
            "limit": "another limit",
            "imported": "other imported rows",
        }
        for field, what in differences.items():
            if stored.survey and getattr(stored, field) != getattr(wanted, field):
                raise UsageError(f"{folder} was mined with {what}: pass --force to replace it")
        if stored.survey:
            return stored.model_copy(update={"split": wanted.split})
    _clear(folder)
    return wanted


def _journal(path: Path) -> dict[str, Planted]:
    """A line that a kill cut short is passed over."""
    done = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            planted = Planted.model_validate_json(line)
            done[planted.function] = planted
    return done


def _planting(planter: Planter, names: list[str], wanted: float) -> Generator[Planted, None, None]:
    """Each function is asked for its share of the tasks that are still wanted."""
    waiting, running = deque(names), deque[Future[Planted]]()
    # Under a limit, work that is queued far ahead would overshoot it.
    ahead = CORES if wanted < math.inf else 16 * CORES
    threads = ThreadPoolExecutor(CORES + 1)
    try:
        while running or (waiting and wanted > 0):
            while waiting and wanted > 0 and len(running) < ahead:
                share = min(wanted / (len(waiting) + len(running)), MAX_TASKS_PER_FUNCTION)
                running.append(threads.submit(planter.plant, waiting.popleft(), math.ceil(share)))
            planted = running.popleft().result()
            wanted -= len(planted.tasks)
            yield planted
    finally:
        threads.shutdown(cancel_futures=True)


def _plant_all(planter: Planter, names: list[str], limit: int | None, path: Path) -> list[Planted]:
    done, told = _journal(path), time.monotonic()
    if done:
        _log.info("Going on after %d functions", len(done))
    tasks = sum(len(planted.tasks) for planted in done.values())
    left = [name for name in names if name not in done]
    planting = _planting(planter, left, (limit or math.inf) - tasks)
    with closing(planting), path.open("a", encoding="utf-8") as journal:
        for planted in planting:
            print(f"\n{planted.model_dump_json()}", file=journal, flush=True)
            done[planted.function], tasks = planted, tasks + len(planted.tasks)
            if time.monotonic() - told > _PROGRESS_SECONDS:
                told = time.monotonic()
                _log.info("%d of %d functions, %d tasks", len(done), len(names), tasks)
    return [done[name] for name in sorted(done)]


def _skipped(suite: Suite, planted: list[Planted]) -> list[Skipped]:
    reasons = {one.function: one.reason for one in planted}
    untried = {True: "--limit was reached first", False: "no test reaches it"}
    found = {
        name: reasons.get(name, untried[name in suite.survey.reach])
        for name in suite.repository.functions
    }
    found |= suite.repository.unreadable
    return [Skipped(name=name, reason=reason) for name, reason in found.items() if reason]


def _fill(folder: Path, suite: Suite, limit: int | None) -> Counts:
    planter, reached = Planter(suite), sorted(suite.survey.reach)
    if not reached:
        raise UsageError(
            "the tests call no function of the repository: its code must be at its top, or in "
            "src or lib"
        )
    _log.info("Planting bugs in %d functions", len(reached))
    names = Random(0).sample(reached, len(reached))
    planted = _plant_all(planter, names, limit, folder / JOURNAL)
    tasks = [task for one in planted for task in one.tasks]
    pairs = list(planter.pairs(tasks, int(_TWO_FILE_SHARE * len(tasks))))
    with ThreadPoolExecutor(CORES) as threads:
        tasks += filter(None, threads.map(planter.combine, pairs))
    write_tasks(folder, tasks)
    return Counts(
        tasks=len(tasks),
        functions=sum(bool(one.tasks) for one in planted),
        reached=len(reached),
        tried=sum(one.tried for one in planted) + len(pairs),
        skipped=_skipped(suite, planted),
    )


def _fill_with_rows(folder: Path, suite: Suite, rows: dict[str, swe_smith.Row]) -> Counts:
    _log.info("Checking %d rows", len(rows))
    tasks, skipped = swe_smith.import_rows(rows, suite)
    write_tasks(folder, tasks)
    return Counts(
        tasks=len(tasks),
        functions=len({name for task in tasks for name in task.functions}),
        reached=len(suite.survey.reach),
        tried=len(rows),
        skipped=skipped,
    )


def mine(
    repository: Path,
    folder: Path,
    python: str | None = None,
    limit: int | None = None,
    split: str = "function",
    test_seconds: float = 5.0,
    force: bool = False,
    bugs: Path | None = None,
) -> Manifest:
    """With `bugs`, a file of SWE-smith's rows, those are the tasks and none is planted.

    A finished pack of the same files is left as it is. Raises UsageError, with the cause.
    """
    rows = dict(list(swe_smith.read_rows(bugs).items())[:limit]) if bugs else {}
    repository, folder = repository.expanduser().resolve(), folder.expanduser().resolve()
    if repository.is_relative_to(folder):
        raise UsageError(f"the pack needs a folder of its own, and {folder} holds the repository")
    files, interpreter = repository.files_to_copy(repository), Interpreter.find(python)
    wanted = Manifest.model_validate(
        {
            "name": folder.name,
            "digest": repository.digest_of(repository, files),
            "python": python and interpreter.executable,
            "environment": interpreter.version,
            "split": split,
            "limit": limit,
            "imported": digest([row.patch for row in rows.values()]) if rows else None,
        }
    )
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder), closing(Pool()) as pool:
        manifest = _begun(folder, wanted, force)
        manifest.write(folder)
        if manifest.survey is None:
            repository.copy_files(repository, files, folder / REPOSITORY)
            try:
                manifest.survey = survey(folder / REPOSITORY, interpreter, test_seconds)
            except UsageError:
                _clear(folder)
                raise
            manifest.write(folder)
        if manifest.counts is None:
            suite = Suite(folder / REPOSITORY, manifest.survey, interpreter, pool)
            manifest.counts = (
                _fill_with_rows(folder, suite, rows) if rows else _fill(folder, suite, limit)
            )
            if python:
                needed = interpreter.requirements(suite.repository.top_level_names)
                (folder / REQUIREMENTS).write_text("".join(f"{line}\n" for line in needed))
            manifest.write(folder)
        (folder / JOURNAL).unlink(missing_ok=True)
    return manifest
