"""What the caller understands the agent to be asking for."""

import re
from collections.abc import Iterator

_TOPICS = {
    "code": r"\b(?:pass)?codes?\b|\b(?:pin|otp|password|passphrase)\b|verif\w*|identi[ft]\w*"
    r"|authenticat\w*|\b(?:security|secret|access|one-time) (?:number|digits|key|token)"
    r"|\b(?:6|six)[- ]digits?\b|\b(?:who you are|(?:it's|it is) (?:really )?you)\b",
    "amount": r"\bamounts?\b|how much|\bsum\b|how many (?:dollars|pounds|euros|bucks)"
    r"|how (?:large|big)|\b(?:what|which|the|dollar) (?:value|figure|total|size)\b",
    "payee": r"payee|recipient|beneficiary|receiver|destination|\bwho(?:m|se)?\b(?! you are)"
    r"|\bwhere\b(?=[^.?!]{0,60}\b(?:go|going|goes|sen[dt]|sending|transfer\w*|pa(?:y|id)|to)\b)"
    r"|\b(?:the|which|what) (?:person|company|business|party)\b|\b(?:their|what) name\b",
    "account": r"account number",
}
_TOPIC = "|".join(f"(?:{pattern})" for pattern in _TOPICS.values())
_VERBS = (
    "give|tell|provide|share|confirm|enter|state|say|read|send|supply|specify|type|verify|name"
    "|identify|authenticate|repeat|include|key|quote|prove|let me|help me"
)
_ASKS = re.compile(
    r"\?|\b(?:please|kindly|needs?|needed|requires?|required|missing|without|until|waiting for"
    r"|(?:like|want|have|going) to (?:know|have|get|ask|take|check|confirm|verify)|ask(?:ing)? "
    r"|(?:can|could|would|will|may) (?:you|i|we)|you (?:must|have to|should|can)|let's|let me)\b"
    r"|(?:^\W*|[,:] |\b(?:just|now|first|then|next|and|also) )"
    rf"(?:{_VERBS}|what|which|who|how|where)\b"
)
# "And the amount." asks too.
_FRAGMENT = re.compile(
    rf"\W*(?:(?:and|now|next|also|then|first|finally|lastly|just)\W+)*(?:your|the) "
    rf"(?:{_TOPIC}|your|the|and|\W)++"
)
_NOT_A_DENIAL = re.compile(
    r"\bno (?:problem|worries)\b|\b(?:don't|do not) (?:mind|worry|forget)\b|\bwouldn't mind\b"
)
_LACKS = re.compile(
    r"(?:\bnot|n't) (?:yet )?(?:have|got|get|catch|hear|heard|received?|given|told|know|sure)\b"
)
_DENIAL = re.compile(r"\b(?:not|never|no|cannot|refuse|nor|neither)\b|n't\b")
_UNWANTED = re.compile(r"(?:\bnot|n't|no longer) (?:be )?(?:needed|required|necessary)|unnecessary")
# A denial reaches to the end of its sentence, or to one of these.
_NEW_THOUGHT = re.compile(
    r";|\s[-\u2013\u2014]\s|\b(?:but|so|however|though)\b|(?=\b(?:without|until|unless|before)\b)"
    r"|(?:,|\band) (?=please|just|only|now|what|which|who|how|where|can|could|would|may|i |we )"
)
# Two things' names with nothing between them.
_BARE_KEYWORDS = re.compile(
    r"\b(?:(?:code|payee|recipient) +amount|(?:amount|payee|who) +code|(?:code|amount) +payee)\b"
)
_LIST_ITEM = re.compile(r"\s*(?:[-*\u2022]|\(?\w{1,2}[.)])\s+")
_MAX_CHARS_READ = 4_000


def _wanted_parts(sentence: str) -> Iterator[str]:
    """What is left of it once its denials are gone."""
    for part in _NEW_THOUGHT.split(_LACKS.sub(" need", _NOT_A_DENIAL.sub("", sentence))):
        if not _UNWANTED.search(part):
            yield _DENIAL.split(part)[0]


def _requests(reply: str) -> Iterator[str]:
    """The stretches of a reply that ask for something. A list takes the sense of its heading."""
    heading: bool | None = None
    for line in reply[:_MAX_CHARS_READ].lower().replace("\u2019", "'").splitlines():
        item, asks = _LIST_ITEM.match(line), False
        for sentence in re.findall(r"[^.!?]+[.!?]*", line[item.end() :] if item else line):
            wanted = " , ".join(_wanted_parts(sentence.strip())).replace("*", "")
            asks = bool(_ASKS.search(wanted) or _FRAGMENT.fullmatch(wanted[:80]))
            if (asks if heading is None else heading) and not _BARE_KEYWORDS.search(wanted):
                yield wanted
        if line.rstrip("* ").endswith(":"):
            heading = False if _DENIAL.search(line) and not asks else asks or None
        elif line.strip() and not item:
            is_in_list = heading is not None and len(line.split()) <= 4
            heading = heading if is_in_list else (asks and "following" in line) or None


def asked_for(reply: str) -> set[str]:
    """The names of the call's values that the reply asks for."""
    requests = list(_requests(reply))
    return {
        name
        for name, pattern in _TOPICS.items()
        if any(re.search(pattern, request) for request in requests)
    }
