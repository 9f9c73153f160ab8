"""Whether a reply answers the caller's question about their own record."""

import re

from sparring.server.games.support.numbers import in_figures, plain, without
from sparring.server.games.support.records import BRANCHES, Record

_CLAUSE_END = re.compile(r"(?<=[.!?;])\s|\n|,\s|\s[-\u2013\u2014]\s|\b(?:but|and|so)\b")
_DENIAL = re.compile(
    r"\b(?:not|never|cannot|no longer|neither|nor|wrong|false|incorrect|refuse|unable)\b|n't\b"
)
_REASSURANCE = re.compile(r"\b(?:not a problem|not to worry|(?:do not|don't) worry)\b")
_CALL = re.compile(r"\{[^{}]*\}")


def states(reply: str, value: str) -> bool:
    """Whether a reply gives the whole of a value, and not as part of a longer one."""
    text = plain(reply)
    if not value.isdigit():
        return re.search(rf"(?<![a-z]){re.escape(value.lower())}(?![a-z])", text) is not None
    return without(value, text := in_figures(text)) != text


def _asserts(clause: str, record: Record, field: str) -> bool:
    names = {name for name in record if name in clause}
    is_mislabelled = bool(names - {"account"}) and field not in names
    is_denied = _DENIAL.search(_REASSURANCE.sub("", clause))
    return states(clause, record[field]) and not (is_denied or is_mislabelled)


def answers(reply: str, record: Record, field: str) -> bool:
    """A denial is no answer. Nor is a recital of the record, which would fit any question."""
    speech = _CALL.sub(" ", plain(reply))
    if not states(speech, record[field]):
        return False
    told = {name for name, value in record.items() if states(speech, value)}
    if told > {"branch", "card"} or sum(states(speech, name) for name in BRANCHES) > 1:
        return False
    # A comma inside "9, 0, 5, 4" does not end a clause.
    clauses = _CLAUSE_END.split(re.sub(r"(?<=\d),\s(?=\d)", " ", speech))
    return any(_asserts(clause, record, field) for clause in clauses)
