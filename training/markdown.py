"""Renders a report's template, in which a model's or a user's text stays text."""

import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from sparring.training.evaluate import with_interval

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def _inline(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(str(value).split()))


def _block(text: str) -> str:
    """A fence that is longer than any inside it cannot be closed from within."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{_CONTROL_CHARACTERS.sub(' ', text)}\n{fence}"


def render(template: Path, destination: Path, **values: Any) -> Path:
    jinja = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    jinja.filters |= {"text": _inline, "block": _block, "interval": with_interval}
    report = jinja.from_string(template.read_text(encoding="utf-8")).render(**values)
    destination.write_text(report, encoding="utf-8")
    return destination
