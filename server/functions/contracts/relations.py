"""What the arguments of all of a function's examples have in common.

These are candidates. `inference` keeps those that the reference has no plan for breaking.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, permutations
from random import Random
from typing import Any

from sparring.server.functions.compare import literal
from sparring.server.functions.contracts.evidence import (
    SAYS_BALANCED,
    SAYS_DISTINCT,
    SAYS_MEMBER,
    SAYS_ORDERED,
    SAYS_SORTED,
    Evidence,
    Reliance,
)
from sparring.server.functions.task import Arguments, Relation

# With fewer, a relation counts only if the description states it too.
_ENOUGH_EXAMPLES = 3
# Sorted examples count as evidence when chance would sort them less often than this.
_UNLIKELY = 1 / 30
_BRACKETS = {"(": ")", "[": "]", "{": "}", "<": ">"}

# Where repeated items leave the answer open.
_PICKS_BY_PLACE = r"\b((index|position) (of|at|where)|ranks?\b|(second|third|[kn].?th)[- ]\w+est)"


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _is_flat(value: object) -> bool:
    """Whether it is a sequence whose items can be ordered."""
    return isinstance(value, list | tuple) and (
        all(map(_is_number, value)) or all(isinstance(item, str) for item in value)
    )


def _without_repeats(items: Any) -> Any:
    return type(items)({literal(item): item for item in items}.values())


def _distinct(seen: Evidence, at: int) -> Iterator[Relation]:
    said = seen.says(SAYS_DISTINCT)
    if not (said or re.search(_PICKS_BY_PLACE, seen.description.lower())):
        return

    def holds(items: Any) -> bool:
        return not isinstance(items, list | tuple) or items == _without_repeats(items)

    if all(isinstance(items, list | tuple) for items in seen.column(at)):
        yield seen.on_one(at, "{} has no repeated item", holds, _without_repeats, said)


def _digits(seen: Evidence, at: int) -> Iterator[Relation]:
    def holds(items: Any) -> bool:
        return not _is_flat(items) or all(type(n) is int and 0 <= n <= 9 for n in items)

    def mend(items: Any) -> Any:
        return type(items)(n % 10 if type(n) is int else n for n in items)

    if seen.says(r"\b(list|array|tuple) of digits") and all(map(_is_flat, seen.column(at))):
        yield seen.on_one(at, "{} holds single digits", holds, mend, True)


def _chance_of_sorted(items: Sequence[Any]) -> float:
    """People write 1, 2, 3 for any list, so counting is no evidence."""
    is_counting = all(_is_number(a) and abs(b - a) == 1 for a, b in pairwise(items))
    return 1 if is_counting else 1 / math.factorial(min(len(set(items)), 10))


def _sorted(seen: Evidence, at: int) -> Iterator[Relation]:
    column, said = seen.column(at), seen.says(SAYS_SORTED)
    if not all(map(_is_flat, column)):
        return
    is_unlikely = math.prod(map(_chance_of_sorted, column)) <= _UNLIKELY
    if not (said or (is_unlikely and seen.reliance.on_neighbours)):
        return
    for reverse in (False, True):

        def mend(items: Any, reverse: bool = reverse) -> Any:
            return type(items)(sorted(items, reverse=reverse)) if _is_flat(items) else items

        def holds(items: Any, mend: Callable[[Any], Any] = mend) -> bool:
            return bool(mend(items) == items)

        if all(map(holds, column)):
            text = "{} is sorted" + ", largest first" * reverse
            yield seen.on_one(at, text, holds, mend, said)
            return


def _balanced_form(text: Any) -> Any:
    """A closing bracket closes whatever is open, and what is still open at the end is closed."""
    if not isinstance(text, str):
        return text
    kept, owed = [], []
    for character in text:
        if character in _BRACKETS:
            owed.append(_BRACKETS[character])
        elif character in _BRACKETS.values():
            character = owed.pop() if owed else ""
        kept.append(character)
    return "".join(kept + owed[::-1])


def _balanced(seen: Evidence, at: int) -> Iterator[Relation]:
    column, said = seen.column(at), seen.says(SAYS_BALANCED)
    if all(isinstance(text, str) for text in column) and _BRACKETS.keys() & set("".join(column)):
        text = "the brackets of {} are balanced"
        yield seen.on_one(at, text, lambda s: _balanced_form(s) == s, _balanced_form, said)


def _is_pair(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(_is_number, value))


def _ordered_pairs(seen: Evidence, at: int) -> Iterator[Relation]:
    def mend(value: Any) -> Any:
        if _is_pair(value):
            return type(value)(sorted(value))
        return type(value)(map(mend, value)) if isinstance(value, list | tuple) else value

    column, said = seen.column(at), seen.says(r"\b(intervals?|ranges?|spans?|start)\b")
    if not (said or seen.reliance.on_order):
        return
    if all(_is_pair(v) or (isinstance(v, list | tuple) and all(map(_is_pair, v))) for v in column):
        yield seen.on_one(at, "each pair in {} is in order", lambda v: mend(v) == v, mend, said)


def _own_characters(seen: Evidence, at: int) -> Iterator[Relation]:
    """The code's own strings are tried as inputs too, and a pattern is rarely a fair one."""
    column = seen.column(at)
    if all(isinstance(text, str) for text in column):
        known = set("".join(column))

        def mend(text: Any) -> Any:
            is_pattern = isinstance(text, str) and set(text) & set("[\\^$*") - known
            return "".join(filter(known.__contains__, text)) if is_pattern else text

        text = "{} has only the symbols that the examples have"
        yield seen.on_one(at, text, lambda s: mend(s) == s, mend, False)


