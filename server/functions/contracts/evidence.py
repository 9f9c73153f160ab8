"""What a task offers as evidence of its domain: its examples, its description and its code."""

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from sparring.server.functions.task import Arguments, Relation

_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_USE_ORDER = {"range", "min", "max", "comb", "perm", "randint"}
_USE_NEIGHBOURS = {"groupby", "merge", "pairwise", "pop", "popleft", "index", "next"}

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


def _callee(node: ast.AST) -> str:
    callee = getattr(node, "func", None)
    return str(getattr(callee, "id", None) or getattr(callee, "attr", ""))


def _names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


@dataclass(frozen=True)
class Reliance:
    """What the code could rely on. Three examples often share a relation by chance.

    `counts` are the names that the code counts or indexes with, and not only looks for.
    """

    on_order: bool
    on_neighbours: bool
    counts: frozenset[str]

    @classmethod
    def of(cls, module: ast.Module) -> "Reliance":
        nodes = list(ast.walk(module))
        called = set(map(_callee, nodes))
        on_order = bool(called & _USE_ORDER) or any(
            isinstance(node, (*_ORDERINGS, ast.Sub, ast.Slice)) for node in nodes
        )
        on_neighbours = (
            bool(called & _USE_NEIGHBOURS)
            or any(name.startswith(("bisect", "insort")) for name in called)
            or any(isinstance(node, (*_ORDERINGS, ast.NotEq, ast.Subscript)) for node in nodes)
        )
        counts: set[str] = set()
        for node in nodes:
            if isinstance(node, ast.Slice | ast.BinOp):
                operands = ast.iter_child_nodes(node)
                counts.update(part.id for part in operands if isinstance(part, ast.Name))
            elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Name):
                counts.add(node.slice.id)
            elif isinstance(node, ast.Call) and _callee(node) in ("range", "pop"):
                counts.update(*map(_names_in, node.args))
            elif isinstance(node, ast.Call) and _callee(node) in ("nlargest", "nsmallest"):
                counts.update(*map(_names_in, node.args[:1]))
        return cls(on_order, on_neighbours, frozenset(counts))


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
