"""Prints results. Text from a model or a task is never read as markup or as terminal codes."""

import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

from sparring.messages import inert

if TYPE_CHECKING:
    from sparring.models import Episode

_console = Console(markup=False, highlight=False, emoji=False)


def say(text: str = "", style: str | None = None) -> None:
    _console.print(inert(text), style=style, soft_wrap=True)


def suggest(*words: object, as_json: bool = False) -> None:
    """Name the natural next command. Beside JSON, it goes to standard error."""
    line = inert(f"Next: sparring {shlex.join(map(str, words))}")
    print(line, file=sys.stderr if as_json else sys.stdout)


def print_json(value: object) -> None:
    print(json.dumps(value))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(inert(str(cell)) for cell in row))
    _console.print(table)


def print_message(speaker: str, text: str) -> None:
    say(f"[{speaker}]", "bold")
    say(text)


def print_result(episode: "Episode") -> None:
    returns = ", ".join(f"{role} {total:+.2f}" for role, total in episode.returns.items())
    say(f"Outcome: {episode.outcome}. {f'Return: {returns}' if returns else episode.error}", "bold")


def print_episode(episode: "Episode") -> None:
    for turn in episode.turns:
        print_message(f"to the {turn.role}", turn.messages[-1]["content"])
        print_message(turn.role, turn.reply)
    print_result(episode)
