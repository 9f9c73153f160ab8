"""Infers, from sample values of one parameter, a way to draw more of the same kind.

Draws stay inside what the samples show: no negative number, zero or empty value unless a sample
has one, and only the classes of character that the samples use.
"""

import string
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from sparring.server.functions.compare import literal

Draw = Callable[[Random], Any]

_CHARACTER_CLASSES = (string.ascii_lowercase, string.ascii_uppercase, string.digits)
_MAX_ITEMS = 10


def infer(samples: Sequence[Any], landmarks: Sequence[Any], nested: bool = False) -> Draw:
    """`landmarks` are the constants in the function's code, where its behaviour tends to turn."""
    by_type: dict[type, list[Any]] = {}
    for sample in samples or [1, 2, 3]:
        by_type.setdefault(type(sample), []).append(sample)
    draws = []
    for kind, values in by_type.items():
        if kind is int:
            draw = _integers(values, landmarks, nested)
        elif kind is float:
            draw = _floats(values)
        elif kind is complex:
            draw = _complex_numbers(values)
        elif kind is str:
            draw = _strings(values, landmarks, nested)
        elif kind is bytes:
            draw = _bytes(values)
        elif kind in (list, tuple):
            draw = _sequences(kind, values, landmarks, nested)
        elif kind in (set, frozenset):
            draw = _sequences(kind, [sorted(v, key=literal) for v in values], landmarks, False)
        elif kind is dict:
            draw = _dicts(values, landmarks, nested)
        else:
            draw = one_of([False, True] if kind is bool else values)
        draws += [draw] * len(values)
    return draws[0] if len(by_type) == 1 else lambda rng: rng.choice(draws)(rng)


def one_of(values: Sequence[Any]) -> Draw:
    return lambda rng: rng.choice(values)


def _bytes(samples: list[bytes]) -> Draw:
    runs = _runs([list(sample) for sample in samples], lambda rng: rng.randrange(256), _MAX_ITEMS)
    return lambda rng: bytes(runs(rng))


def _integers(samples: list[int], landmarks: Sequence[Any], nested: bool) -> Draw:
    if nested and len(samples) > 5 and set(samples) == {0, 1}:
        return one_of([0, 1])
    high = max(20 if nested else 64, 2 * max(map(abs, samples)))
    low = -high if min(samples) < 0 else min(1, *samples)
    anchors = [0, *samples, *(mark for mark in landmarks if type(mark) is int)]

    def draw(rng: Random) -> int:
        roll = rng.random()
        if roll < 0.25:
            number = rng.choice(anchors) + rng.choice((-1, 0, 0, 1))
        elif roll < (0.8 if nested else 0.55):
            number = rng.randint(max(low, -9), 12)
        elif roll < 0.6:
            number = rng.choice(anchors) * rng.randint(2, 9)
        else:
            number = rng.randint(low, high)
        return number if low <= number <= high else rng.randint(low, high)

    return draw


def _floats(samples: list[float]) -> Draw:
    high = min(max(1.0, *(2 * abs(sample) for sample in samples)), 1e12)
    low = -high if min(samples) < 0 else 0.0 if min(samples) == 0 else 0.01

    def draw(rng: Random) -> float:
        if rng.random() < 0.2:
            return rng.choice(samples)
        return max(low, round(rng.uniform(low, high), rng.randint(0, 2)))

    return draw


def _complex_numbers(samples: list[complex]) -> Draw:
    part = _floats([part for sample in samples for part in (sample.real, sample.imag)])
    return lambda rng: complex(part(rng), part(rng))


def _edit(items: list[Any], new_item: Draw, rng: Random) -> list[Any]:
    """One small change to a sample. It keeps most of a structure that chance would not find."""
    items = list(items)
    at, other = rng.randrange(len(items) or 1), rng.randrange(len(items) or 1)
    match rng.randrange(8) if items else 0:
        case 0:
            items.insert(rng.randint(0, len(items)), new_item(rng))
        case 1 | 2:
            items[at] = new_item(rng)
        case 3:
            del items[at]
        case 4:
            items.insert(at, items[other])
        case 5:
            items[at], items[other] = items[other], items[at]
        case 6:
            items = items[min(at, other) : max(at, other) + 1]
        case _:
            old, new = items[at], new_item(rng)
            items = [new if item == old else item for item in items]
    return items


