import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, astuple
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from sparring.cli import flags, output
from sparring.cli.commands import mine
from sparring.errors import UsageError
from sparring.locations import is_desk, is_pack, without_split

if TYPE_CHECKING:
    from sparring.server.functions.task import Dispute


@contextmanager
def _warnings_kept() -> Iterator[list[logging.LogRecord]]:
    kept, logger = BufferingHandler(sys.maxsize), logging.getLogger("sparring")
    kept.setLevel(logging.WARNING)
    logger.addHandler(kept)
    try:
        yield kept.buffer
    finally:
        logger.removeHandler(kept)


def _openers(sources: list[str], as_json: bool) -> None:
    from sparring.server.games.support.openers import read_openers

    usable, skipped = read_openers(sources)
    splits = Counter(persona.split for persona in usable.values())
    if as_json:
        output.print_json(
            {"usable": len(usable), "skipped": list(map(asdict, skipped)), "splits": splits}
        )
    else:
        output.say(f"{len(usable):,} distinct openers are usable.", "bold")
        output.say(", ".join(f"{name}: {count:,}" for name, count in splits.most_common()))
        if skipped:
            output.print_table(["Skipped", "Reason"], map(astuple, skipped))
            output.say("A second CSV, with the columns category and intent, maps more categories.")
    if not usable:
        raise Exit(1)


def _scenarios(source: str, as_json: bool) -> None:
    from sparring.server.games.desk.game import load_desk

    desk = load_desk(source)
    splits, refused = desk.catalog.counts(), desk.unplayable()
    usable = sum(splits.values())
    if as_json:
        skipped = [{"task_id": name, "reason": why} for name, why in refused.items()]
        output.print_json({"usable": usable, "skipped": skipped, "splits": splits})
    else:
        output.say(f"{usable:,} of {usable + len(refused):,} scenarios are usable.", "bold")
        output.say(", ".join(f"{name}: {count:,}" for name, count in splits.items()))
        mine.print_reasons("Refused", refused)
    if refused or not usable:
        raise Exit(1)


def _print_contracts(inferred: dict[str, list[str]], disputes: dict[str, list["Dispute"]]) -> None:
    if inferred:
        rows = ([task_id, "; ".join(notes)] for task_id, notes in inferred.items())
        output.print_table(["Task", "Inferred"], rows)
        output.say(
            "To undo a wrong inference, add an example that breaks it, or set `infer` false."
        )
    if disputes:
        shortest = {key: min(own, key=lambda one: len(one.call)) for key, own in disputes.items()}
        output.print_table(
            ["Task", "Disputed inputs", "Such as", "Reference", "Other solution"],
            ([key, str(len(disputes[key])), *astuple(one)] for key, one in shortest.items()),
        )
        output.say("A disputed input is not graded.")


def tasks(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE", help="builtin, a file, a folder, a pack or hf://datasets/OWNER/NAME."
        ),
    ],
    as_json: flags.Json = False,
    export: Annotated[
        Path | None,
        Option(metavar="PATH", help="Write a pack's tasks for another trainer."),
    ] = None,
    form: Annotated[
        mine.ExportFormat,
        Option("--format", help="For --export: rows in JSONL, or a folder of Harbor's tasks."),
    ] = mine.ExportFormat.swe_smith,
    force: flags.Force = False,
) -> None:
    """Say which functions, openers or scenarios are usable as tasks, and why the others are not."""
    from sparring.server.games.registry import load_bank
    from sparring.server.games.sleuth.game import SleuthGame
    from sparring.server.games.support.openers import is_csv
    from sparring.server.repos.repository import count_methods
    from sparring.server.sandbox import Sandbox

    if form != mine.ExportFormat.swe_smith and not export:
        raise UsageError("--format needs --export")
    if export or any(map(is_pack, sources)):
        if sources[1:] or not is_pack(sources[0]):
            raise UsageError("give one pack, which `sparring mine` makes, and no other source")
        if export:
            mine.export_pack(sources[0], export, form, force)
        mine.describe_pack(sources[0], as_json)
        return
    if any(map(is_desk, sources)):
        if sources[1:]:
            raise UsageError("check a desk by itself, with no other source")
        _scenarios(sources[0], as_json)
        return
    if any(map(is_csv, sources)):
        if not all(map(is_csv, sources)):
            raise UsageError("check CSV files of openers and sources of functions one at a time")
        _openers(sources, as_json)
        return
    with Sandbox() as sandbox:
        if not sandbox.isolated:
            logging.getLogger(__name__).warning(
                "This system has no seccomp: the code runs with rlimits alone"
            )
        with _warnings_kept() as warnings:
            bank = load_bank(sources, sandbox)
    usable = list(bank.listings.values())
    sleuth = SleuthGame(bank)
    in_sleuth = len(list(sleuth.playable()))
    too_small = [{"task_id": key, "reason": why} for key, why in sleuth.unplayable().items()]
    splits = Counter(listing.split for listing in usable)
    contracts = {key: function.contract for key, (function, _) in bank.loaded().items()}
    inferred = {key: list(contract.notes) for key, contract in contracts.items() if contract.notes}
    paths = [Path(without_split(source)[0]).expanduser() for source in sources]
    methods = sum(map(count_methods, paths))
    if as_json:
        output.print_json(
            {
                "usable": len(usable),
                "skipped": list(map(asdict, bank.skipped)),
                "methods": methods,
                "sleuth": {"usable": in_sleuth, "skipped": too_small},
                "stale": bank.stale,
                "warnings": [record.getMessage() for record in warnings],
                "splits": splits,
                "tasks": list(map(asdict, usable)),
                "inferred": inferred,
                "disputes": {key: list(map(asdict, own)) for key, own in bank.disputes.items()},
            }
        )
    else:
        output.say(
            f"{len(usable):,} of {len(usable) + len(bank.skipped):,} functions are usable.", "bold"
        )
        for counts in (splits, Counter(listing.difficulty for listing in usable)):
            output.say(", ".join(f"{name}: {count:,}" for name, count in counts.most_common()))
        _print_contracts(inferred, bank.disputes)
        if bank.skipped:
            output.print_table(["Skipped", "Reason"], map(astuple, bank.skipped))
        if bank.set_aside:
            output.say(f"Sleuth needs no bug, and can play {', '.join(bank.set_aside)}.")
        if too_small:
            output.print_table(
                ["Skipped in sleuth", "Reason"], (list(r.values()) for r in too_small)
            )
        if methods:
            output.say(f"{methods:,} methods were not read: debug and sleuth play only functions.")
    folder = next((path for path in paths if path.is_dir()), None)
    if folder and (methods or bank.skipped):
        if not as_json:
            output.say(
                "If it has pytest tests, repair can use its methods and these functions too."
            )
        output.suggest("mine", folder, "-o", f"packs/{folder.resolve().name}", as_json=as_json)
    if not (usable or in_sleuth):
        raise Exit(1)
