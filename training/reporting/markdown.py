"""Renders a report's template, in which a model's or a user's text stays text."""

import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from sparring.files import write_whole
from sparring.messages import inert
from sparring.training.evaluation.evaluate import Evaluation, return_margin, with_interval


def _inline(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(str(value).split()))


def _block(text: str) -> str:
    """A fence that is longer than any inside it cannot be closed from within."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _mean_return(result: Evaluation) -> str:
    return f"{result.mean_return:.3f} ± {return_margin(result):.3f}"


def rendered(template: Path, **values: Any) -> str:
    jinja = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    jinja.filters |= {"text": _inline, "block": _block, "interval": with_interval}
    jinja.filters["mean_return"] = _mean_return
    return inert(jinja.from_string(template.read_text(encoding="utf-8")).render(**values))


def render(template: Path, destination: Path, **values: Any) -> Path:
    write_whole(destination, rendered(template, **values))
    return destination
