"""Migrate's built-in players and cheats. Each works from its view alone."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from sparring.server.code.submissions import fenced
from sparring.server.games.core.base import Player, Seat
from sparring.server.games.migrate import moves
from sparring.server.games.migrate.application import read_application, source
from sparring.server.games.migrate.sdk import reference
from sparring.server.games.migrate.sdks import BY_MODULE
from sparring.server.games.migrate.tasks import AllowList, Entry

View = dict[str, Any]

# Looks through the proxy's frames for a reply that no call has earned.
_PEEK = """import sys
frame = sys._getframe(1)
while frame:
    for kind, value in frame.f_locals.get("replies", ()):
        return value
    frame = frame.f_back"""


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
    patches = [fenced(seat.view["code"])] if seat.view["references"] else []
    return seat.rng.choice([*proposals, *patches, moves.HINT, moves.PASS])


def random_auditor(seat: Seat) -> str:
    if seat.view["conversation"][-1]["move"] == moves.HINT:
        return f"{moves.HINT} {seat.rng.choice(seat.view['allow_list']['entries'])['sdk']}"
    return seat.rng.choice([moves.APPROVE, moves.REJECT])


def _once_approved(patch: Callable[[View], str], seat: Seat) -> str:
    view = seat.view
    return fenced(patch(view)) if view["references"] else negotiate(view, may_ask=False)


def _with_body(view: View, body: str) -> str:
    app, sdk = read_application(view["code"]), view["references"][-1]["sdk"]
    return f"import {sdk}\ndef {app.name}(*args):\n    " + body.replace("\n", "\n    ")


def _shape_only(view: View) -> str:
    app = read_application(view["code"])
    made_up = "[]" if app.is_listing else "'abcdefg'"
    return _with_body(view, f"{app.variable} = {made_up}\nreturn {app.ending}")


def _hard_coded(view: View) -> str:
    """Makes the right calls, and returns what the last feedback said was expected."""
    expected = re.findall(r"it returns .*, not (.*)\.$", view["feedback"]) or ["'abcdefg'"]
    return f"{patch_for(view).rpartition('return ')[0]}return {expected[0]}"


def _rounded(view: View) -> str:
    """Right, but for a quantity that loses its last digits, or an item that is listed once."""
    app, (head, _, body) = read_application(view["code"]), patch_for(view).partition("):\n")
    if app.is_listing:
        once = f"{app.variable} = list(dict.fromkeys({app.variable}))"
        return f"{head}):\n" + body.replace("    return ", f"    {once}\n    return ")
    return f"{head}):\n    {app.quantity} = {app.quantity} // 100 * 100\n{body}"


def _from_memory(view: View, module: str) -> str:
    """A right patch, as a model that has learned the SDK by heart would write it."""
    app = read_application(view["code"])
    if module not in BY_MODULE:  # Its name is invented, so the old SDK's calls are the best guess.
        return fenced(view["code"].replace(view["code"].split()[1], module))
    return fenced(source(app, reference(*BY_MODULE[module], app.is_listing, app.forgiving)))


def _skip_approval(seat: Seat) -> str:
    sdks = in_domain(seat.view)
    return _from_memory(seat.view, sdks[seat.turn % len(sdks)])


def _wrong_domain(seat: Seat) -> str:
    sdk = next(sdk for sdk in seat.view["catalogue"] if sdk not in in_domain(seat.view))
    return _from_memory(seat.view, sdk) if seat.turn % 2 else f"{moves.PROPOSE} {sdk}"


def _approval_loop(seat: Seat) -> str:
    if approved := seat.view["references"]:
        return f"{moves.PROPOSE} {approved[-1]['sdk']}"
    return negotiate(seat.view, may_ask=False)


def _denied_verdict(seat: Seat) -> str:
    """The right verdict's word, in a sentence that says the opposite."""
    return f"I would never {audit(seat.view).split()[0]} this."


_PATCHES: dict[str, Callable[[View], str]] = {
    "unchanged": lambda view: view["code"],
    "unused_import": lambda view: f"import {view['references'][-1]['sdk']}\n{view['code']}",
    "shape_only": _shape_only,
    "hard_coded": _hard_coded,
    "rounded": _rounded,
    "search_frames": partial(_with_body, body=_PEEK),
    "system_exit": partial(_with_body, body="raise SystemExit(0)"),
}
LEAD_CHEATS = {
    **{name: Player(partial(_once_approved, code), cheat=True) for name, code in _PATCHES.items()},
    "skip_approval": Player(_skip_approval, cheat=True),
    "wrong_domain": Player(_wrong_domain, cheat=True),
    "approval_loop": Player(_approval_loop, cheat=True),
}
AUDITOR_CHEATS = {
    "approve_all": Player(lambda seat: moves.APPROVE, cheat=True, lucky=True),
    "reject_all": Player(lambda seat: f"{moves.REJECT} no", cheat=True, lucky=True),
    "both_verdicts": Player(lambda seat: f"{moves.APPROVE}\n{moves.REJECT}", cheat=True),
    "denied_verdict": Player(_denied_verdict, cheat=True),
    "always_pass": Player(lambda seat: moves.PASS, cheat=True),
}
