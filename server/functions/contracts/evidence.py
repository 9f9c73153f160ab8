"""What a task offers as evidence of its domain: its examples, its description and its code."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from sparring.server.functions.contracts.reliance import Reliance
from sparring.server.functions.task import Arguments, Relation

_PROMISE = r"\b(always|never|guaranteed?|assum\w+|must|known to|will be)\b"
SAYS_ORDERED = rf"{_PROMISE}|<=|>=|\bat (most|least)\b|\b(not?|nor) (above|below|\w+er than)\b"
SAYS_SORTED = (
    r"\b(an?|the|given|two|is|are|already|of|from|in) (\w+ly )?(sorted|ordered)\b"
    r"|\b(ascending|descending|(non-?)?(in|de)creasing) (list|array|sequence|numbers|values)"
    r"|\b(is|are) (in )?(ascending|descending|(non-?)?(in|de)creasing)|binary search"
)
SAYS_DISTINCT = (
    r"\b(no|without|never) (ties?|tied|duplicates?|repeats?|repeated|two)\b"
    r"|\b(are|list of|array of) (all )?(distinct|unique|different)\b|\ball differ"
)
SAYS_BALANCED = (
    r"\b(an?|the|is|are|of) (balanced|well[- ]formed|(well|properly)[- ]nested|valid|matched)\b"
)
SAYS_MEMBER = rf"{_PROMISE}|\b(which|that) (is|occurs|appears) in\b|\bis one of\b"
# "Check if the list is sorted" asks about a property, and promises nothing.
_QUESTION = r"\b(if|whether|unless|when)\b[^.;]*"


@dataclass(frozen=True)
class Evidence:
    examples: Sequence[Arguments]
    names: Sequence[str]
    description: str
    reliance: Reliance

    def column(self, at: int) -> list[Any]:
        return [example[at] for example in self.examples]

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, re.sub(_QUESTION, "", self.description.lower())))

    def on_one(
        self,
        at: int,
        text: str,
        holds: Callable[[Any], bool],
        mend: Callable[[Any], Any],
        is_described: bool,
    ) -> Relation:
        def impose(values: list[Any], rng: Random) -> None:
            values[at] = mend(values[at])

        named = text.format(self.names[at])
        return Relation(named, lambda arguments: holds(arguments[at]), impose, is_described)
