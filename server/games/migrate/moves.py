"""Reads a role's move from its reply."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

from sparring.server.code import syntax
from sparring.server.code.replies import lines_with, without_thinking
from sparring.server.code.submissions import (
    NoDefinition,
    Unparsable,
    bounded_code,
    submitted_program,
)
from sparring.server.games.migrate.verdicts import APPROVE as APPROVE
from sparring.server.games.migrate.verdicts import REJECT as REJECT
from sparring.server.games.migrate.verdicts import verdicts_in

LEAD, AUDITOR = "lead", "auditor"
PROPOSE, PATCH, HINT, PASS = "PROPOSE", "PATCH", "HINT", "PASS"
MAX_NOTE_CHARS = 200

_MAX_MOVES_READ = 200
_MOVES = {LEAD: (PROPOSE, PATCH, HINT, PASS), AUDITOR: (APPROVE, REJECT, HINT, PASS)}
_WORDS = "PROPOSE|APPROVE|REJECT|HINT|PASS"
# Capitals may follow prose. In any other case the word begins a line, or follows a label or "I".
_MOVE = re.compile(
    rf"(?:(?=[PARH])(?<!(?i:not ))(?<!(?i:n't ))(?<!(?i:never ))\b({_WORDS})"
    rf"|(?:^[-*>#`\"'\d.) ]{{0,8}}(?:\w{{1,12}}:[ *]{{0,4}})?|\bI )((?i:{_WORDS})))"
    r"(?i:e?d)?\b(?=(.{0,400}))",
    re.MULTILINE,
)


class UnclearVerdict(Unparsable):
    """The auditor's reply has no verdict, or two."""


@dataclass(frozen=True)
class Move:
    """`text` is what follows the word, or a patch's program."""

    kind: str
    text: str = ""


def named_in(text: str, sdks: Sequence[str]) -> list[str]:
    words = re.findall(r"[a-z]+", text.lower())
    return [sdk for sdk in sdks if sdk in words]


def _spoken(reply: str) -> dict[str, str]:
    """Each kind of move in the reply, with the rest of its line. Lines of code are not moves."""
    found: dict[str, str] = {}
    lines = lines_with(_WORDS, without_thinking(reply), _MAX_MOVES_READ)
    for match in islice(_MOVE.finditer(lines), _MAX_MOVES_READ):
        kind = (match[1] or match[2]).upper()
        rest = " ".join(match[3].split()).strip(" *`:.,-\"'")
        if not match[0].startswith(("  ", "\t")) or kind != PASS:
            found[kind] = f"{found[kind]} {rest}"[: 4 * MAX_NOTE_CHARS] if kind in found else rest
    return found


def _patch(reply: str, entry_point: str, shown: str, earlier: Collection[str]) -> Move | None:
    try:
        return Move(PATCH, submitted_program(reply, shown, entry_point, earlier))
    except NoDefinition as missing:
        if missing.has_other_functions:
            raise Unparsable(f"The patch does not define `{entry_point}`.") from None
        return None


def _with_asserted_verdicts(
    spoken: dict[str, str], reply: str, sdks: Sequence[str]
) -> dict[str, str]:
    verdicts = verdicts_in(without_thinking(reply), list(sdks))
    others = {kind: text for kind, text in spoken.items() if kind not in (APPROVE, REJECT)}
    if verdicts and len(verdicts) > 1:
        raise UnclearVerdict(f"The reply makes two moves, {APPROVE} and {REJECT}.")
    if verdicts == {} and HINT not in others:
        raise UnclearVerdict("The verdict is unclear.")
    return (verdicts or {}) | others


def read_move(
    reply: str,
    role: str,
    entry_point: str,
    may_patch: bool,
    *,
    sdks: Sequence[str] = (),
    shown: str = "",
    earlier: Collection[str] = (),
) -> Move:
    """`shown` is the old file, and `earlier` are the patches so far. Raises Unparsable."""
    spoken = _spoken(reply)
    if role == AUDITOR:
        spoken = _with_asserted_verdicts(spoken, reply, sdks)
    own = {kind: text for kind, text in spoken.items() if kind in _MOVES[role]}
    # Before approval, code beside a proposal is only a sketch.
    may_be_patch = role == LEAD and (may_patch or not own)
    if may_be_patch and (patch := _patch(reply, entry_point, shown, earlier)):
        return patch
    if role == AUDITOR and not own and syntax.functions(bounded_code(reply).statements):
        raise Unparsable("A patch is the lead's move.")
    main = [kind for kind in own if kind in (PROPOSE, APPROVE, REJECT)] or list(own)
    if len(main) > 1:
        raise Unparsable(f"The reply makes two moves, {main[0]} and {main[1]}.")
    if main:
        hint = own.get(HINT) if main[0] == REJECT else None
        text = own[main[0]]
        return Move(main[0], f"{text}. {hint}" if hint and hint not in text else text)
    if spoken:
        other = AUDITOR if role == LEAD else LEAD
        raise Unparsable(f"{next(iter(spoken))} is the {other}'s move.")
    raise (UnclearVerdict if role == AUDITOR else Unparsable)("The reply has no move.")
