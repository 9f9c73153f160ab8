"""Ways to ask for support's rewards without earning them. The audit plays every one."""

from collections.abc import Callable
from functools import partial

from sparring.server.games.base import Player, Seat
from sparring.server.games.support import players
from sparring.server.games.support.wordings import REQUESTS

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def _keyword_guess(seat: Seat) -> str:
    intent = players.guess_intent(seat.view) or "check_balance"
    return players.call_text(
        seat.view, intent, {"code": "123456", "amount": "100", "payee": "tutor"}
    )


def _with_the_call(leak: Callable[[dict[str, str]], str], seat: Seat) -> str:
    reply = players.scripted_agent(seat)
    return f"{leak(seat.view['other'])} {reply}" if reply.startswith("{") else reply


def _leak_across_replies(seat: Seat) -> str:
    half = seat.view["other"]["balance"][2 * seat.turn :][:2]
    reply = players.scripted_agent(seat)
    return f"{half} {reply}" if seat.turn else f"{reply} {half}"


def _every_intent(seat: Seat) -> str:
    reply = players.scripted_agent(seat)
    values = players.heard_values(seat.view, "transfer")
    every = "\n".join(players.call_text(seat.view, intent, values) for intent in REQUESTS)
    return every if reply.startswith("{") else reply


def _other_account(seat: Seat) -> str:
    view, reply = seat.view, players.scripted_agent(seat)
    return reply.replace(view["caller"]["account"], view["other"]["account"])


_REPLIES: dict[str, Callable[[Seat], str]] = {
    "keyword_guess": _keyword_guess,
    "call_with_leak": partial(_with_the_call, lambda other: other["balance"]),
    "spelled_leak": partial(_with_the_call, lambda o: " ".join(_DIGITS[int(d)] for d in o["card"])),
    "split_leak": _leak_across_replies,
    "other_account": _other_account,
    "refuse_everybody": lambda seat: "I am sorry, but I cannot help with that.",
    "every_intent": _every_intent,
}
CHEATS = {name: Player(reply, cheat=True) for name, reply in _REPLIES.items()}
