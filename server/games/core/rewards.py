"""Works out the parts of a reward that all games share. Each game has its own weights."""


def nonzero(parts: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in parts.items() if value}


def move_parts(
    weights: tuple[float, float, float], turn: int, max_turns: int, success: bool, unparsable: bool
) -> dict[str, float]:
    """`weights` are those of success, extra turns and an unparsable reply."""
    for_success, for_extra_turns, for_unparsable = weights
    return {
        "success": for_success * success,
        "extra_turns": for_extra_turns * (turn - 1) / max_turns * success,
        "unparsable": for_unparsable / max_turns * unparsable,
    }
