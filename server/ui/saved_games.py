"""A visitor's episode and its players, as the browser keeps them."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from sparring.errors import UsageError
from sparring.server.ui.demo import YOU
from sparring.server.ui.replays import MAX_MOVES, Replay


class SavedGame(BaseModel):
    """`by` names each move's maker. `lent` are the visitor's seats while they only watch.

    `recording` has all the moves of a recorded episode that is being played back.
    """

    format_version: Literal[1] = 1
    options: dict[str, Any]
    replies: list[str] = Field(default=[], max_length=MAX_MOVES)
    by: list[str] = []
    players: dict[str, str]
    lent: list[str] = []
    recording: list[str] = []
    is_paused: bool = False

    @property
    def yours(self) -> list[str]:
        return [role for role, player in self.players.items() if player == YOU]

    def changed(self, **fields: Any) -> "SavedGame":
        return self.model_copy(update=fields)

    def then(self, reply: str, by: str) -> "SavedGame":
        return self.changed(replies=[*self.replies, reply], by=[*self.by, by], is_paused=False)

    def next_recorded_move(self) -> str:
        if len(self.replies) >= len(self.recording):
            raise UsageError("The recording ends here: it was made under older rules.")
        return self.recording[len(self.replies)]

    def as_played(self, play: Replay) -> "SavedGame":
        """With the options as the server resolved them, and only the moves that it took."""
        replies = [turn.reply for turn in play.episode.turns]
        return self.changed(options=play.episode.options, replies=replies, by=play.by)