def _at_most(seen: Evidence, low: int, high: int) -> Iterator[Relation]:
    lows, highs = seen.column(low), seen.column(high)
    said = seen.says(SAYS_ORDERED)
    if (
        not all(map(_is_number, lows + highs))
        or lows == highs
        or not (said or seen.reliance.on_order)
    ):
        return

    def holds(arguments: Arguments) -> bool:
        pair = arguments[low], arguments[high]
        return not all(map(_is_number, pair)) or pair[0] <= pair[1]

    def impose(values: list[Any], rng: Random) -> None:
        if type(values[low]) is type(values[high]) and values[high] >= min(1, *lows):
            values[low], values[high] = values[high], values[low]

    text = f"{seen.names[low]} <= {seen.names[high]}"
    yield Relation(text, holds, impose, said)


def _within_length(seen: Evidence, at: int, other: int) -> Iterator[Relation]:
    numbers, sequences = seen.column(at), seen.column(other)
    if not all(type(n) is int for n in numbers):
        return
    if not all(isinstance(items, list | tuple | str) for items in sequences):
        return
    spare = [len(items) - n for n, items in zip(numbers, sequences, strict=True)]
    is_index = min(spare) > 0 and bool(re.search(r"(?i)\bindex", seen.description))
    least = min(1, *numbers)

    def holds(arguments: Arguments) -> bool:
        n, items = arguments[at], arguments[other]
        is_sized = type(n) is int and isinstance(items, list | tuple | str)
        return not is_sized or n <= len(items) - is_index

    def impose(values: list[Any], rng: Random) -> None:
        values[at] = rng.randint(least, max(least, len(values[other]) - is_index))

    if any(spare) and least >= 0 and seen.names[at] in seen.reliance.counts:
        text = f"{seen.names[at]} {'<' if is_index else '<='} len({seen.names[other]})"
        yield Relation(text, holds, impose, seen.says(SAYS_ORDERED))


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, str):
        return isinstance(part, str) and part in whole
    return isinstance(whole, list | tuple | set | frozenset | dict) and part in list(whole)


def _member(seen: Evidence, at: int, other: int) -> Iterator[Relation]:
    def impose(values: list[Any], rng: Random) -> None:
        part, whole = values[at], values[other]
        if isinstance(whole, str) and isinstance(part, str):
            start = rng.randint(0, max(len(whole) - len(part), 0))
            values[at] = whole[start : start + len(part)] or part
        elif isinstance(whole, list | tuple | set | frozenset | dict) and whole:
            values[at] = rng.choice(sorted(whole, key=literal))

    said, is_key = seen.says(SAYS_MEMBER), isinstance(seen.examples[0][other], dict)
    is_count = type(seen.examples[0][at]) is int and seen.names[at] in seen.reliance.counts
    if said or is_key or not is_count:
        text = f"{seen.names[at]} is in {seen.names[other]}"
        yield Relation(text, lambda a: _contains(a[other], a[at]), impose, said)


def shared_relations(
    examples: Sequence[Arguments], names: Sequence[str], description: str, reliance: Reliance
) -> list[Relation]:
    """In an order in which imposing one does not undo those before it."""
    if len(set(map(len, examples))) != 1:
        return []
    seen = Evidence(examples, names, description, reliance)
    places = range(min(len(names), len(examples[0])))
    of_one = (_own_characters, _balanced, _digits, _ordered_pairs, _distinct, _sorted)
    found = [relation for kind in of_one for at in places for relation in kind(seen, at)]
    for of_two in (_within_length, _at_most, _member):
        found += [relation for pair in permutations(places, 2) for relation in of_two(seen, *pair)]
    return [
        relation
        for relation in found
        if all(map(relation.holds, examples))
        and (relation.is_described or len(examples) >= _ENOUGH_EXAMPLES)
    ]
