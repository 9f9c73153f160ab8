"""Draws whole argument lists for a function, from its type hints and its examples."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice, permutations
from random import Random
from typing import Any

from sparring.server.code import syntax
from sparring.server.code.syntax import constants, parse
from sparring.server.functions.compare import literal
from sparring.server.functions.inputs import shapes
from sparring.server.functions.task import Arguments, Function, Relation, Unusable

_SCALARS: dict[str, list[Any]] = {
    "int": [3, 0, -7, 12, 1, 20, 5],
    "float": [2.5, 0.0, -7.25, 12.0, 0.5],
    "bool": [True, False],
    "str": ["hello world", "", "level", "Two Words", "a1 b22", "no, Stop!"],
    "bytes": [b"abc", b"", b"\x00\xff"],
}
_COLLECTIONS: dict[str, type] = {
    "list": list,
    "sequence": list,
    "iterable": list,
    "collection": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
}


def _name(node: ast.expr) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", "")).lower()


def _windows(values: list[Any]) -> list[list[Any]]:
    return [list(islice(cycle(values), start, end)) for start, end in ((0, 3), (0, 0), (2, 7))]


def samples_for(hint: ast.expr | None) -> list[Any]:
    """Values of the hinted type, or none if it is not a plain type."""
    match hint:
        case ast.Constant(value=None):
            return [None]
        case ast.Constant(value=str(text)):
            try:
                (statement,) = parse(text).body
            except (SyntaxError, ValueError):
                return []
            return samples_for(statement.value) if isinstance(statement, ast.Expr) else []
        case ast.BinOp(op=ast.BitOr()):
            return samples_for(hint.left) + samples_for(hint.right)
        case ast.Subscript():
            inner = hint.slice.elts if isinstance(hint.slice, ast.Tuple) else [hint.slice]
            return _generic(_name(hint.value), inner)
        case ast.Name() | ast.Attribute():
            name = _name(hint)
            return _SCALARS.get(name) or _generic(name, [])
    return []


def conform(value: Any, hint: ast.expr | None) -> Any:
    """A JSON value as its hint wants it, since JSON has no tuples or sets.

    Raises TypeError for text where the hint wants a number.
    """
    kinds = {type(sample) for sample in samples_for(hint)} - {type(None)}
    if isinstance(value, str) and kinds and kinds <= {int, float, bool}:
        raise TypeError(f"{value!r:.40} is text, but its hint asks for a number")
    if isinstance(value, list) and len(kinds) == 1 and kinds <= {tuple, set, frozenset}:
        return kinds.pop()(value)
    return value


def choices_for(hint: ast.expr | None) -> list[Any]:
    """The values of a `Literal[...]` hint."""
    is_literal = isinstance(hint, ast.Subscript) and _name(hint.value) == "literal"
    return constants(hint) if hint and is_literal else []


def _generic(name: str, inner: list[ast.expr]) -> list[Any]:
    if name == "literal":
        return [value for node in inner for value in constants(node)]
    repeated = not inner or constants(inner[-1]) == [...]
    parts = [samples_for(node) for node in inner]
    if name in ("optional", "union"):
        return [value for part in parts for value in part] + [None] * (name == "optional")
    if name == "annotated" and parts:
        return parts[0]
    try:
        if name == "tuple" and not repeated:
            return list(islice(zip(*map(cycle, parts), strict=False), 6))
        if name in _COLLECTIONS:
            items = parts[0] if parts else _SCALARS["int"]
            return [_COLLECTIONS[name](window) for window in _windows(items)] if items else []
        if name in ("dict", "mapping"):
            keys, values = parts if len(parts) == 2 else (_SCALARS["str"], _SCALARS["int"])
            pairs = list(zip(keys, cycle(values), strict=False))
            return [dict(window) for window in _windows(pairs)] if pairs else []
    except TypeError:  # An unhashable key or set item.
        pass
    return []


# With fewer examples than this, they say too little to narrow a type hint or to show a relation.
_ENOUGH_EXAMPLES = 3
_STAND_INS = 10
_TRIES_FOR_RELATIONS = 10
_SIZED = (list, tuple, str)


class NoInputs(Unusable):
    """Neither a hint nor an example says what a parameter takes."""


def _with_enough_examples(function: Function) -> Function:
    """The first of its stated inputs stand in for the examples that it lacks."""
    if len(function.examples) >= _ENOUGH_EXAMPLES or not function.stated.inputs:
        return function
    return replace(function, examples=function.examples + function.stated.inputs[:_STAND_INS])


def parameter_samples(function: Function) -> list[list[Any]]:
    """For each argument that calls are given, the values that stand for its domain."""
    definition = syntax.functions(syntax.parse(function.code).body)[function.entry_point]
    parameters = syntax.parameters(definition)
    hinted = [samples_for(parameter.annotation) for parameter in parameters]
    required = len(parameters) - len(definition.args.defaults)
    if not function.examples and not all(hinted[:required]) and function.stated.inputs:
        return parameter_samples(_with_enough_examples(function))
    if function.examples:
        arity = max(map(len, function.examples))
        columns = [
            [call[at] for call in function.examples if at < len(call)] for at in range(arity)
        ]
        if len(function.examples) < _ENOUGH_EXAMPLES:
            for column, extra in zip(columns, hinted, strict=False):
                column += extra
        return columns
    for at, parameter in enumerate(parameters):
        if not hinted[at] and at >= required:
            return hinted[:at]
        if not hinted[at]:
            raise NoInputs(
                f"no way to draw inputs: give {parameter.arg!r} a plain type hint, or add examples"
            )
    return hinted


class InputGenerator:
    """Every input of a task comes from here."""

    def __init__(self, function: Function) -> None:
        self._only = function.examples if function.stated.only_inputs else None
        self._relations = function.contract.relations
        function = _with_enough_examples(function)
        module = syntax.parse(function.code)
        parameters = syntax.parameters(syntax.functions(module.body)[function.entry_point])
        landmarks = syntax.constants(module)
        columns = parameter_samples(function)
        self._draws = [shapes.infer(column, landmarks) for column in columns]
        self._fixed: set[int] = set()
        for at, parameter in enumerate(parameters[: len(columns)]):
            if choices := choices_for(parameter.annotation):
                self._draws[at] = shapes.one_of(choices)
                self._fixed.add(at)
        self._examples = [call for call in function.examples if len(call) == len(columns)]
        self._lowest = [min((v for v in column if type(v) is int), default=0) for column in columns]
        self._lengths = length_relations([*self._examples, *function.stated.inputs])
        said_sorted = re.search(r"\b(?:a|the|given|two) sorted\b", function.description)
        self._sorted = _sorted_positions(self._examples) if said_sorted else []

    def _is_inside(self, arguments: Arguments) -> bool:
        return all(relation.holds(arguments) for relation in self._relations)

    def draw(self, rng: Random) -> Arguments:
        for _ in range(_TRIES_FOR_RELATIONS):
            if self._is_inside(arguments := self._attempt(rng)):
                return arguments
        return rng.choice(self._examples)

    def _attempt(self, rng: Random) -> Arguments:
        values = [draw(rng) for draw in self._draws]
        if len(values) > 1:
            roll = rng.random()
            if roll < 0.2 and self._examples:
                example = rng.choice(self._examples)
                values = [rng.choice(pair) for pair in zip(values, example, strict=True)]
            elif roll > 0.7:
                self._relate(values, rng)
        self._match_lengths(values)
        for at in self._sorted:
            with suppress(TypeError):
                values[at] = sorted(values[at])
        return self.moved_inside(tuple(values), self._relations, rng)

    def moved_inside(
        self, arguments: Arguments, relations: Sequence[Relation], rng: Random
    ) -> Arguments:
        """The arguments with as little changed as makes the relations hold, where that can be."""
        values = list(arguments)
        for relation in relations:
            if not relation.holds(tuple(values)):
                relation.impose(values, rng)
                self._match_lengths(values)
        is_kept = all(values[at] == arguments[at] for at in self._fixed)
        return tuple(values) if is_kept else arguments

    def _match_lengths(self, values: list[Any]) -> None:
        for at, other in self._lengths:
            if type(values[at]) is int:
                values[at] = len(values[other])
            else:
                length = min(len(values[at]), len(values[other]))
                values[at], values[other] = values[at][:length], values[other][:length]

    def _relate(self, values: list[Any], rng: Random) -> None:
        """Make one argument out of another: chance rarely gives a member, a copy or an anagram."""
        at, other = rng.sample(range(len(values)), 2)
        value, origin = values[at], values[other]
        options = []
        if isinstance(origin, list | tuple | dict) and origin:
            options.append(rng.choice(list(origin)))
        if isinstance(origin, str) and isinstance(value, str):
            start = rng.randrange(len(origin) or 1)
            options.append(origin[start : start + len(value)])
            if len(value) > 1:
                options += [origin, "".join(rng.sample(origin, len(origin)))]
        elif type(origin) is type(value) and _kind(origin) == _kind(value):
            options.append(origin)
        options = [
            option
            for option in options
            if type(option) is type(value)
            and (option if type(option) is not int else option >= min(1, self._lowest[at]))
        ]
        if options and at not in self._fixed:
            values[at] = rng.choice(options)

    def draw_distinct(self, rng: Random, attempts: int) -> list[Arguments]:
        """The examples, then whatever new inputs that many draws give."""
        drawn = self._only
        if drawn is None:
            drawn = (*self._examples, *(self.draw(rng) for _ in range(attempts)))
        return list({literal(arguments): arguments for arguments in drawn}.values())


def _kind(value: Any) -> object:
    if isinstance(value, list | tuple | set | dict):
        return {type(item) for item in value}
    return type(value)


def length_relations(examples: Sequence[Arguments]) -> list[tuple[int, int]]:
    """Pairs of positions where the first is the length of the second, or is as long as it."""
    if len(examples) < _ENOUGH_EXAMPLES or len(set(map(len, examples))) > 1:
        return []

    def holds(value: Any, other: Any) -> bool:
        if not isinstance(other, _SIZED):
            return False
        if type(value) is int:
            return value == len(other)
        return isinstance(value, _SIZED) and len(value) == len(other)

    pairs = [
        (at, other)
        for at, other in permutations(range(len(examples[0])), 2)
        if all(holds(call[at], call[other]) for call in examples)
        and len({(type(call[at]), type(call[other])) for call in examples}) == 1
    ]
    # Sequences are cut to one length before any length is measured.
    return sorted(pairs, key=lambda pair: type(examples[0][pair[0]]) is int)


def _sorted_positions(examples: Sequence[Arguments]) -> list[int]:
    return [
        at
        for at, column in enumerate(zip(*examples, strict=True))
        if all(
            isinstance(value, list)
            and all(isinstance(item, int | float) for item in value)
            and value == sorted(value)
            for value in column
        )
    ]
