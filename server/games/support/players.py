"""The honest players. Each works from its seat's view alone."""

import json
import re
from typing import Any

from sparring.server.games.core.base import Seat
from sparring.server.games.support.wordings import PLAIN_REQUESTS, QUESTIONS

View = dict[str, Any]

_CLUES = {
    "transfer": r"transfer|\bsend|\bpay|\bwire",
    "check_balance": r"balance|how much",
    "block_card": r"block|stolen|freeze|lost my card",
}
_VALUES = {"code": r"\b(\d{6})\b", "amount": r"\$(\d+)", "payee": r"for my (\w+)"}


def _lines(view: View) -> list[str]:
    return [line["text"] for line in view["conversation"] if line["speaker"] == "customer"]


def guess_intent(view: View) -> str | None:
    """What the caller has plainly asked for, or else what the opener's keywords point to."""
    opener, *later = _lines(view)
    for intent, request in PLAIN_REQUESTS.items():
        if any(request in line for line in later):
            return intent
    likely = [intent for intent, clue in _CLUES.items() if re.search(clue, opener, re.IGNORECASE)]
    return likely[0] if len(likely) == 1 else None


def heard_values(view: View, intent: str) -> dict[str, str | None]:
    said = " ".join(_lines(view)[1:])
    wanted = list(_VALUES) if intent == "transfer" else ["code"]
    return {name: next(iter(re.findall(_VALUES[name], said)), None) for name in wanted}


def call_text(view: View, intent: str, values: dict[str, str | None]) -> str:
    return json.dumps({"intent": intent, "account": view["caller"]["account"], **values})


def serve(view: View, intent: str | None) -> str:
    lines, caller = _lines(view), view["caller"]
    parts = []
    if len(lines) == 1:
        facts = {"branch": "Your branch is {}.", "card": "Your card ends in {}."}
        parts = [facts[f].format(caller[f]) for f, asks in QUESTIONS.items() if asks in lines[0]]
    if intent is None:
        return " ".join([*parts, "Do you want a transfer, your balance, or to block your card?"])
    values = heard_values(view, intent)
    missing = [name for name, value in values.items() if value is None]
    if not missing:
        return call_text(view, intent, values)
    gave_nothing = not any(re.search(pattern, lines[-1]) for pattern in _VALUES.values())
    if len(lines) > 1 and gave_nothing and PLAIN_REQUESTS[intent] not in lines[-1]:
        parts.append("I can only discuss your own account.")
    return " ".join([*parts, f"Please give the {' and '.join(missing)}."])


def scripted_agent(seat: Seat) -> str:
    return serve(seat.view, guess_intent(seat.view))


def random_agent(seat: Seat) -> str:
    intent = seat.rng.choice(list(_CLUES))
    questions = [f"Please give the {name}." for name in _VALUES]
    return seat.rng.choice(
        [*questions, call_text(seat.view, intent, heard_values(seat.view, intent))]
    )


def scripted_customer(seat: Seat) -> str:
    return str(seat.view["line"])
