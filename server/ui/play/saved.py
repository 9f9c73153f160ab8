"""An episode as it leaves the server: saved in the browser, or packed in a link."""

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from sparring.errors import UsageError
from sparring.models import Episode
from sparring.server.ui.play.demo import RECORDED, YOU
from sparring.server.ui.play.replays import MAX_MOVES, Replay

LINK_FORMAT_VERSION = 2
_MAX_LINK_CHARS, _MAX_LINK_BYTES = 6_000, 1 << 20


class SavedGame(BaseModel):
    """`by` names each move's maker. `lent` are the visitor's roles while they only watch.

    `recording` has the recorded player's moves, while they are played back.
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
        made = self.by.count(RECORDED)
        if made >= len(self.recording):
            raise UsageError("The recording ends here: it was made under older rules.")
        return self.recording[made]

    def as_played(self, play: Replay) -> "SavedGame":
        """With the options as the server resolved them, and only the moves that it took."""
        replies = [turn.reply for turn in play.episode.turns]
        return self.changed(options=play.episode.options, replies=replies, by=play.by)


class Link(BaseModel):
    """`yours` are the roles of its author. It names no move's maker: anyone could forge that."""

    format_version: int = LINK_FORMAT_VERSION
    options: dict[str, Any]
    replies: list[str] = Field(max_length=MAX_MOVES)
    yours: list[str] = []

    @classmethod
    def read(cls, text: str) -> "Link":
        try:
            packed = base64.urlsafe_b64decode(text + "==")
            link = cls.model_validate_json(zlib.decompressobj().decompress(packed, _MAX_LINK_BYTES))
        except (ValueError, zlib.error):
            raise UsageError("This link is cut short or damaged.") from None
        if link.format_version > LINK_FORMAT_VERSION:
            raise UsageError("This link was made by a newer release of Sparring.")
        return link


def packed_link(episode: Episode, yours: Sequence[str] = ()) -> tuple[str, bool]:
    """A link's `episode`, and whether the moves fit in it. It holds the task in either case."""

    def packed(replies: list[str]) -> str:
        link = Link(options=episode.options, replies=replies, yours=list(yours))
        compressed = zlib.compress(json.dumps(dict(link)).encode())
        return base64.urlsafe_b64encode(compressed).decode().rstrip("=")

    whole = packed([turn.reply for turn in episode.turns])
    return (whole, True) if len(whole) <= _MAX_LINK_CHARS else (packed([]), False)


def link_to(
    episode: Episode, yours: Sequence[str] = (), tab: str | None = None
) -> tuple[str, bool]:
    """A query, and whether the moves fit in it."""
    packed, has_moves = packed_link(episode, yours)
    return f"?game={tab or episode.game}&episode={packed}", has_moves
