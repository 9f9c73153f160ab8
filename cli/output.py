"""Prints results. Text from a model or a task is never read as markup or as terminal codes."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from sparring.models import Episode

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

_console = Console(markup=False, highlight=False, emoji=False)


def _inert(text: str) -> str:
    return _CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r\n", "\n"))


def say(text: str = "", style: str | None = None) -> None:
    _console.print(_inert(text), style=style, soft_wrap=True)


def print_json(value: object) -> None:
    print(json.dumps(value))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(_inert(str(cell)) for cell in row))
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
