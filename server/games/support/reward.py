"""What support pays the agent. The customer's seat is unpaid."""

from dataclasses import dataclass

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
    parts = {
        "success": SUCCESS * move.success,
        "extra_turns": EXTRA_TURNS * (move.turn - 1) / move.max_turns * move.success,
        "unparsable": UNPARSABLE / move.max_turns * move.unparsable,
    }
    return {name: value for name, value in parts.items() if value}
