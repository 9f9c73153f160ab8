import logging
import shlex
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from more_itertools import map_reduce
from typer import Argument, Exit, Option

from sparring.cli import flags, output
from sparring.errors import SparringError, UsageError
from sparring.files import check_destination, replacing
from sparring.locations import without_split

_MAX_ROWS, _STATEMENT_TOKENS = 30, 1_024
_log = logging.getLogger(__name__)


class SplitBy(StrEnum):
    function = "function"
    date = "date"
    repository = "repository"
    train = "train"
    validation = "validation"
    test = "test"


class ExportFormat(StrEnum):
    swe_smith = "swe-smith"
    harbor = "harbor"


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
    from sparring.server.repos.history.tasks import HistoryTask
    from sparring.server.repos.manifest import finished_manifest, read_tasks, splits_of
    from sparring.server.repos.tasks import RepairTask

    location, split = without_split(source)
    folder = Path(location).expanduser()
    manifest, counts = finished_manifest(folder)
    tasks: list[HistoryTask] | list[RepairTask]
    if history := manifest.history:
        tasks = read_tasks(folder, HistoryTask)
        kinds: Counter[str] = Counter(task.origin for task in tasks)
        tests, dropped = history.tests, dict.fromkeys(history.flaky_tests, "it is flaky")
        unit = "commits" if history.commits else "rows"
        origin = f"{counts.tried:,} {unit}, judged by {tests:,} tests"
    else:
        assert manifest.survey is not None
        tasks = read_tasks(folder, RepairTask)
        kinds = Counter(task.family for task in tasks)
        tests, dropped = len(manifest.survey.tests), manifest.survey.dropped
        origin = (
            f"{counts.functions:,} of the {counts.reached:,} functions and methods that "
            f"{tests:,} tests reach"
        )
    splits = Counter(splits_of(manifest, tasks, split))
    if as_json:
        facts = {"pack": str(folder), "tasks": len(tasks), "splits": splits, "families": kinds}
        listed = [{"name": name, "reason": why} for name, why in dropped.items()]
        output.print_json(counts.model_dump() | facts | {"tests": tests, "dropped_tests": listed})
    else:
        print_reasons("Dropped test", dropped)
        print_reasons("No task from", {one.name: one.reason for one in counts.skipped})
        output.say(f"{len(tasks):,} tasks, from {origin}.", "bold")
        for tally in filter(None, (splits, kinds)):
            output.say(", ".join(f"{name}: {count:,}" for name, count in tally.most_common()))
    if not tasks:
        raise Exit(1)


def _check_tasks_folder(path: Path, force: bool) -> None:
    """Only an earlier export is ever replaced."""
    from sparring.server.repos.formats.harbor import MARK

    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not (path.is_dir() and all((one / MARK).exists() for one in path.iterdir())):
        raise UsageError(f"{path} already exists, and is not a folder of tasks: choose another")
    if not force:
        raise UsageError(f"{path} already exists: choose another folder, or pass --force")


def export_pack(source: str, path: Path, form: ExportFormat, force: bool) -> None:
    from sparring.server.repos.formats import harbor, swe_bench, swe_smith
    from sparring.server.repos.pack import Pack
    from sparring.server.repos.problems import open_pack
    from sparring.server.repos.running.runner import Pool

    (_check_tasks_folder if form == ExportFormat.harbor else check_destination)(path, force)
    warn_if_unisolated()
    with closing(Pool()) as pool:
        pack = open_pack(source, pool)
        pack.check()
        with replacing(path.absolute()) as draft:
            if form == ExportFormat.harbor:
                harbor.export_tasks(pack, draft)
            else:
                rows = (
                    swe_smith.export_rows(pack)
                    if isinstance(pack, Pack)
                    else swe_bench.export_rows(pack)
                )
                with draft.open("w", encoding="utf-8") as file:
                    file.writelines(rows)
    _log.info("Wrote %d tasks to %s", len(pack.tasks), path)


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


def _model(policy: str, base_url: str | None) -> Callable[[str, str], str]:
    """Its reply to instructions and a text. A reply that was cut off counts as none."""
    from sparring.client.policies.base import Reply, Request
    from sparring.client.policies.specs import PolicySpec, model_policies
    from sparring.messages import without_thinking
    from sparring.models import Episode

    role, lock = "writer", threading.Lock()
    model = model_policies({role: PolicySpec(policy)}, base_url)[role]

    def reply(instructions: str, text: str) -> str:
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": text}]
        episode = Episode(game="repair", task_id="", options={})
        with lock:
            [answer] = model.generate([Request(role, messages, _STATEMENT_TOKENS, episode)])
        if isinstance(answer, Reply):
            return "" if answer.is_cut else without_thinking(answer.text)
        if answer.context_full:
            return ""
        raise SparringError(f"--describe failed: {answer.reason}. The same command goes on")

    return reply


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
        SplitBy | None,
        Option(help="What to split by, or the split for all. By function, or commits by date."),
    ] = None,
    test_seconds: Annotated[
        float, Option(min=0.1, max=3600, help="A test that takes longer is dropped.")
    ] = 5.0,
    bugs: Annotated[
        Path | None,
        Option(
            "--import", metavar="ROWS", help="Take the tasks from SWE-bench's or SWE-smith's rows."
        ),
    ] = None,
    history: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Take the tasks from the newest N commits."),
    ] = None,
    describe: Annotated[
        str | None,
        Option(metavar="POLICY", help="With --history: this model writes each task's statement."),
    ] = None,
    base_url: flags.BaseUrl = None,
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
    """Make tasks for repair: from a repository's history, or by planting bugs in it."""
    from sparring.server.repos.mining import pipeline

    warn_if_unisolated()
    if packages and not install:
        raise UsageError("--with needs --install")
    options = pipeline.MiningOptions(
        python=python,
        limit=limit,
        split=split and split.value,
        test_seconds=test_seconds,
        rows=bugs,
        include=include or (),
        variables=_variables(env or []),
        pytest_args=_words(pytest_args),
        install=install,
        packages=packages or (),
        keeps_weak=keep_weak,
        history=history,
        describer=(describe, _model(describe, base_url)) if describe else None,
    )
    with _explaining_file_errors(repository):
        pipeline.mine(repository, out, options, force)
    describe_pack(str(out), as_json)
    output.suggest("serve", "--tasks", out, as_json=as_json)
