"""The honest players. Each works from its seat's view alone."""

from collections import Counter
from contextlib import suppress
from itertools import islice

from sparring.server.code.submissions import fenced
from sparring.server.functions.task import Arguments
from sparring.server.games.core.base import Seat
from sparring.server.games.sleuth.box import NAME, parameter_names
from sparring.server.games.sleuth.evidence import Example, examples_in
from sparring.server.games.sleuth.openings import drawn_inputs, opening_inputs, probing
from sparring.server.games.sleuth.synthesis import explanations
from sparring.server.games.sleuth.vocabulary import FAILURES, compiled

_FIRST_PROBES = 12
_PROBES_PER_TURN = 4
_RIVALS = 60
_TRIAL_INPUTS = 150


def _names(seat: Seat) -> str:
    return ", ".join(parameter_names(seat.view["signature"].count(":")))


def _submit(seat: Seat, expression: str) -> str:
    imports = "import math\n" * ("math." in expression)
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
