"""Renders the UI's HTML. Every value is escaped, so that any text stays text."""

import json
import re
from difflib import ndiff
from pathlib import Path, PurePath
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sparring.messages import arguments_of, message_text
from sparring.models import Turn
from sparring.server.ui.components.calls import as_call_syntax
from sparring.server.ui.components.reward_tables import reward_rows
from sparring.server.ui.components.widget import sentence

_TEMPLATES = Path(__file__).parents[1] / "templates"
_MAX_DIFF_LINES, _MAX_DIFF_CHARS = 80, 200


def unfenced(text: str) -> str:
    return "\n".join(line for line in text.strip().splitlines() if not line.startswith("```"))


def written_move(turn: Turn) -> str:
    """The reply. A call that only wraps some text, such as code, is shown as that text."""
    calls = turn.tool_calls or []
    values = list((arguments_of(calls[0]) or {}).values()) if len(calls) == 1 else []
    return values[0] if len(values) == 1 and "\n" in str(values[0]) else turn.reply


def _diff(before: str, after: str) -> list[tuple[str, str]]:
    """Each line with its mark. The comparison is slow on long texts, so they are cut."""
    old, new = (
        [line[:_MAX_DIFF_CHARS] for line in unfenced(text).splitlines()] for text in (before, after)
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
    "unfenced": unfenced,
    "unwrapped": lambda text: re.sub(r"(?<=[\w,])\n *(?=[A-Za-z])", " ", text.strip()),
    "basename": lambda name: PurePath(name).name,
    "words": lambda name: str(name).replace("_", " "),
    "signed": lambda value, digits=2: f"{round(value, digits) + 0:+.{digits}f}",
    "pretty": lambda value: value if isinstance(value, str) else json.dumps(value),
    "as_call": as_call_syntax,
    "message_text": message_text,
    "written_move": written_move,
}
_jinja.globals |= {"reward_rows": reward_rows}


def render(template: str, **values: Any) -> str:
    return _jinja.get_template(f"{template}.html.jinja").render(**values)


def notice(text: object) -> str:
    return render("notice", text=sentence(text))


def has_template(name: str) -> bool:
    return (_TEMPLATES / f"{name}.html.jinja").exists()
