"""What an agent has been shown, and which values it could work out from that."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import combinations, permutations
from json import loads
from math import isclose

from more_itertools import map_reduce
from pydantic import BaseModel

_NUMBER = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?")
# Not the digits of an id such as T100, nor the mark of a numbered rule.
_QUANTITY = re.compile(rf"(?<![\w.])(?!^\d+[.)] )(?:{_NUMBER.pattern})", re.MULTILINE)
_DECIMAL_COMMA = re.compile(r"(?<![\d,])(\d+),(\d\d?)(?![\d,])")
_RATE = re.compile(
    r"(\d+(?:\.\d+)?) ?(?:%|per ?cent)"
    r"|(?:percent|pct|rate|discount|tax|vat)\w*\W{1,4}(\d+(?:\.\d+)?)"
)
_COUNTING = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS: dict[str, float] = {
    **{word: value for value, word in enumerate(_COUNTING.split())},
    **{word: 20 + 10 * at for at, word in enumerate(_TENS.split())},
    **{"hundred": 100, "thousand": 1000, "dozen": 12, "half": 0.5, "quarter": 0.25, "third": 3},
    **dict.fromkeys(("both", "couple", "pair", "twice", "double", "second"), 2),
    **{"week": 7, "fortnight": 14, "hour": 60, "cent": 100},
}
_SPEAKS_OF_TIME = re.compile(
    r"\d[/:.-]\d|\d ?(?:[ap]m|st|nd|rd|th)\b|day|tomorrow|week|month|year|hour|minute|noon|clock"
    r"|\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
)
# Among many operands, some formula would give any value by chance.
_MAX_OPERANDS = 24


def values_in(value: object) -> Iterator[object]:
    """The single values in an argument, at any depth."""
    if isinstance(value, BaseModel):
        value = [part for _, part in value]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        for part in value:
            yield from values_in(part)
    elif hasattr(value, "__dataclass_fields__"):
        yield from values_in(vars(value))
    else:
        yield value.value if isinstance(value, Enum) else value


def _numbers(pattern: re.Pattern[str], text: str) -> list[float]:
    found = [float(number.replace(",", "")) for number in pattern.findall(text)]
    return found + [float(f"{whole}.{part}") for whole, part in _DECIMAL_COMMA.findall(text)]


def _totals(value: object) -> Iterator[float]:
    """For each collection in a result: its length, its sum, and those of its columns."""
    if not isinstance(value, list | dict):
        return
    parts = list(value.values()) if isinstance(value, dict) else value
    rows = [
        {name: cell for name, cell in part.items() if type(cell) in (int, float)}
        for part in parts
        if isinstance(part, dict)
    ]
    if rows or isinstance(value, list):
        yield len(parts)
    yield sum(part for part in parts if type(part) in (int, float))
    columns = map_reduce((cell for row in rows for cell in row.items()), lambda c: c[0])
    yield from (sum(cell for _, cell in column) for column in columns.values())
    for first, second in combinations(columns, 2):
        yield sum(row.get(first, 0) * row.get(second, 0) for row in rows)
    for part in parts:
        yield from _totals(part)


def _exact_results(operands: list[float]) -> Iterator[float]:
    for a, b in permutations(operands, 2):
        yield from (a + b, a - b, a * b)
    for a, b, c in permutations(operands, 3):
        yield from (a + b + c, a - b - c)
        if b.is_integer() and 1 < b <= 31:  # So many items or days at a price, and a fee.
            yield from (a * b + c, a * b - c, (a - c) * b)


def _rounded_results(operands: list[float], rates: list[float]) -> Iterator[float]:
    for a in operands:
        yield from (a / b for b in operands if b and b.is_integer())
        for rate in rates:
            yield from (a * rate, a * (1 + rate), a * (1 - rate))


class Shown:
    """The text that an agent has read so far. `derived` are values that the author vouches for."""

    def __init__(self, schemas: str, derived: Iterable[object]) -> None:
        self._schemas, self._derived = schemas.lower(), list(derived)
        self._texts: list[str] = []

    def add(self, text: str) -> None:
        self._texts.append(text.lower())

    def gives(self, value: object) -> bool:
        """Whether the value was shown, or follows from what was by everyday arithmetic."""
        if value is None or isinstance(value, bool) or value in self._derived:
            return True
        said = "\n".join(self._texts)
        if isinstance(value, date | time | timedelta):  # People write these in too many ways.
            return _SPEAKS_OF_TIME.search(said) is not None
        if isinstance(value, int | float | Decimal):
            return self._gives_number(abs(float(value)), said)
        text = str(value).lower()
        if text in said or text in self._schemas:
            return True
        return bool(re.fullmatch(r"\d+\.\d+", text)) and self._gives_number(float(text), said)

    def _gives_number(self, number: float, said: str) -> bool:
        if number in (0, 1) or number in _numbers(_NUMBER, f"{self._schemas}\n{said}"):
            return True
        operands = self._operands()
        rates = [float(before or after) for before, after in _RATE.findall(said)]
        rates = [rate / 100 for rate in rates] + [rate for rate in rates if rate < 1]
        exact = (*operands, *_exact_results(operands))
        return any(isclose(number, result, abs_tol=1e-9) for result in exact) or any(
            abs(number - result) < 0.00501 for result in _rounded_results(operands, rates)
        )

    def _operands(self) -> list[float]:
        """The quantities that were shown, the latest first."""
        found: list[float] = []
        for text in reversed(self._texts):
            with suppress(ValueError):
                found += _totals(loads(text))
            found += _numbers(_QUANTITY, text)
            words = (word.removesuffix("s") for word in re.findall("[a-z]+", text))
            found += [_WORDS[word] for word in words if word in _WORDS]
        return list(dict.fromkeys(float(abs(one)) for one in found if one))[:_MAX_OPERANDS]
