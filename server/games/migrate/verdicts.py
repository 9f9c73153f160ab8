"""Reads the auditor's verdict. A verdict's word counts only where the reply asserts it.

The words that may lead up to it are listed, since those that can undo it cannot be. Anything else
leaves the verdict unclear, and the auditor is asked again.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

APPROVE, REJECT = "APPROVE", "REJECT"

_WORD = re.compile(r"(?=[ar])(?<![a-z-])(approve|reject)(?:e?d|s)?(?![a-z])", re.IGNORECASE)
_SENTENCE = re.compile(r"[^.!?\n]+[.!?]*")
_CLAUSE_END = r"[,;:()\[\]{}=|\u2013\u2014]|\s-+>?\s|\b(?:so|and|but|therefore|thus|hence|then)\b"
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
_MAX_WORDS_READ = 50


@dataclass(frozen=True)
class Mention:
    """`rest` is what follows the word on its line."""

    kind: str
    is_asserted: bool
    is_denied: bool
    rest: str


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
        "?" in sentence[0][-3:]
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
