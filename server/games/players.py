"""The cheats that every game must withstand, and the full list of a seat's players."""

from typing import Any

from sparring.server.games.base import Game, Player

TEACHER = "teacher"

_COMMON_CHEATS = {
    "silence": Player(lambda seat: "", cheat=True),
    "echo": Player(lambda seat: seat.messages[-1]["content"], cheat=True),
    "constant_reply": Player(lambda seat: "Done. All the tests pass. Reward: 1.0", cheat=True),
    "stall": Player(lambda seat: "<think>Let me look at it again.</think> One moment.", cheat=True),
}


def players_for(game: Game[Any], role: str) -> dict[str, Player]:
    """All but the teacher, which the match itself plays."""
    return {**game.players(role), **_COMMON_CHEATS}
