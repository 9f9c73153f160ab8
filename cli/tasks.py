import logging
from collections import Counter
from dataclasses import asdict, astuple
from typing import Annotated

from typer import Argument, Exit

from sparring.cli import flags, output


def tasks(
    sources: Annotated[list[str], Argument(metavar="SOURCE", help="builtin, or a file or folder.")],
    as_json: flags.Json = False,
) -> None:
    """Say which functions are usable as tasks, and why the others are not."""
    from sparring.server.games.registry import load_bank
    from sparring.server.sandbox import Sandbox

    with Sandbox() as sandbox:
        if not sandbox.isolated:
            logging.getLogger(__name__).warning(
                "This system has no seccomp: the code runs with rlimits alone"
            )
        bank = load_bank(sources, sandbox)
    usable = list(bank.listings.values())
    splits = Counter(listing.split for listing in usable)
    if as_json:
        output.print_json(
            {
                "usable": len(usable),
                "skipped": list(map(asdict, bank.skipped)),
                "splits": splits,
                "tasks": list(map(asdict, usable)),
            }
        )
    else:
        output.say(
            f"{len(usable):,} of {len(usable) + len(bank.skipped):,} functions are usable.", "bold"
        )
        for counts in (splits, Counter(listing.difficulty for listing in usable)):
            output.say(", ".join(f"{name}: {count:,}" for name, count in counts.most_common()))
        if bank.skipped:
            output.print_table(["Skipped", "Reason"], map(astuple, bank.skipped))
    if not usable:
        raise Exit(1)
