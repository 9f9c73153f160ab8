"""Enumerates the expressions that fit a view's probes. Each operation is an expression in `X`."""

import ast
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, permutations, product
from operator import eq
from typing import Any

from sparring.server.code import syntax
from sparring.server.functions.compare import same
from sparring.server.functions.task import Arguments
from sparring.server.games.sleuth.box import parameter_names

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

Example = tuple[Arguments, Any]

# An expression, and its value on each example.
Term = tuple[str, tuple[Any, ...]]

_MAX_NUMBER_ARGUMENTS = 3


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


def _literal_value(text: str) -> Any:
    (statement,) = syntax.parse(text).body
    return ast.literal_eval(getattr(statement, "value", statement))


def examples_in(view: dict[str, Any]) -> list[Example]:
    """The probes that gave a plain value, shown whole."""
    examples = []
    for probe in view["probes"]:
        with suppress(SyntaxError, ValueError):
            examples.append(
                (_literal_value(f"({probe['input']},)"), _literal_value(probe["output"]))
            )
    return examples


def _extended(terms: Iterable[Term], operations: Sequence[str]) -> Iterator[Term]:
    functions = [(operation, compiled("X", operation)) for operation in operations]
    for source, values in terms:
        for operation, function in functions:
            try:
                results = tuple(map(function, values))
            except FAILURES:
                continue
            yield source if operation == "X" else applied(operation, source), results


def _fitting(terms: Iterable[Term], outputs: Sequence[Any]) -> Iterator[str]:
    return (source for source, values in terms if all(map(same, outputs, values)))


def _mask(flags: Iterable[object]) -> int:
    return sum(1 << at for at, flag in enumerate(flags) if flag)


def _numbers(arguments: list[Term], outputs: Sequence[Any]) -> Iterator[str]:
    pairs, orders = list[Term](), list[Term]()
    for (x, xs), (y, ys) in permutations(arguments, 2):
        for terms, forms in ((pairs, PAIRS), (orders, ("X > Y", "X >= Y", "X == Y"))):
            for form in forms:
                try:
                    values = tuple(map(compiled("X, Y", form), xs, ys))
                except FAILURES:
                    continue
                terms.append((form.replace("X", x).replace("Y", y), values))
    tests = [*orders, *_extended(arguments, NUMBER_TESTS)]
    everywhere = (1 << len(outputs)) - 1
    masks = [(source, _mask(values)) for source, values in tests]
    if type(outputs[0]) is bool:
        yield from _fitting(chain(tests, _extended(pairs, NUMBER_TESTS)), outputs)
        wanted = _mask(outputs)
        for (first, one), (second, other) in product(masks, repeat=2):
            if first < second and wanted in (one & other, one | other):
                yield f"{first} {'and' if one & other == wanted else 'or'} {second}"
        return
    simple = [*_extended(arguments, NUMBER_MAPS + DIGITS), *pairs]
    yield from _fitting(chain(simple, _extended(pairs, NUMBER_MAPS)), outputs)
    right = [(source, _mask(map(same, outputs, values))) for source, values in simple]
    for test, holds in masks:
        if 0 < holds < everywhere:
            then = [source for source, mask in right if mask & holds == holds]
            otherwise = [source for source, mask in right if mask | holds == everywhere]
            yield from (f"{a} if {test} else {b}" for a, b in product(then[:4], otherwise[:4]))


def _strings(argument: Term, outputs: Sequence[Any]) -> Iterator[str]:
    endings = [(e, compiled("X", e)) for e in STRING_ENDINGS.get(type(outputs[0]), [])]
    steps = [(step, compiled("X", step)) for step in STRING_STEPS]
    examples = range(len(outputs))
    doubtful = 0  # The example that last ruled a candidate out is likely to rule out the next.
    for source, values in _extended([argument], STRING_STEPS) if endings else ():
        if source != argument[0] and values == argument[1]:
            continue
        for step, change in steps if source != argument[0] else steps[:1]:
            changed = change(values[doubtful])
            for ending, end in endings:
                if end(changed) != outputs[doubtful]:
                    continue
                wrong = next(
                    (at for at in examples if end(change(values[at])) != outputs[at]), None
                )
                if wrong is None:
                    yield applied(ending, applied(step, source))
                else:
                    doubtful, changed = wrong, change(values[wrong])


