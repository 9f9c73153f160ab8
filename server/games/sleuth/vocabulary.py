"""The operations that the synthesiser composes. Each is an expression in `X`."""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import permutations
from typing import Any

# What an operation may raise on a value that it does not suit.
FAILURES = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

_NUMBERS = range(1, 13)
_COMMON_LETTERS = "etaoinsrl"

NUMBER_MAPS = [
    "X",
    "-X",
    "abs(X)",
    "X ** 2",
    "X ** 3",
    *(
        form.format(k)
        for form in ("X + {}", "X - {}", "X * {}", "X // {}", "X % {}", "min(X, {})", "max(X, {})")
        for k in _NUMBERS
    ),
    "max(X, 0)",
]
NUMBER_TESTS = [
    *(f"X % {k} {sign} 0" for k in range(2, 8) for sign in ("==", "!=")),
    *(f"X {sign} {k}" for k in range(14) for sign in (">", "<", "!=")),
    "X >= 0",
]
DIGITS = ["len(str(abs(X)))", "sum(map(int, str(abs(X))))", "X * (X + 1) // 2", "bin(X).count('1')"]
PAIRS = [
    "X + Y",
    "X - Y",
    "X * Y",
    "max(X, Y)",
    "min(X, Y)",
    "abs(X - Y)",
    "X // Y",
    "X % Y",
    "math.gcd(X, Y)",
    *(form.format(k) for form in ("{} * X + Y", "X - {} * Y") for k in range(2, 10)),
]

SLICES = [
    form.format(k) for form in ("X[:{}]", "X[-{}:]", "X[{}:]", "X[:-{}]") for k in range(1, 9)
]
REARRANGEMENTS = ["X[::-1]", "X[::2]", "sorted(set(X))", "list(dict.fromkeys(X))"]
FOLDS = ["X", "sorted(X)", "sum(X)", "len(X)", "max(X, default=0)", "min(X, default=0)"]
WHOLE_VALUES = ["len(set(X))", "X == X[::-1]", "math.prod(X)", "X == sorted(X)", "sorted(X)"]

STRING_STEPS = [
    "X",
    *(f"X.{method}()" for method in ("upper", "lower", "title", "swapcase", "strip")),
    "X[::-1]",
    *SLICES,
    *(
        f"''.join([c for c in X if {test}])"
        for test in ("c.isalpha()", "c.isdigit()", "c.isupper()", "c.islower()", "c in 'aeiou'")
    ),
    *(f"X.replace({letter!r}, '')" for letter in _COMMON_LETTERS + " "),
    *(f"X.replace({old!r}, {new!r})" for old, new in permutations(_COMMON_LETTERS, 2)),
    *(f"X.ljust({k}, {letter!r})" for k in range(2, 10) for letter in _COMMON_LETTERS),
]


def _for_each_letter(*forms: str) -> list[str]:
    return [form.format(repr(letter)) for form in forms for letter in _COMMON_LETTERS]


# By the type of the result.
STRING_ENDINGS: dict[type, list[str]] = {
    str: ["X", "X * 2", "X * 3", "X * 4", *_for_each_letter("X + {}", "{} + X")],
    int: ["len(X)", "len(X.split())", *_for_each_letter("X.count({})", "X.find({})")],
    bool: [
        "X == X[::-1]",
        *(f"len(X) > {k}" for k in range(10)),
        *_for_each_letter("{} in X", "X.startswith({})", "X.endswith({})"),
    ],
    list: ["X.split()", "list(X)"],
}


def applied(operation: str, operand: str) -> str:
    return operation.replace("X", operand if operand.isidentifier() else f"({operand})")


@lru_cache(maxsize=4096)
def compiled(parameters: str, expression: str) -> Callable[..., Any]:
    """Only for expressions built from this module's text: never for a player's or a task's."""
    function: Callable[..., Any] = eval(f"lambda {parameters}: {expression}", {"math": math})
    return function
