"""Migrate's moves: how each is read from a reply, and the same as tools."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from sparring.messages import without_thinking
from sparring.server.code import syntax
from sparring.server.code.replies import lines_with
from sparring.server.code.submissions import (
    NoDefinition,
    Unparsable,
    bounded_code,
    fenced,
    submitted_program,
)
from sparring.server.games.core.tools import Arguments, tool

APPROVE, REJECT = "APPROVE", "REJECT"

_WORD = re.compile(r"(?=[ar])(?<![a-z-])(approve|reject)(?:e?d|s)?(?![a-z])", re.IGNORECASE)
_SENTENCE = re.compile(r"[^.!?\n]+[.!?]*")
_CLAUSE_END = r"[,;:()\[\]{}=|\u2013\u2014]|\s-+>?\s|\b(?:so|and|but|therefore|thus|hence|then)\b"
# The words that may lead up to a verdict are listed, since those that can undo one cannot be.
_LEAD_INS = frozenset(
    """
    i we i'll we'll i'm we're will shall must have to am are going happy glad can do hereby now also
    it it's this that the a my our your is be should has been therefore thus just simply fully
    final verdict decision answer move response reply proposal request sdk one choose say vote
    recommend yes ok okay sure good fine looks allowed gladly happily let's
    """.split()  # noqa: SIM905
)
_NEGATOR = r"\b(?:not|never|no|cannot|nor|neither|refuse|decline|unable)\b|n't\b"
_CONDITION = r"\b(?:if|unless|whether|provided|assuming|suppose|once|until|pending|otherwise)\b"
# After the word, in its own clause: "APPROVE is not an option", "approve nothing", "APPROVE or".
_UNDOES = r"\s*(?:is|was|would|will|cannot|can't|isn't|nothing|none|neither|or|/)(?:\b|\s)"
_RETRACTION = (
    r"[^a-z]*(?:(?:wait|actually|well)[^a-z]+)*"
    r"(?:no|not|nope|never|false|denied|no way|not yet|not this one)[^\sa-z]*\s*(?:[.!,\n]|$)"
)
_INVERTED = r"\b(?:should|shall|can|do|will|must|am|is) (?:i|we|it|this|that)\b"
_SUGGESTION = r"\b(?:(?:can|could|would|will) (?:you|we)|(?:how|what) about|why not)\b"
# The end of a question that casts doubt on the verdict itself.
_DOUBT = (
    r"\W*(?:right|ok|okay|yes|no|maybe|perhaps|really|correct|or not|i (?:guess|think|suppose)"
    r"|(?:should|shall|can|do) (?:i|we)|(?:is|isn't|would) (?:it|that|this)\b.*|are you sure)?\W*"
)
_MAX_WORDS_READ = 50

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

# A call's verdict is certain, so no word of its reason may be read as another.
_VERDICT_WORDS = re.compile(r"(approv|reject)\w*", re.IGNORECASE)


@dataclass(frozen=True)
class Mention:
    """`rest` is what follows the word on its line."""

    kind: str
    is_asserted: bool
    is_denied: bool
    rest: str


def _asks_something_else(lead_in: str, after: str) -> bool:
    """Whether a sentence's question follows its verdict: "REJECT not listed, can you try x?"."""
    if re.search(_INVERTED, lead_in) or _WORD.search(after):
        return False
    _, *later = re.split(rf"{_CLAUSE_END}|(?={_SUGGESTION})", after)
    return bool(later) and not re.fullmatch(_DOUBT, later[-1])


def _mention(text: str, sentence: re.Match[str], word: re.Match[str], sdks: list[str]) -> Mention:
    kind = word[1].upper()
    before = text[max(sentence.start(), word.start() - 300) : word.start()].lower()
    after = text[word.end() : min(sentence.end(), word.end() + 300)].lower()
    following = text[word.end() : word.end() + 400]
    *earlier, lead_in = re.split(_CLAUSE_END, before)
    # "I do not, in any case, APPROVE": a negation that is left hanging reaches across commas.
    hanging = rf"\b(?:i|we)\b.*(?:{_NEGATOR})[\s*_]*$"
    is_denied = bool(re.search(_NEGATOR, lead_in)) or any(re.search(hanging, c) for c in earlier)
    if kind == APPROVE:  # "REJECT: no" gives a reason.
        is_denied |= bool(re.match(_RETRACTION, following.lower()))
    own_clause = re.split(_CLAUSE_END, after)[0]
    is_hedged = (
        ("?" in sentence[0][-3:] and not _asks_something_else(lead_in, after))
        or re.search(_CONDITION, f"{before} {after if kind == APPROVE else own_clause}")
        or re.match(_UNDOES, own_clause.lstrip("*_`\"'"))
    )
    is_plain = set(re.findall(r"[a-z]+(?:'[a-z]+)?", lead_in)) <= _LEAD_INS.union(sdks)
    rest = " ".join(following.partition("\n")[0].split()).strip(" *`:.,-\"'")
    return Mention(kind, is_plain and not (is_denied or is_hedged), is_denied, rest)


def _mentions(text: str, sdks: list[str]) -> Iterator[Mention]:
    for word in _WORD.finditer(text):
        start = max(text.rfind(mark, 0, word.start()) for mark in ".!?\n") + 1
        if sentence := _SENTENCE.match(text, start):
            yield _mention(text, sentence, word, sdks)


def verdicts_in(text: str, sdks: list[str]) -> dict[str, str] | None:
    """Each verdict that is asserted and not taken back, with the rest of its line.

    None if the text has no verdict's word at all.
    """
    mentions = list(islice(_mentions(text.replace("\u2019", "'"), sdks), _MAX_WORDS_READ + 1))
    if len(mentions) > _MAX_WORDS_READ:
        return {}
    found: dict[str, str] = {}
    for mention in mentions:
        named = set(re.findall(r"[a-z]+", mention.rest.lower())[:2]).intersection(sdks)
        if mention.is_asserted:
            found.setdefault(mention.kind, mention.rest)
        elif mention.is_denied and not named:
            found.pop(mention.kind, None)
    return found if mentions else None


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


def propose(sdk: str) -> str:
    """Ask the auditor to approve an SDK.

    Args:
        sdk: The name of one simulated SDK.
    """
    return f"{PROPOSE} {sdk}"


def ask_for_hint() -> str:
    """Ask the auditor to name an allowed SDK."""
    return HINT


def submit_patch(code: str) -> str:
    """Submit the patched file, once an SDK is approved. It is tested against the old one.

    Args:
        code: The whole file, in Python.
    """
    return fenced(code)


def pass_turn() -> str:
    """Make no move."""
    return PASS


def approve() -> str:
    """Approve the SDK that the lead has proposed."""
    return APPROVE


def reject(reason: str = "") -> str:
    """Reject the SDK that the lead has proposed.

    Args:
        reason: What the lead is told.
    """
    reason = _VERDICT_WORDS.sub("...", " ".join(reason[:MAX_NOTE_CHARS].split()))
    return f"{REJECT}. {reason.replace('<', ' ')}"


def _reason_in(text: str) -> Arguments | None:
    verdict, _, reason = text.partition(" ")
    return {"reason": reason} if verdict == REJECT and "\n" not in text else None


def give_hint(sdk: str) -> str:
    """Name an allowed SDK, when the lead has asked for a hint.

    Args:
        sdk: Its name.
    """
    return f"{HINT} {sdk}"


TOOLS = {
    LEAD: (tool(propose), tool(ask_for_hint), tool(submit_patch), tool(pass_turn)),
    AUDITOR: (tool(approve), tool(reject, _reason_in), tool(give_hint), tool(pass_turn)),
}
