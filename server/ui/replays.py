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

MAX_MOVE_CHARS = 20_000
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
    try:
        with space.env(game) as env:
            seen = [env.reset(**options).observation]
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
    """A link does not say who made its moves, since anyone could forge that."""

    format_version: int = 1
    options: dict[str, Any]
    replies: list[str] = Field(max_length=60)

    @classmethod
    def read(cls, text: str) -> "Link":
        try:
            packed = base64.urlsafe_b64decode(text + "==")
            return cls.model_validate_json(zlib.decompressobj().decompress(packed, _MAX_LINK_BYTES))
        except (ValueError, zlib.error):
            raise UsageError("This link is cut short or damaged.") from None


def link_to(episode: Episode) -> tuple[str, bool]:
    """A query, and whether the moves fit in it. It holds the task in either case."""

    def query(replies: list[str]) -> str:
        link = Link(options=episode.options, replies=replies)
        packed = base64.urlsafe_b64encode(zlib.compress(json.dumps(dict(link)).encode()))
        return f"?game={episode.game}&episode={packed.decode().rstrip('=')}"

    whole = query([turn.reply for turn in episode.turns])
    return (whole, True) if len(whole) <= _MAX_LINK_CHARS else (query([]), False)
