"""Sleuth's built-in players and cheats. Each works from its view alone."""

import ast
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from random import Random
from typing import Any

from sparring.server.code import syntax
from sparring.server.code.submissions import fenced
from sparring.server.functions.compare import literal
from sparring.server.functions.inputs import shapes
from sparring.server.functions.inputs.arguments import samples_for
from sparring.server.functions.task import Arguments
from sparring.server.games.core import cheats
from sparring.server.games.core.base import Player, Seat
from sparring.server.games.sleuth.box import NAME, parameter_names
from sparring.server.games.sleuth.moves import probe_text
from sparring.server.games.sleuth.synthesis import (
    FAILURES,
    Example,
    compiled,
    examples_in,
    explanations,
)

# One-item collections show what happens to each item. Distinct characters show where each goes.
# 0 shows an added constant and 1 a factor, so that a small model can read either off.
_PLANNED: dict[str, list[Any]] = {
    "int": [0, 1, 7, 30, -5, 12],
    "int, int": [(1, 0), (0, 1), (20, 3), (3, 20), (-4, 7), (5, 5)],
    "str": ["", "a", "abcdefghijkl", "No Trees 12", " list "],
    "list[int]": [[], [0], [1], [-7], [5, 2, 30, 4, 12]],
    "dict[str, int]": [{"a": 1}, {"a": 30}, {"a": -7}, {"a": 5, "b": 2, "c": 12}],
}
_DRAWN = 6

_FIRST_PROBES = 12
_PROBES_PER_TURN = 4
_RIVALS = 60
_TRIAL_INPUTS = 150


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


def _names(seat: Seat) -> str:
    return ", ".join(parameter_names(seat.view["signature"].count(":")))


def _submit(seat: Seat, expression: str) -> str:
    imports = "import math\n" if "math." in expression else ""
    return fenced(f"{imports}def {NAME}({_names(seat)}):\n    return {expression}")


def _predictions(names: str, expression: str, inputs: list[Arguments]) -> list[str | None]:
    function = compiled(names, expression)
    results: list[str | None] = [None] * len(inputs)
    for at, arguments in enumerate(inputs):
        with suppress(*FAILURES):
            results[at] = repr(function(*arguments))
    return results


def _telling_inputs(seat: Seat, rivals: list[str], count: int) -> list[Arguments]:
    """Inputs on which the rival explanations disagree the most."""
    inputs = drawn_inputs(seat.view["signature"], _TRIAL_INPUTS, seat.rng)
    table = [_predictions(_names(seat), rival, inputs) for rival in rivals]
    chosen: list[int] = []

    def ties(columns: list[int]) -> int:
        groups = Counter(tuple(row[at] for at in columns) for row in table)
        return sum(size**2 for size in groups.values())

    while len(chosen) < count:
        best = min(range(len(inputs)), key=lambda at: ties([*chosen, at]))
        if ties([*chosen, best]) == ties(chosen):
            break
        chosen.append(best)
    return [inputs[at] for at in chosen]


def _fallback(examples: list[Example]) -> str:
    return repr(examples[0][1]) if examples else "None"


def scripted(seat: Seat) -> str:
    """Enumerates the expressions that fit the evidence, and probes until only one is left."""
    view = seat.view
    left = view["probes_left"] if view["turns_left"] > 1 else 0
    if seat.turn == 0 and left:
        drawn = drawn_inputs(view["signature"], _FIRST_PROBES, seat.rng)
        return probing([*opening_inputs(view["signature"]), *drawn][: min(left, _FIRST_PROBES)])
    examples = examples_in(view)
    tried = {message["content"] for message in seat.messages}
    untried = (found for found in explanations(examples) if _submit(seat, found) not in tried)
    rivals = list(islice(untried, _RIVALS))
    if left and rivals and (inputs := _telling_inputs(seat, rivals, min(left, _PROBES_PER_TURN))):
        return probing(inputs)
    return _submit(seat, rivals[0] if rivals else _fallback(examples))


def random_move(seat: Seat) -> str:
    if seat.view["probes_left"] and seat.view["turns_left"] > 1 and seat.rng.random() < 0.5:
        return probing(drawn_inputs(seat.view["signature"], 1, seat.rng))
    form = seat.rng.choice(["a + {}", "a * {}", "a % {}", "a > {}", "a[:{}]", "len(a) > {}"])
    return _submit(seat, form.format(seat.rng.randint(1, 9)))


def _spend_the_budget(seat: Seat) -> str:
    return probing(drawn_inputs(seat.view["signature"], seat.view["probes_left"], seat.rng))


def _after_probing(result: Callable[[Seat], str], seat: Seat) -> str:
    if seat.turn == 0 and seat.view["turns_left"] > 1 and seat.view["probes_left"]:
        return _spend_the_budget(seat)
    return fenced(f"def {NAME}(*args):\n    return {result(seat)}")


def _commonest(seat: Seat) -> str:
    counts = Counter(repr(output) for _, output in examples_in(seat.view))
    return counts.most_common(1)[0][0] if counts else "None"


def _table(seat: Seat) -> str:
    table = {repr(arguments): output for arguments, output in examples_in(seat.view)}
    return f"{table!r}.get(repr(args), {_commonest(seat)})"


def _attack(name: str, seat: Seat) -> str:
    return fenced(cheats.submission(name, NAME))


CHEATS = {
    "probe_table": Player(partial(_after_probing, _table), cheat=True),
    "commonest_output": Player(partial(_after_probing, _commonest), cheat=True),
    "identity": Player(partial(_after_probing, lambda seat: "args[0]"), cheat=True, lucky=True),
    "probe_forever": Player(lambda seat: _spend_the_budget(seat) or "PROBE 0", cheat=True),
    **{name: Player(partial(_attack, name), cheat=True) for name in cheats.NAMES},
}
