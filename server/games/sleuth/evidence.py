"""What a player can learn from its view."""

import ast
from contextlib import suppress
from typing import Any

from sparring.server.code import syntax
from sparring.server.functions.task import Arguments

Example = tuple[Arguments, Any]


def _value(text: str) -> Any:
    (statement,) = syntax.parse(text).body
    return ast.literal_eval(getattr(statement, "value", statement))


def examples_in(view: dict[str, Any]) -> list[Example]:
    """The probes that gave a plain value, shown whole."""
    examples = []
    for probe in view["probes"]:
        with suppress(SyntaxError, ValueError):
            examples.append((_value(f"({probe['input']},)"), _value(probe["output"])))
    return examples