def _selections(name: str, values: Sequence[Any]) -> Iterator[Term]:
    """The end of a comprehension over the collection's numbers, with the numbers that it takes."""
    views = ["X.values()"]
    if not isinstance(values[0], dict):
        views = [
            "X",
            "X[1:]",
            "X[:-1]",
            *(f"X[{s}]" for k in (2, 3, 4) for s in (f":{k}", f"-{k}:")),
        ]
    for source, items in _extended([(name, tuple(values))], views):
        yield f"for x in {source}", tuple(map(list, items))
        for test in NUMBER_TESTS:
            keep = compiled("X", test)
            kept = tuple(list(filter(keep, numbers)) for numbers in items)
            yield f"for x in {source} if {applied(test, 'x')}", kept


def _folds(argument: Term, outputs: Sequence[Any]) -> Iterator[str]:
    kind = type(outputs[0])
    folds = ["any(X)", "all(X)"] if kind is bool else FOLDS
    folds = [fold for fold in folds if type(compiled("X", fold)([1])) is kind]
    maps = NUMBER_TESTS if kind is bool else NUMBER_MAPS
    forms = [
        (fold, change, compiled("items", applied(fold, f"[{applied(change, 'x')} for x in items]")))
        for change in maps
        for fold in folds
    ]
    for clause, selected in _selections(*argument) if forms else ():
        if kind is not bool or " if " not in clause:
            for fold, change, function in forms:
                for items, output in zip(selected, outputs, strict=True):
                    if function(items) != output:
                        break
                else:
                    yield fold.replace("X", f"[{applied(change, 'x')} {clause}]")


def _entries(argument: Term, outputs: Sequence[Any]) -> Iterator[str]:
    name, dicts = argument
    loop = f"for k, x in {name}.items()"

    def fits(results: Iterable[object]) -> bool:
        return all(map(eq, results, outputs))

    for test in ["True", *NUMBER_TESTS]:
        keep, condition = compiled("X", test), applied(test, "x")
        if fits([k for k, x in d.items() if keep(x)] for d in dicts):
            yield f"[k {loop} if {condition}]"
        for change in NUMBER_MAPS if type(outputs[0]) is dict else ():
            to, value = compiled("X", change), applied(change, "x")
            if fits({k: to(x) for k, x in d.items() if keep(x)} for d in dicts):
                yield f"{{k: {value} {loop} if {condition}}}"
            if fits({k: to(x) if keep(x) else x for k, x in d.items()} for d in dicts):
                yield f"{{k: {value} if {condition} else x {loop}}}"


def _holds_numbers(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value
    return isinstance(value, list | dict) and all(type(item) is int for item in items)


def explanations(examples: Sequence[Example]) -> Iterator[str]:
    """Expressions in the neutral argument names."""
    if not examples:
        return
    # A long output is the least likely to be matched by chance, so it is checked first.
    inputs, outputs = zip(*sorted(examples, key=lambda e: -len(repr(e[1]))), strict=True)
    columns = list(zip(*inputs, strict=True))
    arguments = list(zip(parameter_names(len(columns)), columns, strict=True))
    numbers = [term for term in arguments if all(type(value) is int for value in term[1])]
    if numbers:
        yield from _numbers(numbers[:_MAX_NUMBER_ARGUMENTS], outputs)
    for argument in arguments:
        values = argument[1]
        kinds = set(map(type, values))
        if kinds in ({str}, {list}, {dict}):
            whole = REARRANGEMENTS + WHOLE_VALUES + SLICES
            yield from _fitting(_extended([argument], whole), outputs)
        if kinds == {str}:
            yield from _strings(argument, outputs)
        elif len(kinds) == 1 and all(map(_holds_numbers, values)):
            yield from _folds(argument, outputs)
            if kinds == {dict}:
                yield from _entries(argument, outputs)
