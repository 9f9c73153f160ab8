"""Fills a pack with bugs in its one tree: planted across its functions, or taken from rows."""

import logging
import math
from collections import Counter
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from random import Random

from sparring.errors import UsageError
from sparring.server.repos.formats import swe_smith
from sparring.server.repos.formats.rows import Row
from sparring.server.repos.manifest import (
    Counts,
    Manifest,
    Skipped,
    write_tasks,
)
from sparring.server.repos.mining.journal import Journal, progress
from sparring.server.repos.mining.planting import MAX_TASKS_PER_FUNCTION, Planted, Planter
from sparring.server.repos.suite import Suite
from sparring.server.repos.tasks import RepairTask
from sparring.server.sandbox import CORES, jail

_TWO_FILE_SHARE = 0.05
# To rate a function's tests takes several bugs, so under a limit it gives at least this many.
_LEAST_SHARE = 4
_SLOW_TEST_SECONDS = 0.05
_log = logging.getLogger(__name__)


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


def fill(folder: Path, suite: Suite, manifest: Manifest, journal: Journal) -> Counts:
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


def fill_with_rows(folder: Path, suite: Suite, rows: dict[str, Row], journal: Journal) -> Counts:
    tasks, skipped = swe_smith.import_rows(rows, suite, journal)
    write_tasks(folder, tasks)
    return Counts(
        tasks=len(tasks),
        functions=len({name for task in tasks for name in task.functions}),
        reached=len(suite.survey.reach),
        tried=len(rows),
        skipped=skipped,
    )
