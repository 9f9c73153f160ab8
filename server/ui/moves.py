"""An episode move by move, and how much of it a visitor may see."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sparring.messages import arguments_of
from sparring.models import Observation, Turn
from sparring.server.ui.replays import Replay


def written_move(turn: Turn) -> str:
    """The reply. A call that only wraps some text, such as code, is shown as that text."""
    calls = turn.tool_calls or []
    values = list((arguments_of(calls[0]) or {}).values()) if len(calls) == 1 else []
    return values[0] if len(values) == 1 and "\n" in str(values[0]) else turn.reply


@dataclass(frozen=True)
class Move:
    """`number` counts the role's own moves. `answer` is the next that the same role was shown."""

    turn: Turn
    number: int
    by: str
    before: Observation
    after: Observation
    answer: Observation | None

    @property
    def role(self) -> str:
        return self.turn.role

    @property
    def text(self) -> str:
        return str(written_move(self.turn))

    @property
    def feedback(self) -> str:
        return str(self.answer.view.get("feedback", "")) if self.answer else ""

    @property
    def is_unparsable(self) -> bool:
        count = f"{self.role}/unparsable"
        return self.after.metrics.get(count, 0) > self.before.metrics.get(count, 0)

    def added(self, key: str) -> list[Any]:
        """What the move appended to a list in the view."""
        return list(self.after.view.get(key, [])[len(self.before.view.get(key, [])) :])


@dataclass(frozen=True)
class Perspective:
    """The episode from `seats`. With no seat, or once it is over, all of it is open."""

    play: Replay
    seats: Collection[str] = ()

    @property
    def is_open(self) -> bool:
        return self.play.last.done or not self.seats

    def sees(self, role: str) -> bool:
        return self.is_open or role in self.seats

    def view_of(self, role: str) -> dict[str, Any] | None:
        return self.play.view_of(role) if self.sees(role) else None

    @cached_property
    def _seated(self) -> list[tuple[str, Observation]]:
        """Each observation, with the role that it is for. The last is for whoever moved last."""
        movers = [None, *(turn.role for turn in self.play.episode.turns)]
        return [
            (str(seen.role or mover), seen)
            for seen, mover in zip(self.play.seen, movers, strict=True)
        ]

    def first_view_of(self, role: str) -> dict[str, Any] | None:
        views = (seen.view for seat, seen in self._seated if seat == role and self.sees(role))
        return next(views, None)

    @property
    def latest(self) -> Observation | None:
        """The last observation that the visitor may see."""
        return next((seen for seat, seen in reversed(self._seated) if self.sees(seat)), None)

    @cached_property
    def moves(self) -> list[Move]:
        """Every role's, whether the visitor may see it or not."""
        play, made, moves = self.play, Counter[str](), []
        for at, turn in enumerate(play.episode.turns):
            made[turn.role] += 1
            later = (seen for seat, seen in self._seated[at + 1 :] if seat == turn.role)
            before, after = play.seen[at : at + 2]
            moves.append(Move(turn, made[turn.role], play.by[at], before, after, next(later, None)))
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
