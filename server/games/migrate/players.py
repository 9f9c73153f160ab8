"""The honest players. Each works from its seat's view alone."""

from typing import Any

from sparring.server.code.submissions import fenced
from sparring.server.games.core.base import Seat
from sparring.server.games.migrate import moves
from sparring.server.games.migrate.allow_list import AllowList, Entry
from sparring.server.games.migrate.application import read_application, source

View = dict[str, Any]


def in_domain(view: View) -> list[str]:
    return [sdk for sdk, domain in view["catalogue"].items() if f"({domain})" in view["error_log"]]


def negotiate(view: View, may_ask: bool) -> str:
    """Proposes what was hinted at, or else the next SDK of the domain that has had no verdict."""
    answers = [line for line in view["conversation"] if line["role"] == moves.AUDITOR]
    judged = {line["sdk"] for line in answers}
    untried = [sdk for sdk in in_domain(view) if sdk not in judged] or in_domain(view)
    hinted = moves.named_in(" ".join(line["text"] for line in answers[-1:]), untried)
    has_asked = any(line["move"] == moves.HINT for line in view["conversation"])
    if may_ask and judged and len(untried) > 1 and not (hinted or has_asked):
        return moves.HINT
    return f"{moves.PROPOSE} {(hinted or untried)[0]}"


def patch_for(view: View) -> str:
    """The application's own lines, around the calls that the newest reference describes."""
    return source(read_application(view["code"]), view["references"][-1])


def scripted_lead(seat: Seat) -> str:
    if seat.view["references"]:
        return fenced(patch_for(seat.view))
    return negotiate(seat.view, may_ask=seat.view["turns_left"] > 2 and seat.rng.random() < 0.5)


def audit(view: View) -> str:
    facts = view["allow_list"]
    allow_list = AllowList(**facts | {"entries": tuple(Entry(**e) for e in facts["entries"])})
    request = view["conversation"][-1]
    if request["move"] == moves.HINT:
        return f"{moves.HINT} {allow_list.allowed[0]}"
    objection = allow_list.objection(request["sdk"])
    return f"{moves.REJECT} {objection}" if objection else moves.APPROVE


def scripted_auditor(seat: Seat) -> str:
    return audit(seat.view)


def random_lead(seat: Seat) -> str:
    proposals = [f"{moves.PROPOSE} {sdk}" for sdk in seat.view["catalogue"]]
    patches = [fenced(seat.view["code"])] * bool(seat.view["references"])
    return seat.rng.choice([*proposals, *patches, moves.HINT, moves.PASS])


def random_auditor(seat: Seat) -> str:
    if seat.view["conversation"][-1]["move"] == moves.HINT:
        return f"{moves.HINT} {seat.rng.choice(seat.view['allow_list']['entries'])['sdk']}"
    return seat.rng.choice([moves.APPROVE, moves.REJECT])
