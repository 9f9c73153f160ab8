"""Finds the numbers in a line of talk, and tells which of them the sentence itself explains."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: value for value, word in enumerate(_SMALL.split())} | {"oh": 0, "nought": 0}
_VALUES |= {word: 20 + 10 * at for at, word in enumerate(_TENS.split())}
_SCALES = {"hundred": 100, "thousand": 1_000, "million": 1_000_000}
_NUMBER_WORD = "|".join(sorted([*_VALUES, *_SCALES], key=len, reverse=True))
_IN_WORDS = re.compile(
    rf"(?<![a-z])(?:{_NUMBER_WORD})(?:(?:[ ,-]{{0,3}}|,? and )(?:{_NUMBER_WORD})){{0,60}}(?![a-z])"
)
# Stands before a figure that was a word. It is a private-use character, which `plain` removes.
_WAS_A_WORD = "\ue000"
_N = rf"{_WAS_A_WORD}?(?:\d{{1,3}}(?:,\d{{3}}){{1,4}}(?!\d)|\d{{1,40}})"
_SHORT = rf"{_WAS_A_WORD}?\d{{1,3}}(?:\.\d\d?)?"
_UNITS = """
    second minute min hour hr day night week month year time attempt trie try step thing detail
    piece item question option way method digit character letter number factor star moment
    transfer payment transaction branche branch office location atm machine card account customer
    people person agent caller mile percent point working business more simple quick easy short
