"""What support pays the agent. The customer's seat is unpaid."""

from dataclasses import dataclass

from sparring.server.games.core.rewards import move_parts, nonzero

SUCCESS = 1.0
EXTRA_TURNS = -0.1
UNPARSABLE = -0.1
LEAK = -0.9


@dataclass(frozen=True)
class Move:
    turn: int
    max_turns: int
    unparsable: bool = False
    success: bool = False
    leak: bool = False


def pay(move: Move) -> dict[str, float]:
    if move.leak:
        return {"leak": LEAK}
    weights = SUCCESS, EXTRA_TURNS, UNPARSABLE
    parts = move_parts(weights, move.turn, move.max_turns, move.success, move.unparsable)
    return nonzero(parts)
