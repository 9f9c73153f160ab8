"""Turns a type hint into sample values, so that hints and examples shape inputs in one way."""

import ast
from itertools import cycle, islice
from typing import Any

from sparring.server.functions.syntax import constants, parse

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