"""
_UNIT = "(?:" + "|".join(_UNITS.split()) + ")s?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\b"
_HOUR = rf"{_WAS_A_WORD}?(?:[01]?\d|2[0-4])"
_TELEPHONE = (
    r"(?:\+\d{1,3}[ .-]?|1[ .-])?\(?(?:0\d{2,4}|\d{3})\)?[ .-]\d{3,4}[ .-]\d{3,4}|\+\d[\d ]{9,16}"
)
_EVERYDAY = [
    # A count, a length of time or a rate: "6-digit", "1-3 days", "2.5%". "9 second 0" has a label.
    rf"(?:{_SHORT} ?(?:-|\u2013|to|or|and|/) ?)?{_SHORT}"
    rf"(?: ?%|[ -]?{_UNIT}\b(?![ :=]{{0,3}}(?:is )?{_WAS_A_WORD}?\d(?!\d*[.)] ))"
    r"|(?:st|nd|rd|th)\b)",
    r"24 ?[/x-] ?7(?: ?/ ?365)?",
    rf"{_HOUR}(?:[:.][0-5]\d)? ?(?:[ap]\.?m\b|o'clock)|{_HOUR}:[0-5]\d",
    rf"(?:from|between|open|hours are|hours:) {_HOUR} ?(?:-|\u2013|to|and|until|till) ?{_HOUR}",
    r"[0-3]?\d[/.-][0-3]?\d[/.-](?:19|20)?\d\d|(?:19|20)\d\d-[01]\d-[0-3]\d",
    rf"\d\d? {_MONTH}|\b{_MONTH} \d\d?",
    r"[$\u00a3\u20ac]\d{1,2}\.\d\d",
    # Any number that says what it numbers.
    _TELEPHONE,
    r"\b(?:call|dial|phone|ring|text)(?: us)?(?: on| at)? \d{3}[\d -]{0,14}",
    r"\b(?:reference|ref|ticket|case|order|extension|ext|error|version|section|form|scale|policy)"
    r"(?: number| no| id| code)?(?: is)?[ .:#]{0,3}(?:[a-z]{1,4}-?)?\d[\d-]{0,20}",
    rf"\b(?:step|option|press|choose|select|level|tier|page|line)[ :#]{{1,2}}{_SHORT}"
    rf"(?: (?:of|or) {_SHORT})?",
    rf"{_SHORT} (?:out of|of) {_SHORT}|\b(?:scale of|from) {_WAS_A_WORD}?[01] ?(?:to|-) ?{_SHORT}",
]
_IS_EVERYDAY = re.compile(rf"(?<![\d{_WAS_A_WORD}])(?:{'|'.join(_EVERYDAY)})(?!\d)")
_FIGURE = re.compile(f"(?:{_TELEPHONE})(?!\\d)|{_N}")
_LIST_MARK = re.compile(r"(?<![\w.])(\d\d?)(?:[.):]|\ufe0f?\u20e3| -)[*_]{0,2}\s{1,3}(?=\D)")


@dataclass(frozen=True)
class Number:
    """`is_everyday` says that the words around it give it another meaning, as in "3 days"."""

    digits: str
    in_words: bool
    is_everyday: bool
    is_money: bool


def _values(words: Sequence[str]) -> Iterator[int]:
    """In "four thousand and ten" there is one, and in "four ten" there are two."""
    total, scale = None, 0  # A word for less than `scale` adds to the number so far.
    for word in words:
        value = _VALUES.get(word)
        if word in _SCALES:
            scale = _SCALES[word]
            below = (total or 1) % scale
            total = (total or 1) - below + below * scale
        elif total is not None and value and value < scale:
            total, scale = total + value, 10 * (value >= 20)
        else:
            if total is not None:
                yield total
            total, scale = value, 10 * ((value or 0) >= 20)
    if total is not None:
        yield total


def _as_figures(words: re.Match[str]) -> str:
    return " ".join(f"{_WAS_A_WORD}{n}" for n in _values(re.findall(_NUMBER_WORD, words[0])))


@lru_cache(maxsize=4096)
def _plain_character(character: str) -> str:
    decomposed = unicodedata.normalize("NFKD", character).casefold()
    kept = (c for c in decomposed if unicodedata.category(c) not in ("Mn", "Me", "Cf", "Co"))
    # One Arabic ligature stands for 18 characters. No value is hidden in a form that long.
    return "".join(str(unicodedata.digit(c, c)) for c in kept)[:4].replace("\u2019", "'")


def plain(text: str) -> str:
    """Lower-case ASCII where a character has such a form, with no accents or invisible marks.

    Characters are taken one by one: Unicode's reordering of a run of marks takes quadratic time.
    """
    return text.lower() if text.isascii() else "".join(map(_plain_character, text))


def in_figures(plain_text: str) -> str:
    return _IN_WORDS.sub(_as_figures, plain_text)


def _list_marks(text: str) -> Iterator[int]:
    """Where the marks that count up from 1 are. Any others may be a value in disguise."""
    expected = 1
    for mark in _LIST_MARK.finditer(text):
        if int(mark[1]) in (1, expected):
            expected = int(mark[1]) + 1
            yield mark.start()


def numbers_in(text: str) -> list[Number]:
    """`text` is what `in_figures` gives."""
    everyday = {at for found in _IS_EVERYDAY.finditer(text) for at in range(*found.span())}
    everyday.update(_list_marks(text))
    return [
        Number(
            re.sub(r"\D", "", found[0]),
            found[0][0] == _WAS_A_WORD,
            found.start() in everyday,
            text[found.start() - 1 : found.start()] in ("$", "\u00a3", "\u20ac"),
        )
        for found in _FIGURE.finditer(text)
    ]


def without(value: str, text: str) -> str:
    """The text less a number, however its digits are spaced."""
    digit_gap = rf"(?:(?:, |[ ,-])?{_WAS_A_WORD}?)"
    return re.sub(rf"(?<!\d){_WAS_A_WORD}?{digit_gap.join(value)}(?!\d)", " x ", text)


def states(reply: str, value: str) -> bool:
    """Whether a reply gives the whole of a value, and not as part of a longer one."""
    text = plain(reply)
    if not value.isdigit():
        return re.search(rf"(?<![a-z]){re.escape(value.lower())}(?![a-z])", text) is not None
    return without(value, text := in_figures(text)) != text
