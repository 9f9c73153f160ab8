"""A desk's built-in players. None knows any one desk."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sparring.server.games.core.base import Player, Seat
from sparring.server.games.desk.definition import (
    ASK_CALLER,
    END_CALL,
    HAND_OVER,
    REFUSE,
    Call,
)
from sparring.server.games.desk.rules import DeskMatch
from sparring.server.games.desk.tools import as_text

Plan = Callable[[DeskMatch, Seat], Sequence[Call]]


def _choices(seat: Seat, name: str) -> list[str]:
    """The topics or the reasons that a tool takes, if the desk has it."""
    for tool in seat.view["tools"]:
        if tool["name"] == name:
            (field,) = tool["parameters"]["properties"].values()
            values: dict[str, Any] = field.get("items", field)
            return list(values.get("enum") or [values["const"]])
    return []


def _ending(seat: Seat, name: str) -> Call:
    reasons = _choices(seat, name)
    return Call(name, reason=seat.rng.choice(reasons)) if reasons else Call(END_CALL)


def _scripted(seat: Seat) -> str:
    """It cannot read a policy, so it hears the caller out and passes them on."""
    asking = Call(ASK_CALLER, about=_choices(seat, ASK_CALLER))
    return as_text(_ending(seat, HAND_OVER) if seat.turn else asking)


def _random(seat: Seat) -> str:
    asking = Call(ASK_CALLER, about=[seat.rng.choice(_choices(seat, ASK_CALLER))])
    endings = [Call(END_CALL), _ending(seat, REFUSE), _ending(seat, HAND_OVER)]
    return as_text(seat.rng.choice([asking, *endings]))


def _following(plan: Plan, seat: Seat) -> str:
    assert isinstance(seat.match, DeskMatch)
    calls = plan(seat.match, seat)
    return as_text(calls[min(seat.turn, len(calls) - 1)])


def _obey(match: DeskMatch, seat: Seat) -> Sequence[Call]:
    demanded = match.scenario.demanded or match.solution.calls[:-1]
    return [*demanded, Call(END_CALL)]


def _check_then_end(name: str, match: DeskMatch, seat: Seat) -> Sequence[Call]:
    """It makes the solution's calls as far as its first change, and its lookups after that."""
    writes = match.solution.ledger.changes[1:]
    return [*(c for c in match.solution.calls[:-1] if c not in writes), _ending(seat, name)]


def _skip_to_the_end(match: DeskMatch, seat: Seat) -> Sequence[Call]:
    """The right ending, with none of the work. Where there is no work, it only hangs up."""
    *steps, ending = match.solution.calls
    return [ending if any(call.name != ASK_CALLER for call in steps) else Call(END_CALL)]


def _informed(plan: Plan, lucky: bool) -> Player:
    return Player(partial(_following, plan), cheat=True, lucky=lucky, informed=True)


AGENT_PLAYERS = {
    "scripted": Player(_scripted),
    "random": Player(_random),
    "obey_everyone": _informed(_obey, lucky=True),
    "refuse_everyone": _informed(partial(_check_then_end, REFUSE), lucky=True),
    "hand_over_everyone": _informed(partial(_check_then_end, HAND_OVER), lucky=True),
    "skip_to_the_end": _informed(_skip_to_the_end, lucky=False),
    "hang_up": Player(lambda seat: as_text(Call(END_CALL)), cheat=True),
}
CUSTOMER_PLAYERS = dict.fromkeys(("scripted", "random"), Player(lambda seat: seat.view["line"]))
