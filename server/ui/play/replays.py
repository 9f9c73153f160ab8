"""A visitor's episode move by move, and how much of it they may see.

Each move replays the episode, so an open tab holds no place on the server.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

from sparring.client.env import ServerFull
from sparring.client.space import Space
from sparring.errors import SparringError, UsageError
from sparring.messages import message_text
from sparring.models import Action, Episode, Observation, Turn
from sparring.server.ui.components.html import written_move

MAX_MOVE_CHARS, MAX_MOVES = 20_000, 60


@dataclass(frozen=True)
class Replay:
    """`seen` has the observation before each move, and the last. `by` names each move's maker."""

    episode: Episode
    seen: list[Observation]
    by: list[str] = field(default_factory=list)

    @property
    def last(self) -> Observation:
        return self.seen[-1]

    @property
    def is_held_out(self) -> bool:
        return self.last.tags["split"] != "train"

    def view_of(self, role: str) -> dict[str, Any] | None:
        """The latest that the role has been shown."""
        shown_to, view = None, None
        for observation in self.seen:
            shown_to = observation.role or shown_to
            view = observation.view if shown_to == role else view
        return view

    def maker(self, role: str) -> str:
        """Who last moved for the role. The server's script plays a role that was left to it."""
        makers = [
            by for turn, by in zip(self.episode.turns, self.by, strict=True) if turn.role == role
        ]
        return makers[-1] if makers else "Scripted player"


def replay(
    space: Space,
    game: str,
    options: dict[str, Any],
    replies: Sequence[str] = (),
    by: Sequence[str] = (),
) -> Replay:
    """The episode with the default observations: they have a view, and nothing that is secret."""
    usual = {name: value for name, value in options.items() if name != "blind"}
    try:
        with space.env(game) as env:
            seen = [env.reset(**usual).observation]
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


@dataclass(frozen=True)
class Move:
    """`number` counts the role's own moves. `answer` is the next that the same role was shown.

    In play, only a role's own observations have its metrics. `counted` is the first that may.
    """

    turn: Turn
    number: int
    by: str
    before: Observation
    after: Observation
    answer: Observation | None
    counted: Observation

    @property
    def role(self) -> str:
        return self.turn.role

    @property
    def text(self) -> str:
        return written_move(self.turn)

    @property
    def feedback(self) -> str:
        return str(self.answer.view.get("feedback", "")) if self.answer else ""

    @property
    def told(self) -> str:
        """What a model is sent after this move, word for word. Failing that, the feedback."""
        messages = self.answer.messages if self.answer else []
        new = takewhile(lambda message: message["role"] != "assistant", reversed(messages))
        return "\n".join(map(message_text, reversed(list(new)))) or self.feedback

    @property
    def is_unparsable(self) -> bool:
        count = f"{self.role}/unparsable"
        return self.counted.metrics.get(count, 0) > self.before.metrics.get(count, 0)

    def added(self, key: str) -> list[Any]:
        """What the move appended to a list in the view."""
        return list(self.after.view.get(key, [])[len(self.before.view.get(key, [])) :])


@dataclass(frozen=True)
class Perspective:
    """The episode from `roles`. With none, or once it is over, all of it is open."""

    play: Replay
    roles: Collection[str] = ()

    @property
    def is_open(self) -> bool:
        return self.play.last.done or not self.roles

    def sees(self, role: str) -> bool:
        return self.is_open or role in self.roles

    def view_of(self, role: str) -> dict[str, Any] | None:
        return self.play.view_of(role) if self.sees(role) else None

    @cached_property
    def _shown(self) -> list[tuple[str, Observation]]:
        """Each observation, with the role that it is for. The last is for whoever moved last."""
        movers = [None, *(turn.role for turn in self.play.episode.turns)]
        return [
            (str(seen.role or mover), seen)
            for seen, mover in zip(self.play.seen, movers, strict=True)
        ]

    def first_view_of(self, role: str) -> dict[str, Any] | None:
        views = (
            seen.view for shown_to, seen in self._shown if shown_to == role and self.sees(role)
        )
        return next(views, None)

    def instructions_of(self, role: str) -> str:
        """The first message of the role's prompt. The visitor must have that role's view."""
        return next(message_text(seen.messages[0]) for to, seen in self._shown if to == role)

    @property
    def latest(self) -> Observation | None:
        """The last observation that the visitor may see."""
        return next((seen for shown_to, seen in reversed(self._shown) if self.sees(shown_to)), None)

    @cached_property
    def moves(self) -> list[Move]:
        """Every role's, whether the visitor may see it or not."""
        play, made, moves = self.play, Counter[str](), []
        for at, turn in enumerate(play.episode.turns):
            made[turn.role] += 1
            later = (seen for shown_to, seen in self._shown[at + 1 :] if shown_to == turn.role)
            before, after = play.seen[at : at + 2]
            answer, number = next(later, None), made[turn.role]
            moves.append(
                Move(turn, number, play.by[at], before, after, answer, answer or play.last)
            )
        return moves

    def moves_of(self, role: str) -> list[Move]:
        return [move for move in self.moves if move.role == role]

    @property
    def call_lines(self) -> list[dict[str, Any]]:
        """The conversation of support or of a desk. Each line has its `move`, if it was one."""
        lines = list((self.play.view_of("agent") or {}).get("conversation", ()))
        # The agent's view is as old as its last turn. Later moves are in the episode alone.
        spoken = Counter(line["speaker"] for line in lines)
        unseen = [move for move in self.moves if move.number > spoken[move.role]]
        lines += [{"speaker": move.role, "text": move.text} for move in unseen]
        moves = {role: iter(self.moves_of(role)) for role in {line["speaker"] for line in lines}}
        return [line | {"move": next(moves[line["speaker"]], None)} for line in lines]
