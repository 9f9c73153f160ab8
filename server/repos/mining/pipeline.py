"""Turns a checkout into a pack. A run that was killed goes on from its last finished step."""

import logging
import math
import shutil
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from more_itertools import map_reduce

from sparring import jobs
from sparring.errors import UsageError
from sparring.files import PARTIAL, locked, write_whole, writing
from sparring.locations import PACK_FILE
from sparring.server.functions.task import digest
from sparring.server.repos.formats import swe_bench, swe_smith
from sparring.server.repos.formats.rows import Row, read_rows
from sparring.server.repos.history.checking import Checker
from sparring.server.repos.history.commits import Clone
from sparring.server.repos.history.mining import Trees, mine_history, name_and_version
from sparring.server.repos.history.pack import trees_digest
from sparring.server.repos.history.statements import Model
from sparring.server.repos.mining import checkout
from sparring.server.repos.mining.install import install, own_metadata
from sparring.server.repos.mining.journal import Journal, progress
from sparring.server.repos.mining.planting import MAX_TASKS_PER_FUNCTION, Planted, Planter
from sparring.server.repos.mining.survey import survey
from sparring.server.repos.pack import (
    OWN_ENVIRONMENT,
    REPOSITORY,
    REQUIREMENTS,
    TASKS,
    TREES,
    Counts,
    History,
    Manifest,
    Skipped,
    write_tasks,
)
from sparring.server.repos.repository import copy_files, digest_of
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.running.temporary import temporary_folder
from sparring.server.repos.suite import Suite
from sparring.server.repos.tasks import RepairTask
from sparring.server.repos.trees import read_files
from sparring.server.sandbox import CORES, jail

JOURNAL = "mining.jsonl"
# Inside a pack, the folder where its replacement is mined.
STAGING = ".replacement"

_TWO_FILE_SHARE = 0.05
_FILES_NAMED = 10
# To rate a function's tests takes several bugs, so under a limit it gives at least this many.
_LEAST_SHARE = 4
_SLOW_TEST_SECONDS = 0.05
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


def _clear(folder: Path) -> None:
    """Removes what mining writes. The manifest goes last, since it marks the folder as ours."""
    shutil.rmtree(folder / REPOSITORY, ignore_errors=True)
    if _is_installed(folder):
        shutil.rmtree(folder / OWN_ENVIRONMENT, ignore_errors=True)
    for name in (TASKS, TREES, JOURNAL, REQUIREMENTS, PACK_FILE):
        (folder / name).unlink(missing_ok=True)


def _stored(folder: Path) -> Manifest | None:
    """The folder's manifest, if it has a readable one."""
    with suppress(UsageError):
        return Manifest.read(folder)
    return None


def _is_installed(folder: Path) -> bool:
    """Whether its environment was made by `--install`, and not by the user."""
    manifest = _stored(folder)
    return manifest is not None and manifest.installed is not None


def _replace(folder: Path) -> None:
    """Moves a finished replacement into place. After a kill, another call completes the move."""
    staging = folder / STAGING
    if (manifest := _stored(staging)) and manifest.counts and manifest.counts.tasks:
        if (staging / TASKS).exists():
            if (staging / (TREES if manifest.history else REPOSITORY)).exists():
                if not (staging / REQUIREMENTS).exists():
                    (folder / REQUIREMENTS).unlink(missing_ok=True)
                if manifest.installed is not None or _is_installed(folder):
                    shutil.rmtree(folder / OWN_ENVIRONMENT, ignore_errors=True)
                shutil.rmtree(folder / REPOSITORY, ignore_errors=True)
                (folder / TREES).unlink(missing_ok=True)
            for name in (
                TREES if manifest.history else REPOSITORY,
                OWN_ENVIRONMENT,
                REQUIREMENTS,
                TASKS,
            ):
                if (staging / name).exists():
                    (staging / name).replace(folder / name)
        (staging / PACK_FILE).replace(folder / PACK_FILE)
        shutil.rmtree(staging)


def _begin(folder: Path, wanted: Manifest, force: bool) -> tuple[Path, Manifest]:
    """The folder to mine in, and the manifest of the run to go on with."""
    _replace(folder)
    for leftover in (PACK_FILE + PARTIAL, TASKS + PARTIAL, f"{PACK_FILE}.part", f"{TASKS}.part"):
        (folder / leftover).unlink(missing_ok=True)
    if (
        wanted.installed is not None
        and (folder / OWN_ENVIRONMENT).exists()
        and not _is_installed(folder)
    ):
        raise UsageError(
            f"--install would replace your {folder / OWN_ENVIRONMENT}: remove it first"
        )
    if not (folder / PACK_FILE).exists():
        if any(path.name != OWN_ENVIRONMENT for path in folder.iterdir()):
            raise UsageError(f"{folder} is not empty, and is not a pack: choose another folder")
    elif not force:
        stored = Manifest.read(folder)
        if stored.survey or stored.counts or (folder / JOURNAL).exists():
            jobs.require_same(stored.identity(), wanted.identity(), folder)
            if stored.counts or stored.format_version == wanted.format_version:
                return folder, stored
    elif (folder / TASKS).exists():
        folder = folder / STAGING
        folder.mkdir(exist_ok=True)
        begun = _stored(folder) if (folder / JOURNAL).exists() else None
        if begun and begun.identity() == wanted.identity():
            return folder, begun
    _clear(folder)
    return folder, wanted


