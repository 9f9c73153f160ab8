"""Turns a checkout into a pack. A run that was killed goes on from its last finished function."""

import logging
import math
import shutil
import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

from more_itertools import map_reduce

from sparring import jobs
from sparring.errors import UsageError
from sparring.files import PARTIAL, locked, write_whole, writing
from sparring.locations import PACK_FILE
from sparring.server.functions.task import digest
from sparring.server.repos.formats import swe_smith
from sparring.server.repos.mining import checkout
from sparring.server.repos.mining.planting import MAX_TASKS_PER_FUNCTION, Planted, Planter
from sparring.server.repos.mining.survey import survey
from sparring.server.repos.pack import (
    OWN_ENVIRONMENT,
    REPOSITORY,
    REQUIREMENTS,
    TASKS,
    Counts,
    Manifest,
    Skipped,
    write_tasks,
)
from sparring.server.repos.repository import copy_files, digest_of
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.runner import CORES, Pool
from sparring.server.repos.suite import Suite

JOURNAL = "mining.jsonl"
# Inside a pack, the folder where its replacement is mined.
STAGING = ".replacement"

_TWO_FILE_SHARE = 0.05
_PROGRESS_SECONDS, _FILES_NAMED = 5, 10
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MiningOptions:
    """The flags of `sparring mine`. With `rows`, a file of SWE-smith's, no bug is planted."""

    python: str | None = None
    limit: int | None = None
    split: str = "function"
    test_seconds: float = 5.0
    rows: Path | None = None
    include: Sequence[str] = ()


def _clear(folder: Path) -> None:
    """Removes what mining writes. The manifest goes last, since it marks the folder as ours."""
    shutil.rmtree(folder / REPOSITORY, ignore_errors=True)
    for name in (TASKS, JOURNAL, REQUIREMENTS, PACK_FILE):
        (folder / name).unlink(missing_ok=True)


def _stored(folder: Path) -> Manifest | None:
    """The folder's manifest, if it has a readable one."""
    with suppress(UsageError):
        return Manifest.read(folder)
    return None


def _replace(folder: Path) -> None:
    """Moves a finished replacement into place. After a kill, another call completes the move."""
    staging = folder / STAGING
    if (manifest := _stored(staging)) and manifest.counts and manifest.counts.tasks:
        if (staging / TASKS).exists():
            if (staging / REPOSITORY).exists():
                if not (staging / REQUIREMENTS).exists():
                    (folder / REQUIREMENTS).unlink(missing_ok=True)
                shutil.rmtree(folder / REPOSITORY, ignore_errors=True)
            for name in (REPOSITORY, REQUIREMENTS, TASKS):
                if (staging / name).exists():
                    (staging / name).replace(folder / name)
        (staging / PACK_FILE).replace(folder / PACK_FILE)
        shutil.rmtree(staging)


def _begin(folder: Path, wanted: Manifest, force: bool) -> tuple[Path, Manifest]:
    """The folder to mine in, and the manifest of the run to go on with."""
    _replace(folder)
    for leftover in (PACK_FILE + PARTIAL, TASKS + PARTIAL, f"{PACK_FILE}.part", f"{TASKS}.part"):
        (folder / leftover).unlink(missing_ok=True)
    if not (folder / PACK_FILE).exists():
        if any(path.name != OWN_ENVIRONMENT for path in folder.iterdir()):
            raise UsageError(f"{folder} is not empty, and is not a pack: choose another folder")
    elif not force:
        if (stored := Manifest.read(folder)).survey:
            jobs.require_same(stored.identity(), wanted.identity(), folder)
            return folder, stored
    elif (folder / TASKS).exists():
        folder = folder / STAGING
        folder.mkdir(exist_ok=True)
        if (begun := _stored(folder)) and begun.identity() == wanted.identity():
            return folder, begun
    _clear(folder)
    return folder, wanted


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


def _log_selection(selection: checkout.Selection) -> None:
    if selection.built:
        built = ", ".join(map(str, selection.built))
        _log.info("Also taking what the package's build made: %s", built)
    for reason, files in map_reduce(selection.left_out, selection.left_out.get).items():
        names = ", ".join(map(str, files[:_FILES_NAMED]))
        if len(files) > _FILES_NAMED:
            names += f" and {len(files) - _FILES_NAMED:,} more"
        _log.info("Left out, since %s: %s", reason, names)


def _mine_into(
    folder: Path,
    manifest: Manifest,
    source: Path,
    interpreter: Interpreter,
    rows: dict[str, swe_smith.Row],
) -> Counts:
    """Runs the phases that the manifest does not yet have."""
    if manifest.survey is None:
        manifest.write(folder)
        try:
            copy_files(source, list(map(Path, manifest.files)), folder / REPOSITORY)
            repository = manifest.repository(folder)
            manifest.survey = survey(repository, interpreter, manifest.test_seconds or 0)
        except (UsageError, OSError):
            _clear(folder)
            raise
        manifest.write(folder)
    if manifest.counts is None:
        with closing(Pool()) as pool:
            suite = Suite(manifest.repository(folder), manifest.survey, interpreter, pool)
            manifest.counts = (
                _fill_with_rows(folder, suite, rows)
                if rows
                else _fill(folder, suite, manifest.limit)
            )
        if manifest.python:
            needed = interpreter.requirements(suite.repository.top_level_names)
            write_whole(folder / REQUIREMENTS, "".join(f"{line}\n" for line in needed))
        manifest.write(folder)
    (folder / JOURNAL).unlink(missing_ok=True)
    return manifest.counts


def mine(source: Path, folder: Path, options: MiningOptions, force: bool = False) -> None:
    """Makes a pack in `folder`, or goes on with the one that the same job began there.

    With `force`, a finished pack is replaced once the new one is whole. Raises SparringError.
    """
    rows = swe_smith.read_rows(options.rows) if options.rows else {}
    rows = dict(list(rows.items())[: options.limit])
    source, folder = source.expanduser().resolve(), folder.expanduser().resolve()
    if source.is_relative_to(folder):
        raise UsageError(f"the pack needs a folder of its own, and {folder} holds the repository")
    selection = checkout.select(source, options.include)
    interpreter = Interpreter.find(options.python)
    _log_selection(selection)
    wanted = Manifest.model_validate(
        {
            "name": folder.name,
            "digest": digest_of(source, selection.files),
            "files": [file.as_posix() for file in selection.files],
            "python": options.python and interpreter.executable,
            "environment": interpreter.version,
            "split": options.split,
            "limit": options.limit,
            "test_seconds": options.test_seconds,
            "imported": digest([row.patch for row in rows.values()]) if rows else None,
        }
    )
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder, if_busy=f"another `sparring mine` is writing {folder}"):
            place, manifest = _begin(folder, wanted, force)
            try:
                counts = _mine_into(place, manifest, source, interpreter, rows)
                if place != folder and not counts.tasks:
                    why = "; ".join(f"{one.name}: {one.reason}" for one in counts.skipped[:3])
                    raise UsageError(f"mining gave no task, so {folder} stays as it was. {why}")
            except UsageError:
                shutil.rmtree(folder / STAGING, ignore_errors=True)
                raise
            _replace(folder)
