"""Whether two results are the same, and how a result is shown."""

import cmath
import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from itertools import repeat
from typing import Any

from sparring.server.sandbox import Printed, Raised

# By default, floats agree to six digits, but never by more than a fixed amount: a share of a large
# number, such as a Unix time, is a real error.
_DEFAULT_RELATIVE, _DEFAULT_MOST = 1e-6, 1e-5
# A few hundred units in the last place, which another order of operations can lose.
_ROUNDING = 1e-13
_MAX_SHOWN_CHARS = 200
_NUMBERS = (int, float, complex, Fraction, Decimal)
_FRACTION = re.compile(r"Fraction\((-?\d+), ([1-9]\d*)\)")
_DECIMAL = re.compile(r"Decimal\('(-?\d+(\.\d+)?(E[+-]\d{1,3})?)'\)")


@dataclass(frozen=True)
class Tolerance:
    """`absolute` and `relative` replace the default. `noise` is what may stand for zero."""

    absolute: float = 0.0
    relative: float = 0.0
    noise: float = 1e-9

    @property
    def is_stated(self) -> bool:
        return bool(self.absolute or self.relative)

    def allows(self, expected: complex, actual: complex) -> bool:
        if not (cmath.isfinite(expected) and cmath.isfinite(actual)):
            return expected == actual or (cmath.isnan(expected) and cmath.isnan(actual))
        size = abs(expected)
        allowed = min(_DEFAULT_RELATIVE * size, _DEFAULT_MOST)
        if self.is_stated:
            allowed = max(self.absolute, self.relative * size)
        return abs(expected - actual) <= max(allowed, _ROUNDING * size, self.noise)


@dataclass(frozen=True, repr=False)
class Changed:
    """The result of a function that works in place, with those arguments as it left them."""

    result: object
    arguments: tuple[Any, ...]

    def __repr__(self) -> str:
        noun = "argument" if len(self.arguments) == 1 else "arguments"
        left = ", ".join(map(literal, self.arguments))
        return f"{literal(self.result)} and leaves its {noun} as {left}"


_DEFAULT_TOLERANCE = Tolerance()


def _number(value: Any) -> Any:
    """The value as a number, or None. A bool is not one."""
    if isinstance(value, Printed):
        if fraction := _FRACTION.fullmatch(value.text):
            return Fraction(int(fraction[1]), int(fraction[2]))
        return Decimal(decimal[1]) if (decimal := _DECIMAL.fullmatch(value.text)) else None
    return value if type(value) in _NUMBERS else None


def _same_number(expected: Any, actual: Any, tolerance: Tolerance) -> bool:
    """An exact reference wants an exact answer: a float that lost a digit of it is wrong."""
    is_rounded = isinstance(expected, float | complex) or (
        tolerance.is_stated and not (type(expected) is type(actual) is int)
    )
    try:
        return expected == actual or (
            is_rounded and tolerance.allows(complex(expected), complex(actual))
        )
    except OverflowError:
        return False


def same(expected: Any, actual: Any, tolerance: Tolerance = _DEFAULT_TOLERANCE) -> bool:
    """Equality that is aware of types at every depth, except between numbers."""
    kind = type(expected)
    if kind is type(actual) and (kind is int or kind is str or kind is bool):
        return bool(expected == actual)
    if (number := _number(expected)) is not None:
        return (other := _number(actual)) is not None and _same_number(number, other, tolerance)
    if kind is not type(actual):
        return False
    if kind is list or kind is tuple:
        return len(expected) == len(actual) and all(map(same, expected, actual, repeat(tolerance)))
    if kind is dict:
        return expected.keys() == actual.keys() and (
            same(set(expected), set(actual))
            and all(same(value, actual[key], tolerance) for key, value in expected.items())
        )
    if kind is set or kind is frozenset:
        return same_items(expected, actual, tolerance)
    return bool(expected == actual)


def _sort_key(value: Any) -> tuple[Any, ...]:
    """Orders any values, and puts those that agree side by side."""
    if (number := _number(value)) is not None:
        return 0, number.real
    if isinstance(value, list | tuple):
        return 1, list(map(_sort_key, value))
    if isinstance(value, set | frozenset | dict):
        return 2, sorted(map(_sort_key, value.items() if isinstance(value, dict) else value))
    return 3, literal(value)


def same_items(expected: Any, actual: Any, tolerance: Tolerance = _DEFAULT_TOLERANCE) -> bool:
    """Whether two collections hold the same items, as often, in whatever order."""
    if len(expected) != len(actual):
        return False
    try:
        return same(sorted(expected, key=_sort_key), sorted(actual, key=_sort_key), tolerance)
    except ArithmeticError:  # A Decimal cannot be ordered against a NaN.
        return False


def literal(value: Any, *, canonical: bool = False) -> str:
    """A repr that is the same in every process. `canonical` ignores dict order and rounding."""
    kind = type(value)
    if kind is int and value.bit_length() > 4096:
        return hex(value)
    if kind is float and canonical:
        return f"{value + 0.0:.6e}"
    if kind is dict:
        pairs = [
            f"{literal(key, canonical=canonical)}: {literal(item, canonical=canonical)}"
            for key, item in value.items()
        ]
        return "{" + ", ".join(sorted(pairs) if canonical else pairs) + "}"
    if kind not in (list, tuple, set, frozenset) or not value:
        return repr(value)
    items = [literal(item, canonical=canonical) for item in value]
    if kind is list:
        return f"[{', '.join(items)}]"
    if kind is tuple:
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
    braces = "{" + ", ".join(sorted(items)) + "}"
    return braces if kind is set else f"frozenset({braces})"


def show(result: object) -> str:
    """A result as a prompt gives it."""
    if isinstance(result, Raised):
        return result.name
    text = literal(result)
    return text if len(text) <= _MAX_SHOWN_CHARS else text[:_MAX_SHOWN_CHARS] + "..."
