"""Turns a checkout into a pack. A run that was killed goes on from its last finished step."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from more_itertools import map_reduce

from sparring.errors import UsageError
from sparring.files import locked, write_whole, writing
from sparring.server.functions.task import digest
from sparring.server.repos.formats import swe_bench
from sparring.server.repos.formats.rows import Row, read_rows
from sparring.server.repos.history.checking import Checker
from sparring.server.repos.history.commits import Clone
from sparring.server.repos.history.mining import Trees, mine_history, name_and_version
from sparring.server.repos.history.pack import trees_digest
from sparring.server.repos.history.statements import Model
from sparring.server.repos.manifest import (
    OWN_ENVIRONMENT,
    REPOSITORY,
    REQUIREMENTS,
    TREES,
    Counts,
    History,
    Manifest,
    Skipped,
    write_tasks,
)
from sparring.server.repos.mining import checkout
from sparring.server.repos.mining.filling import fill, fill_with_rows
from sparring.server.repos.mining.install import install, own_metadata
from sparring.server.repos.mining.journal import Journal
from sparring.server.repos.mining.pack_folder import JOURNAL, STAGING, begin, clear, move_into_place
from sparring.server.repos.mining.survey import survey
from sparring.server.repos.repository import copy_files, digest_of
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.running.temporary import temporary_folder
from sparring.server.repos.suite import Suite
from sparring.server.repos.trees import read_files
from sparring.server.sandbox import jail

_FILES_NAMED = 10
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MiningOptions:
    """The flags of `sparring mine`. With `history` or `rows`, no bug is planted.

    `describer` is the name of a model that writes the statements, and the model.
    """

    python: str | None = None
    limit: int | None = None
    split: str | None = None
    test_seconds: float = 5.0
    rows: Path | None = None
    include: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    pytest_args: Sequence[str] = ()
    install: bool = False
    packages: Sequence[str] = ()
    keeps_weak: bool = False
    history: int | None = None
    describer: tuple[str, Model] | None = None


def _log_selection(selection: checkout.Selection) -> None:
    if selection.built:
        built = ", ".join(map(str, selection.built))
        _log.info("Also taking what the package's build made: %s", built)
    for reason, files in map_reduce(selection.left_out, selection.left_out.get).items():
        names = ", ".join(map(str, files[:_FILES_NAMED]))
        if len(files) > _FILES_NAMED:
            names += f" and {len(files) - _FILES_NAMED:,} more"
        _log.info("Left out, since %s: %s", reason, names)


def _copy_in(folder: Path, manifest: Manifest, source: Path) -> None:
    """Gives the pack its files and, with `--install`, its environment."""
    files = list(map(Path, manifest.files))
    if manifest.installed is None:
        copy_files(source, files, folder / REPOSITORY)
        return
    with temporary_folder() as home:
        copy, environment = Path(home, source.name), folder / OWN_ENVIRONMENT
        built = install(source, files, copy, environment, manifest.python, manifest.installed)
        _log_selection(checkout.Selection([], built, {}))
        if manifest.history:
            for metadata in own_metadata(environment, copy):
                write_whole(metadata, name_and_version(metadata.read_bytes()))
        files = sorted([*files, *built])
        copy_files(copy, files, folder / REPOSITORY)
    manifest.files = [file.as_posix() for file in files]
    manifest.digest = digest_of(folder / REPOSITORY, files)


def _mine_history(
    folder: Path,
    manifest: Manifest,
    source: Path,
    rows: dict[str, Row],
    options: MiningOptions,
    interpreter: Interpreter,
    pool: Pool,
) -> Counts:
    assert manifest.history is not None
    clone, journal = Clone(source), Journal(folder / JOURNAL)
    newest, present = clone.files_at(clone.head), manifest.repository(folder)
    built = checkout.built_files(present.folder, set(map(Path, newest)))
    built |= set(checkout.included(source, options.include)) & set(present.files)
    trees = Trees(clone, newest, read_files(present.folder, (file.as_posix() for file in built)))
    count = manifest.history.commits
    entries = trees.entries(count) if count else swe_bench.entries(trees, rows)
    checker = Checker(interpreter, pool, options.test_seconds, clone.people, options.describer)
    mined = mine_history(entries, checker, manifest.limit, manifest.split == "date", journal)
    write_whole(folder / TREES, mined.trees)
    write_tasks(folder, mined.tasks)
    manifest.digest, manifest.files = str(trees_digest(folder)), []
    manifest.history.tests, manifest.history.flaky_tests = mined.tests, mined.flaky
    manifest.history.had_namespaces = jail.has_namespaces()
    skipped = [Skipped(name=name, reason=why) for name, why in mined.skipped.items()]
    return Counts(tasks=len(mined.tasks), tried=len(entries), skipped=skipped)


def _prepare(folder: Path, manifest: Manifest, source: Path) -> Interpreter:
    """Gives the pack its files, its environment and its survey, unless it has them."""
    python = manifest.python if manifest.installed is None else str(folder / OWN_ENVIRONMENT)
    has_begun = (folder / JOURNAL).exists()
    try:
        if manifest.survey is None and not has_begun:
            manifest.write(folder)
            _copy_in(folder, manifest, source)
        interpreter = manifest.interpreter(python)
        if manifest.survey is None:
            manifest.environment = interpreter.version
            manifest.write(folder)
        if manifest.survey is None and not manifest.history:
            seconds, journal = (
                manifest.test_seconds or MiningOptions.test_seconds,
                Journal(folder / JOURNAL),
            )
            manifest.survey = survey(manifest.repository(folder), interpreter, seconds, journal)
            manifest.write(folder)
    except (UsageError, OSError):
        if manifest.survey is None and not (manifest.history and has_begun):
            clear(folder)
        raise
    return interpreter


def _mine_into(
    folder: Path, manifest: Manifest, source: Path, rows: dict[str, Row], options: MiningOptions
) -> Counts:
    """Runs the phases that are not yet done."""
    if manifest.counts is None:
        interpreter = _prepare(folder, manifest, source)
        repository = manifest.repository(folder)
        with closing(Pool(is_busy=True)) as pool:
            if manifest.survey is None:
                manifest.counts = _mine_history(
                    folder, manifest, source, rows, options, interpreter, pool
                )
            else:
                suite, journal = (
                    Suite(repository, manifest.survey, interpreter, pool),
                    Journal(folder / JOURNAL),
                )
                if rows:
                    manifest.counts = fill_with_rows(folder, suite, rows, journal)
                else:
                    manifest.counts = fill(folder, suite, manifest, journal)
        if manifest.python or manifest.installed is not None:
            needed = interpreter.requirements(repository.top_level_names)
            write_whole(folder / REQUIREMENTS, "".join(f"{line}\n" for line in needed))
        manifest.write(folder)
    if manifest.history:  # The newest tree was there only for what its build made.
        shutil.rmtree(folder / REPOSITORY, ignore_errors=True)
    (folder / JOURNAL).unlink(missing_ok=True)
    return manifest.counts


def _history(source: Path, options: MiningOptions, rows: dict[str, Row]) -> History | None:
    """None unless the tasks are commits. Raises UsageError for flags that do not go together."""
    if options.history and rows:
        raise UsageError("give --history or --import, not both")
    if options.describer and not options.history:
        raise UsageError("--describe needs --history")
    is_history = bool(options.history) or any(row.is_of_swe_bench for row in rows.values())
    if options.split == ("function" if is_history else "date"):
        kind = "commits" if is_history else "bugs in one tree"
        raise UsageError(f"{kind} cannot be split by {options.split}")
    if not is_history:
        return None
    clone = Clone(source)
    if options.history and clone.is_shallow:
        clone.newest_changes(options.history)
    described_by = options.describer[0] if options.describer else None
    return History(head=clone.head, commits=options.history, described_by=described_by)


def mine(source: Path, folder: Path, options: MiningOptions, force: bool = False) -> None:
    """Makes a pack in `folder`, or goes on with the one that the same job began there.

    With `force`, a finished pack is replaced once the new one is whole. Raises SparringError.
    """
    rows = read_rows(options.rows) if options.rows else {}
    rows = dict(list(rows.items())[: options.limit])
    source, folder = source.expanduser().resolve(), folder.expanduser().resolve()
    if source.is_relative_to(folder):
        raise UsageError(f"the pack needs a folder of its own, and {folder} holds the repository")
    selection = checkout.select(source, options.include)
    history = _history(source, options, rows)
    # With --install, the Python is only the base of an environment that is yet to be made.
    interpreter = None if options.install else Interpreter.find(options.python)
    files_digest = digest_of(source, selection.files)
    _log_selection(selection)
    wanted = Manifest.model_validate(
        {
            "name": folder.name,
            "digest": files_digest,
            "checkout_digest": files_digest,
            "files": [file.as_posix() for file in selection.files],
            "python": options.python
            and (interpreter.executable if interpreter else options.python),
            "environment": interpreter.version if interpreter else "",
            "variables": options.variables,
            "pytest_args": options.pytest_args,
            "installed": options.packages if options.install else None,
            "keeps_weak": options.keeps_weak,
            "checkouts": checkout.folders_of(source),
            "history": history,
            "split": options.split or ("date" if history else "function"),
            "limit": options.limit,
            "test_seconds": options.test_seconds,
            "imported": digest([row.model_dump() for row in rows.values()]) if rows else None,
        }
    )
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder, if_busy=f"another `sparring mine` is writing {folder}"):
            place, manifest = begin(folder, wanted, force)
            try:
                counts = _mine_into(place, manifest, source, rows, options)
                if place != folder and not counts.tasks:
                    why = "; ".join(f"{one.name}: {one.reason}" for one in counts.skipped[:3])
                    raise UsageError(f"mining gave no task, so {folder} stays as it was. {why}")
            except UsageError:
                shutil.rmtree(folder / STAGING, ignore_errors=True)
                raise
            move_into_place(folder)
