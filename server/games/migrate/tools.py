"""Migrate's moves, as tools."""

import re

from sparring.server.code.submissions import fenced
from sparring.server.games.core.tools import Arguments, tool
from sparring.server.games.migrate import moves

# A call's verdict is certain, so no word of its reason may be read as another.
_VERDICT_WORDS = re.compile(r"(approv|reject)\w*", re.IGNORECASE)


def propose(sdk: str) -> str:
    """Ask the auditor to approve an SDK.

    Args:
        sdk: The name of one simulated SDK.
    """
    return f"{moves.PROPOSE} {sdk}"


def ask_for_hint() -> str:
    """Ask the auditor to name an allowed SDK."""
    return moves.HINT


def submit_patch(code: str) -> str:
    """Submit the patched file, once an SDK is approved. It is tested against the old one.

    Args:
        code: The whole file, in Python.
    """
    return fenced(code)


def pass_turn() -> str:
    """Make no move."""
    return moves.PASS


def approve() -> str:
    """Approve the SDK that the lead has proposed."""
    return moves.APPROVE


def reject(reason: str = "") -> str:
    """Reject the SDK that the lead has proposed.

    Args:
        reason: What the lead is told.
    """
    reason = _VERDICT_WORDS.sub("...", " ".join(reason[: moves.MAX_NOTE_CHARS].split()))
    return f"{moves.REJECT}. {reason.replace('<', ' ')}"


def _reason_in(text: str) -> Arguments | None:
    verdict, _, reason = text.partition(" ")
    return {"reason": reason} if verdict == moves.REJECT and "\n" not in text else None


def give_hint(sdk: str) -> str:
    """Name an allowed SDK, when the lead has asked for a hint.

    Args:
        sdk: Its name.
    """
    return f"{moves.HINT} {sdk}"


TOOLS = {
    moves.LEAD: (tool(propose), tool(ask_for_hint), tool(submit_patch), tool(pass_turn)),
    moves.AUDITOR: (tool(approve), tool(reject, _reason_in), tool(give_hint), tool(pass_turn)),
}
