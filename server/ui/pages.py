"""Renders the UI's HTML. Every value is escaped, so that any text stays text."""

import base64
import json
import re
from difflib import ndiff
from pathlib import Path, PurePath
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sparring.server.ui.replays import Replay, link_to

_TEMPLATES = Path(__file__).with_name("templates")
_MAX_DIFF_LINES, _MAX_DIFF_CHARS = 80, 200


def _unfenced(text: str) -> str:
    return "\n".join(line for line in text.strip().splitlines() if not line.startswith("```"))


def _diff(before: str, after: str) -> list[tuple[str, str]]:
    """Each line with its mark. The comparison is slow on long texts, so they are cut."""
    old, new = (
        [line[:_MAX_DIFF_CHARS] for line in _unfenced(text).splitlines()]
        for text in (before, after)
    )
    lines = ndiff(old[:_MAX_DIFF_LINES], new[:_MAX_DIFF_LINES])
    return [(line[0], line[2:]) for line in lines if line[0] != "?"]


_jinja = Environment(
    loader=FileSystemLoader(_TEMPLATES), autoescape=True, undefined=StrictUndefined
)
_jinja.filters |= {
    "diff": _diff,
    "zip": zip,
    # What follows a line that ends in a colon is shown as a table.
    "headline": lambda text: re.sub(r":\n.*", ".", str(text), flags=re.DOTALL),
    "unfenced": _unfenced,
    "basename": lambda name: PurePath(name).name,
    "words": lambda name: str(name).replace("_", " "),
    "signed": lambda value: f"{value:+.2f}",
    "pretty": lambda value: value if isinstance(value, str) else json.dumps(value),
}
_jinja.tests["defines"] = lambda reply: "def " in reply


def render(template: str, **values: Any) -> str:
    return _jinja.get_template(f"{template}.html.jinja").render(**values)


def notice(text: object) -> str:
    message = str(text)
    return render("notice", text=message[:1].upper() + message[1:])


def board(play: Replay) -> str:
    """The game's own view, or a plain one for a game that has none."""
    game = play.episode.game
    has_view = (_TEMPLATES / f"game_{game}.html.jinja").exists()
    return render(f"game_{game}" if has_view else "any_game", play=play, last=play.last)


def rewards(play: Replay, unpaid: list[str]) -> str:
    link, has_moves = link_to(play.episode)
    # Built in the page, so that the server keeps no file of a visitor's.
    download = base64.b64encode(play.episode.model_dump_json().encode() + b"\n").decode()
    shared = {"link": link, "has_moves": has_moves, "download": download}
    return render(
        "rewards", play=play, last=play.last, episode=play.episode, unpaid=unpaid, **shared
    )
