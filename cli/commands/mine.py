import logging
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from more_itertools import map_reduce
from typer import Argument, Exit, Option

from sparring.cli import flags, output
from sparring.errors import UsageError
from sparring.files import check_destination, replacing
from sparring.locations import without_split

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


@contextmanager
def _explaining_file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"{error.filename or path}: {error.strerror or error}") from None


def print_reasons(heading: str, skipped: Mapping[str, str]) -> None:
    """Names that have the same reason share a row."""
    rows = [
        [f"{names[0]} and {len(names) - 1:,} more" if names[1:] else names[0], reason]
        for reason, names in map_reduce(skipped, skipped.__getitem__).items()
    ]
    if rows:
        output.print_table([heading, "Reason"], rows[:_MAX_ROWS])
    if len(rows) > _MAX_ROWS or len(rows) < len(skipped):
        output.say("--json lists each one.")


def describe_pack(source: str, as_json: bool) -> None:
    from sparring.server.repos.pack import finished_manifest, read_tasks, splits_of

    location, split = without_split(source)
    folder = Path(location).expanduser()
    manifest, survey, counts = finished_manifest(folder)
    tasks = read_tasks(folder)
    splits, families = (
        Counter(splits_of(manifest, tasks, split)),
        Counter(task.family for task in tasks),
    )
    dropped = [{"name": name, "reason": why} for name, why in survey.dropped.items()]
    if as_json:
        facts = {"pack": str(folder), "tasks": len(tasks), "splits": splits, "families": families}
        tests = {"tests": len(survey.tests), "dropped_tests": dropped}
        output.print_json(counts.model_dump() | facts | tests)
    else:
        print_reasons("Dropped test", survey.dropped)
        print_reasons("No task from", {one.name: one.reason for one in counts.skipped})
        output.say(
            f"{len(tasks):,} tasks, from {counts.functions:,} of the {counts.reached:,} functions "
            f"and methods that {len(survey.tests):,} tests reach.",
            "bold",
        )
        for tally in filter(None, (splits, families)):
            output.say(", ".join(f"{name}: {count:,}" for name, count in tally.most_common()))
    if not tasks:
        raise Exit(1)


def export_pack(source: str, path: Path, force: bool) -> None:
    from sparring.server.repos.formats.swe_smith import export_rows
    from sparring.server.repos.pack import Pack
    from sparring.server.repos.running.runner import Pool

    check_destination(path, force)
    warn_if_unisolated()
    with closing(Pool()) as pool:
        pack = Pack(source, pool)
        pack.check()
        with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines(export_rows(pack))
    _log.info("Wrote %d rows to %s", len(pack.tasks), path)


def _variables(settings: list[str]) -> dict[str, str]:
    pairs = [setting.partition("=") for setting in settings]
    if not all(name and equals for name, equals, _ in pairs):
        raise UsageError("--env takes NAME=VALUE")
    return {name: value for name, _, value in pairs}


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"--pytest-args cannot be read: {error}") from None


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
    bugs: Annotated[
        Path | None,
        Option(
            "--import", metavar="ROWS", help="Take the bugs from SWE-smith rows, and plant none."
        ),
    ] = None,
    include: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Also take these untracked files. Repeatable."),
    ] = None,
    env: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE", help="A variable for the tests, kept in the pack. Repeatable."
        ),
    ] = None,
    pytest_args: Annotated[
        str, Option(metavar="TEXT", help="More arguments for pytest, which may select tests.")
    ] = "",
    install: Annotated[
        bool,
        Option("--install", help="Build the tests' environment. This runs the repository's build."),
    ] = False,
    packages: Annotated[
        list[str] | None,
        Option("--with", metavar="PACKAGE", help="For --install to add. Repeatable."),
    ] = None,
    keep_weak: Annotated[
        bool, Option("--keep-weak", help="Also use functions whose tests miss many bugs.")
    ] = False,
    force: flags.Force = False,
    as_json: flags.Json = False,
) -> None:
    """Plant bugs in a repository, and keep those that its tests catch as tasks for repair."""
    from sparring.server.repos.mining import pipeline

    warn_if_unisolated()
    if packages and not install:
        raise UsageError("--with needs --install")
    options = pipeline.MiningOptions(
        python=python,
        limit=limit,
        split=split.value,
        test_seconds=test_seconds,
        rows=bugs,
        include=include or (),
        variables=_variables(env or []),
        pytest_args=_words(pytest_args),
        install=install,
        packages=packages or (),
        keeps_weak=keep_weak,
    )
    with _explaining_file_errors(repository):
        pipeline.mine(repository, out, options, force)
    describe_pack(str(out), as_json)
    output.suggest("serve", "--tasks", out, as_json=as_json)