def _planting(
    planter: Planter, names: list[str], most: int, journal: Journal
) -> Generator[Planted, None, None]:
    """In the order of the names, so that the number of cores decides nothing."""
    phase = f"planted up to {most}"
    if earlier := journal.earlier(phase):
        _log.info("Going on after %d functions", len(earlier))

    def plant(name: str) -> Planted:
        if name in earlier:
            return Planted.model_validate(earlier[name])
        planted = planter.plant(name, most)
        journal.add(phase, name, planted.model_dump())
        return planted

    threads = ThreadPoolExecutor(CORES)
    try:
        yield from threads.map(plant, names)
    finally:
        threads.shutdown(cancel_futures=True)


def _plant_all(
    planter: Planter, names: list[str], limit: int | None, journal: Journal
) -> list[Planted]:
    """Under a limit, each function gives its share, and gives more if the others fall short."""
    done: dict[str, Planted] = {}
    wanted, most = limit or MAX_TASKS_PER_FUNCTION * len(names), MAX_TASKS_PER_FUNCTION
    share = max(math.ceil(wanted / len(names)), min(_LEAST_SHARE, math.ceil(wanted / 2)))
    with progress("Planting bugs", limit or len(names)) as advance:
        for each in sorted({min(share, most), most}):
            with closing(_planting(planter, names, each, journal)) as planting:
                for planted in planting:
                    had = len(done[planted.function].tasks) if planted.function in done else 0
                    del planted.tasks[had + wanted :]
                    if (gained := len(planted.tasks) - had) >= 0:
                        done[planted.function], wanted = planted, wanted - gained
                        advance(gained if limit else 1)
                    if not wanted:
                        break
            names = [
                name
                for name, one in done.items()
                if wanted and (len(one.tasks) == each or one.is_put_off)
            ]
    return [done[name] for name in sorted(done)]


def _combined(
    planter: Planter, pairs: list[list[RepairTask]], journal: Journal
) -> list[RepairTask]:
    found = journal.earlier("pairs")
    with progress("Combining bugs in two files", len(pairs)) as advance:
        for pair in pairs:
            if pair[0].id not in found:
                task = planter.combine(pair)
                found[pair[0].id] = task.model_dump() if task else None
                journal.add("pairs", pair[0].id, found[pair[0].id])
            advance(1)
    return [RepairTask.model_validate(found[one.id]) for one, _ in pairs if found[one.id]]


def _unfit_functions(suite: Suite) -> dict[str, str]:
    """Those that get no bug, each with the reason."""
    repository, unfit = suite.repository, {}
    texts = Counter(source.text for source in repository.sources.values())
    for name, function in repository.functions.items():
        if name in repository.test_functions:
            unfit[name] = "only tests use it"
        elif name in suite.unguarded:
            unfit[name] = f"a test that may reach it cannot run: {jail.NO_NAMESPACES}"
        elif name not in suite.survey.reach:
            unfit[name] = "no test reaches it"
        elif texts[repository.sources[function.file].text] > 1:
            unfit[name] = "a copy of its file would give the answer away"
    return unfit


def _in_planting_order(suite: Suite, names: list[str]) -> list[str]:
    """At random, but with those last whose bugs need a new pytest, or slow tests, for each try."""

    def cost(name: str) -> tuple[bool, bool]:
        quickest = min((suite.tests[test].seconds for test in suite.reaching(name)), default=0)
        return name in suite.survey.on_import, quickest > _SLOW_TEST_SECONDS

    return sorted(Random(0).sample(names, len(names)), key=cost)


def _fill(folder: Path, suite: Suite, manifest: Manifest, journal: Journal) -> Counts:
    if not suite.survey.reach:
        raise UsageError(
            "the tests call no function of the repository: its code must be at its top, or in "
            "src or lib"
        )
    planter, reasons = Planter(suite, manifest.keeps_weak), _unfit_functions(suite)
    names = _in_planting_order(suite, sorted(suite.survey.reach.keys() - reasons.keys()))
    planted = _plant_all(planter, names, manifest.limit, journal) if names else []
    tasks = [task for one in planted for task in one.tasks]
    pairs = list(planter.pairs(tasks, int(_TWO_FILE_SHARE * len(tasks))))
    tasks += _combined(planter, pairs, journal)
    write_tasks(folder, tasks)
    reasons |= dict.fromkeys(names, "--limit was reached first")
    reasons |= {one.function: one.reason for one in planted} | suite.repository.unreadable
    return Counts(
        tasks=len(tasks),
        functions=sum(bool(one.tasks) for one in planted),
        reached=len(suite.survey.reach),
        tried=sum(one.tried for one in planted) + len(pairs),
        skipped=[Skipped(name=name, reason=why) for name, why in reasons.items() if why],
    )


def _fill_with_rows(folder: Path, suite: Suite, rows: dict[str, Row], journal: Journal) -> Counts:
    tasks, skipped = swe_smith.import_rows(rows, suite, journal)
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
            _clear(folder)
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
                    manifest.counts = _fill_with_rows(folder, suite, rows, journal)
                else:
                    manifest.counts = _fill(folder, suite, manifest, journal)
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
            place, manifest = _begin(folder, wanted, force)
            try:
                counts = _mine_into(place, manifest, source, rows, options)
                if place != folder and not counts.tasks:
                    why = "; ".join(f"{one.name}: {one.reason}" for one in counts.skipped[:3])
                    raise UsageError(f"mining gave no task, so {folder} stays as it was. {why}")
            except UsageError:
                shutil.rmtree(folder / STAGING, ignore_errors=True)
                raise
            _replace(folder)
