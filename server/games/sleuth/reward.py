"""What sleuth pays. Each cost is a share of a budget, so success earns more than 0.8."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparring.server.functions.compare import literal
from sparring.server.functions.task import Case, Function
from sparring.server.games.core.rewards import move_parts, nonzero

SUCCESS = 1.0
PARTIAL_MATCH = 0.2
EXTRA_TURNS = -0.05
PROBES = -0.05
UNPARSABLE = -0.1


@dataclass(frozen=True)
class Move:
    """`budget_spent` and `progress` run from 0 to 1. Only a failed episode's end has progress."""

    turn: int
    max_turns: int
    budget_spent: float
    unparsable: bool = False
    success: bool = False
    progress: float = 0.0


def pay(move: Move) -> dict[str, float]:
    weights = SUCCESS, EXTRA_TURNS, UNPARSABLE
    parts = move_parts(weights, move.turn, move.max_turns, move.success, move.unparsable)
    return nonzero(
        parts
        | {
            "probes": PROBES * move.budget_spent * move.success,
            "partial_match": PARTIAL_MATCH * move.progress,
        }
    )


def _best_blind_guess(function: Function, cases: Sequence[Case]) -> int:
    """How many cases the best constant, or the best of the arguments, gets right."""
    results = {literal(case.expected, canonical=True): case.expected for case in cases}
    # Results that print differently may still agree, as reordered lists and close floats do.
    guesses = [[constant] * len(cases) for constant in results.values()]
    guesses += map(list, zip(*(case.arguments for case in cases), strict=True))
    return max(sum(map(function.agrees, (c.expected for c in cases), guess)) for guess in guesses)


def progress(function: Function, unseen: Sequence[Case], right: int) -> float:
    """The share of the way from the best blind guess to all right, on inputs never shown."""
    if right <= 1:
        return 0.0
    blind = _best_blind_guess(function, unseen)
    return (right - blind) / (len(unseen) - blind) if right > blind else 0.0
