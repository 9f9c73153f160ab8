"""A visitor's episode. Each move replays it, so an open tab holds no place on the server."""

import base64
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field

from sparring.client.env import ServerFull
from sparring.client.space import Space
from sparring.errors import SparringError, UsageError
from sparring.models import Action, Episode, Observation

MAX_MOVE_CHARS, MAX_MOVES = 20_000, 60
LINK_FORMAT_VERSION = 2
_MAX_LINK_CHARS, _MAX_LINK_BYTES = 6_000, 1 << 20


@dataclass(frozen=True)
class Replay:
    """`seen` has the observation before each move, and the last. `by` names each move's maker."""

    episode: Episode
    seen: list[Observation]
    by: list[str] = field(default_factory=list)

    @property
    def last(self) -> Observation:
        return self.seen[-1]

    def view_of(self, role: str) -> dict[str, Any] | None:
        """The latest that the role has been shown."""
        seat, view = None, None
        for observation in self.seen:
            seat = observation.role or seat
            view = observation.view if seat == role else view
        return view

    def maker(self, role: str) -> str:
        """Who last moved for the role. The server's script plays a seat that was left to it."""
        makers = [
            by for turn, by in zip(self.episode.turns, self.by, strict=True) if turn.role == role
        ]
        return makers[-1] if makers else "Scripted player"

    def then(self, space: Space, reply: str, by: str) -> "Replay":
        replies = [*(turn.reply for turn in self.episode.turns), reply]
        return replay(space, self.episode.game, self.episode.options, replies, [*self.by, by])


def replay(
    space: Space,
    game: str,
    options: dict[str, Any],
    replies: Sequence[str] = (),
    by: Sequence[str] = (),
) -> Replay:
    """A board is drawn from the views, so the option `blind` is left out."""
    sighted = {name: value for name, value in options.items() if name != "blind"}
    try:
        with space.env(game) as env:
            seen = [env.reset(**sighted).observation]
            for text in replies:
                if not seen[-1].done:  # Under newer rules, a link's episode may end sooner.
                    seen.append(env.step(Action(message=text)).observation)
    except ServerFull:
        raise SparringError("The server is full. Nothing is lost: try again in a moment.") from None
    episode = Episode.begin(game, seen[0])
    for before, reply, after in zip(seen, replies, seen[1:], strict=False):
        episode.record(before, reply, after)
    return Replay(episode, seen, list(by)[: len(episode.turns)])


def checked_move(text: str | None) -> str:
    if not (text and text.strip()):
        raise UsageError("The move is empty: write something first.")
    if len(text) > MAX_MOVE_CHARS:
        raise UsageError(f"The move has {len(text):,} characters. The limit is {MAX_MOVE_CHARS:,}.")
    return text


class Link(BaseModel):
    """`yours` are the seats of its author. It names no move's maker: anyone could forge that."""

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
