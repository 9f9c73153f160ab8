import logging
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from sparring.cli import flags, output
from sparring.errors import UsageError

if TYPE_CHECKING:
    from sparring.server.repos.pack import Skipped

_MAX_ROWS = 30
_log = logging.getLogger(__name__)


class SplitBy(StrEnum):
    function = "function"
    repository = "repository"
    train = "train"
    validation = "validation"
    test = "test"


def warn_if_unisolated() -> None:
    from sparring.server.sandbox import jail

    if not jail.is_available():
        _log.warning("A repository's tests run with limits alone: %s", jail.MISSING)


def first_of(names: list[str]) -> str:
    return names[0] + f" and {len(names) - 1:,} more" * (len(names) > 1)


def print_reasons(heading: str, skipped: list["Skipped"]) -> None:
    """Names that have the same reason share a row."""
    from more_itertools import map_reduce

    names = map_reduce(skipped, lambda one: one.reason, lambda one: one.name)
    rows = [[first_of(own), reason] for reason, own in names.items()]
    if rows:
        output.print_table([heading, "Reason"], rows[:_MAX_ROWS])
    if len(rows) > _MAX_ROWS or len(rows) < len(skipped):
        output.say("--json lists each one.")


def describe_pack(folder: Path, as_json: bool) -> None:
    from sparring.server.repos.pack import Skipped, finished_manifest, read_tasks, splits_of

    manifest, survey, counts = finished_manifest(folder)
    tasks = read_tasks(folder)
    splits, families = Counter(splits_of(manifest, tasks)), Counter(task.family for task in tasks)
    dropped = [Skipped(name=name, reason=reason) for name, reason in survey.dropped.items()]
    if as_json:
        facts = {"pack": str(folder), "tasks": len(tasks), "splits": splits, "families": families}
        tests = {"tests": len(survey.tests), "dropped_tests": [dict(one) for one in dropped]}
        output.print_json(counts.model_dump() | facts | tests)
    else:
        print_reasons("Dropped test", dropped)
        print_reasons("No task from", counts.skipped)
        output.say(
            f"{len(tasks):,} tasks, from {counts.functions:,} of the {counts.reached:,} functions "
            f"and methods that {len(survey.tests):,} tests reach.",
            "bold",
        )
        for tally in filter(None, (splits, families)):
            output.say(", ".join(f"{name}: {count:,}" for name, count in tally.most_common()))
    if not tasks:
        raise Exit(1)


def mine(
    repository: Annotated[
        Path, Argument(metavar="REPO", help="A folder of Python code that has pytest tests.")
    ],
    out: Annotated[Path, Option("--output", "-o", metavar="PACK", help="The folder to create.")],
    python: Annotated[
        str | None,
        Option(metavar="PATH", help="The Python or the environment that its tests run in."),
    ] = None,
    limit: Annotated[
        int | None, Option(min=1, help="Stop at about this many tasks, spread over the functions.")
    ] = None,
    split: Annotated[
        SplitBy, Option(help="What goes to a split as one, or the split for all of it.")
    ] = SplitBy.function,
    test_seconds: Annotated[
        float, Option(min=0.1, max=3600, help="A test that takes longer is dropped.")
    ] = 5.0,
    force: flags.Force = False,
    as_json: flags.Json = False,
) -> None:
    """Plant bugs in a repository, and keep those that its tests catch as tasks for repair."""
    from sparring.server.repos import mining

    warn_if_unisolated()
    try:
        mining.mine(repository, out, python, limit, split.value, test_seconds, force)
    except OSError as error:
        raise UsageError(f"{error.filename or out}: {error.strerror}") from None
    describe_pack(out.expanduser(), as_json)
    output.suggest("serve", "--tasks", out, as_json=as_json)
