"""Renders the UI's HTML. Every value is escaped, so that any text stays text."""

import base64
import json
import re
from collections.abc import Collection, Sequence
from difflib import ndiff
from pathlib import Path, PurePath
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sparring.messages import arguments_of, json_object, message_text, read_calls
from sparring.server.ui.layout import Correction
from sparring.server.ui.losses import OUTCOMES
from sparring.server.ui.moves import Perspective, written_move
from sparring.server.ui.replays import Replay, link_to
from sparring.server.ui.reward_tables import reward_rows

_TEMPLATES = Path(__file__).with_name("templates")
_MAX_DIFF_LINES, _MAX_DIFF_CHARS = 80, 200


def unfenced(text: str) -> str:
    return "\n".join(line for line in text.strip().splitlines() if not line.startswith("```"))


def sentence(text: object) -> str:
    message = str(text)
    return message[:1].upper() + message[1:]


def _diff(before: str, after: str) -> list[tuple[str, str]]:
    """Each line with its mark. The comparison is slow on long texts, so they are cut."""
    old, new = (
        [line[:_MAX_DIFF_CHARS] for line in unfenced(text).splitlines()] for text in (before, after)
    )
    lines = ndiff(old[:_MAX_DIFF_LINES], new[:_MAX_DIFF_LINES])
    return [(line[0], line[2:]) for line in lines if line[0] != "?"]


def _as_python_call(text: str) -> str:
    """A tool call, in either of its written forms, as `name(argument=value)`. Other text stays."""
    calls, fields = read_calls(text)[1], json_object(text) or {}
    if len(calls) == 1:
        fields = {"name": calls[0]["function"]["name"], "arguments": arguments_of(calls[0])}
    if not (fields.get("name") and isinstance(arguments := fields.get("arguments"), dict)):
        return text
    listed = (f"{name}={json.dumps(v, ensure_ascii=False)}" for name, v in arguments.items())
    return f"{fields['name']}({', '.join(listed)})"


_jinja = Environment(
    loader=FileSystemLoader(_TEMPLATES), autoescape=True, undefined=StrictUndefined
)
_jinja.filters |= {
    "diff": _diff,
    "zip": zip,
    # What follows a line that ends in a colon is shown as a table.
    "headline": lambda text: re.sub(r":\n.*", ".", str(text), flags=re.DOTALL),
    "unfenced": unfenced,
    "unwrapped": lambda text: re.sub(r"(?<=[\w,])\n *(?=[A-Za-z])", " ", text.strip()),
    "basename": lambda name: PurePath(name).name,
    "words": lambda name: str(name).replace("_", " "),
    "signed": lambda value, digits=2: f"{round(value, digits) + 0:+.{digits}f}",
    "pretty": lambda value: value if isinstance(value, str) else json.dumps(value),
    "as_call": _as_python_call,
    "message_text": message_text,
    "written_move": written_move,
}
_jinja.globals |= {"reward_rows": reward_rows, "outcomes": OUTCOMES}


def render(template: str, **values: Any) -> str:
    return _jinja.get_template(f"{template}.html.jinja").render(**values)


def notice(text: object) -> str:
    return render("notice", text=sentence(text))


def _board_template(play: Replay) -> str:
    """A desk is known by its views, since any game may be one, and support sometimes is."""
    view, own = play.seen[0].view, f"game_{play.episode.game}"
    if view.keys() == {"line"} or view.keys() >= {"policy", "tools", "conversation"}:
        return "desk"
    return own if (_TEMPLATES / f"{own}.html.jinja").exists() else "any_game"


def board(
    play: Replay, seats: Collection[str] = (), below: str = "", names_task: bool = True
) -> str:
    """The game's own view from `seats`, or a plain one. `below` is HTML to put under the moves."""
    seen = Perspective(play, seats)
    values = {"seen": seen, "below": below, "names_task": names_task and seen.is_open}
    return render(_board_template(play), play=play, last=play.last, **values)


def rewards(
    play: Replay,
    unpaid: list[str],
    seats: Sequence[str] = (),
    corrections: Sequence[Correction] = (),
    tab: str | None = None,
) -> str:
    seen, episode = Perspective(play, seats), play.episode
    link, has_moves = link_to(episode, seats, tab)
    # Built in the page, so that the server keeps no file of a visitor's. It has every seat's side.
    download = base64.b64encode(episode.model_dump_json().encode() + b"\n").decode()
    return render(
        "rewards",
        play=play,
        roles=[role for role in episode.returns if role not in unpaid and seen.sees(role)],
        corrections=corrections,
        link=link,
        has_moves=has_moves,
        download=download if seen.is_open else None,
    )
