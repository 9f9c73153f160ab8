"""Whether two results are the same, and how a result is shown."""

import cmath
from typing import Any

from sparring.server.sandbox import Raised

_RELATIVE_TOLERANCE = 1e-6
_ABSOLUTE_TOLERANCE = 1e-9
_MAX_SHOWN_CHARS = 200


def same(expected: Any, actual: Any) -> bool:
    """Equality that is aware of types at every depth, and tolerant of float rounding."""
    kind = type(expected)
    if kind is not type(actual):
        return False
    if kind is float or kind is complex:
        return (cmath.isnan(expected) and cmath.isnan(actual)) or cmath.isclose(
            expected, actual, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE
        )
    if kind is list or kind is tuple:
        return len(expected) == len(actual) and all(map(same, expected, actual))
    if kind is dict:
        return same(set(expected), set(actual)) and all(
            same(value, actual[key]) for key, value in expected.items()
        )
    if kind is set or kind is frozenset:
        twins = {item: item for item in actual}
        return expected == actual and all(same(item, twins[item]) for item in expected)
    return bool(expected == actual)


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
        return f"({', '.join(items)}{',' * (len(items) == 1)})"
    braces = "{" + ", ".join(sorted(items)) + "}"
    return braces if kind is set else f"frozenset({braces})"


def show(result: object) -> str:
    """A result as a prompt gives it."""
    if isinstance(result, Raised):
        return result.name
    text = literal(result)
    return text if len(text) <= _MAX_SHOWN_CHARS else text[:_MAX_SHOWN_CHARS] + "..."
