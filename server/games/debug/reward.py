"""What debug pays. Both costs are shares of the turn budget, so success earns at least 0.8."""

from dataclasses import dataclass

from sparring.server.games.core.rewards import move_parts, nonzero

SUCCESS = 1.0
PARTIAL_FIX = 0.2
EXTRA_TURNS = -0.1
UNPARSABLE = -0.1


@dataclass(frozen=True)
class Move:
    """`progress` is the share of the bug that a failed last attempt repaired, from 0 to 1."""

    turn: int
    max_turns: int
    unparsable: bool = False
    success: bool = False
    progress: float = 0.0


def pay(move: Move) -> dict[str, float]:
    weights = SUCCESS, EXTRA_TURNS, UNPARSABLE
    parts = move_parts(weights, move.turn, move.max_turns, move.success, move.unparsable)
    return nonzero(parts | {"partial_fix": PARTIAL_FIX * move.progress})


def progress(held_back: set[int], wrong_before: set[int], wrong_now: set[int]) -> float:
    """Never-shown inputs that were repaired, less all inputs that were broken, as a share."""
    repaired = len(held_back - wrong_now) - len(wrong_now - wrong_before)
    return max(repaired, 0) / len(held_back)