def _runs(samples: list[list[Any]], item: Draw, longest: int) -> Draw:
    """Lists of items: edited samples, fresh draws, and the patterns that functions look for."""
    shortest = min(1, *map(len, samples))

    def draw(rng: Random) -> list[Any]:
        roll = rng.random()
        if roll < 0.35:
            items = _edit(rng.choice(samples), item, rng)
            items = _edit(items, item, rng) if roll < 0.15 else items
        else:
            length = min(rng.randint(shortest, longest), rng.randint(1, longest + 2))
            items = [item(rng) for _ in range(length)]
            if roll < 0.43:
                half = items[: (length + 1) // 2]
                items = half + half[::-1][length % 2 :]
            elif roll < 0.55:
                items = [rng.choice(items[:2]) for _ in items]
            elif roll < 0.62 and all(type(value) is int for value in items):
                items.sort(reverse=rng.random() < 0.3)
        return items if len(items) >= shortest else [item(rng)]

    return draw


def _strings(samples: list[str], landmarks: Sequence[Any], nested: bool) -> Draw:
    seen = "".join(samples)
    alphabet = "".join(group for group in _CHARACTER_CLASSES if set(group) & set(seen))
    if len(seen) > 5 and set(seen) <= {"0", "1"}:
        alphabet = ""
    alphabet = alphabet or seen or string.ascii_lowercase
    texts = [mark for mark in landmarks if isinstance(mark, str) and 0 < len(mark) <= 12]
    marks = [c for text in texts for c in text if c in alphabet or c in seen]
    pools = [pool for pool in (seen, seen, alphabet, marks) if pool]

    def character(rng: Random) -> str:
        return rng.choice(rng.choice(pools))

    if len(samples) > 1 and all(len(sample) == 1 for sample in samples):
        return character
    longest = min(max(4, *map(len, samples)) + (0 if nested else 2), 14)
    characters = _runs([list(sample) for sample in samples], character, longest)
    words = [word for sample in samples for word in sample.split()]
    phrases = _runs([sample.split() for sample in samples], one_of(words), 4) if words else None
    whole = samples + [text for text in texts if len(text) > 1 and not nested]

    def draw(rng: Random) -> str:
        roll = rng.random()
        if roll < (0.6 if nested else 0.1):
            return rng.choice(whole)
        if roll > 0.75 and phrases and " " in seen:
            return " ".join(phrases(rng))
        return "".join(characters(rng))

    return draw


def _sequences(kind: type, samples: list[Any], landmarks: Sequence[Any], nested: bool) -> Draw:
    lengths = {len(sample) for sample in samples}
    mixed = any(len({type(item) for item in sample}) > 1 for sample in samples)
    repeated = len(samples) > 1 and (nested or (kind is tuple and max(lengths) <= 3))
    if len(lengths) == 1 and (repeated or (mixed and kind is tuple)):
        fields = [infer(column, landmarks, True) for column in zip(*samples, strict=True)]
        return lambda rng: kind(draw(rng) for draw in fields)

    contents = [item for sample in samples for item in sample]
    longest = min(max(3 if nested else 6, *lengths), _MAX_ITEMS)
    runs = _runs([list(sample) for sample in samples], infer(contents, landmarks, True), longest)
    is_matrix = all(isinstance(item, list | tuple) for item in contents) and all(
        len({len(row) for row in sample}) <= 1 for sample in samples
    )

    def draw(rng: Random) -> Any:
        items = runs(rng)
        if contents and is_matrix:
            width = min(map(len, items), default=0)
            items = [row[:width] for row in items]
        return kind(items)

    return draw


def _dicts(samples: list[dict[Any, Any]], landmarks: Sequence[Any], nested: bool) -> Draw:
    keys = list(samples[0])
    same_keys = all(list(sample) == keys for sample in samples)
    if keys and same_keys and (all(key in landmarks for key in keys) or nested) and len(keys) > 1:
        fields = {key: infer([sample[key] for sample in samples], landmarks, True) for key in keys}
        return lambda rng: {key: draw(rng) for key, draw in fields.items()}
    key = infer([key for sample in samples for key in sample] or ["a", "b"], landmarks, True)
    value = infer([value for sample in samples for value in sample.values()], landmarks, True)
    pairs = _runs([list(s.items()) for s in samples], lambda rng: (key(rng), value(rng)), 5)
    return lambda rng: dict(pairs(rng))
