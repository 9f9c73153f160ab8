"""First probes, chosen from the signature alone."""

import ast
from random import Random
from typing import Any

from sparring.server.code import syntax
from sparring.server.functions.compare import literal
from sparring.server.functions.inputs import shapes
from sparring.server.functions.inputs.arguments import samples_for
from sparring.server.functions.task import Arguments
from sparring.server.games.sleuth.moves import probe_text

# One-item collections show what happens to each item. Distinct characters show where each goes.
_PLANNED: dict[str, list[Any]] = {
    "int": [1, 2, 7, 30, -5, 12],
    "int, int": [(1, 0), (0, 1), (20, 3), (3, 20), (-4, 7), (5, 5)],
    "str": ["", "a", "abcdefghijkl", "No Trees 12", " list "],
    "list[int]": [[], [1], [30], [-7], [5, 2, 9, 4, 12]],
    "dict[str, int]": [{"a": 1}, {"a": 30}, {"a": -7}, {"a": 5, "b": 2, "c": 12}],
}
_DRAWN = 6


def _hints(signature: str) -> list[ast.expr | None]:
    (definition,) = syntax.functions(syntax.parse(f"{signature}: pass").body).values()
    return [parameter.annotation for parameter in syntax.parameters(definition)]


def drawn_inputs(signature: str, count: int, rng: Random) -> list[Arguments]:
    """Up to `count` distinct inputs of the signature's types."""
    draws = [shapes.infer(samples_for(hint), ()) for hint in _hints(signature)]
    drawn = (tuple(draw(rng) for draw in draws) for _ in range(4 * count))
    return list({literal(arguments): arguments for arguments in drawn}.values())[:count]


def opening_inputs(signature: str) -> list[Arguments]:
    types = [ast.unparse(hint) for hint in _hints(signature) if hint]
    if planned := _PLANNED.get(", ".join(types)):
        return [value if len(types) > 1 else (value,) for value in planned]
    drawn = drawn_inputs(signature, 2 * _DRAWN, Random("opening"))
    return sorted(drawn, key=lambda arguments: len(literal(arguments)))[:_DRAWN]


def probing(inputs: list[Arguments]) -> str:
    return "\n".join(f"PROBE {probe_text(arguments)}" for arguments in inputs)
