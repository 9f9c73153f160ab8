"""The smallest subtree that differs between two programs, its size and its family."""

import ast
from dataclasses import dataclass
from typing import Literal, get_args

from sparring.server.functions.trees import fingerprint, walk

Family = Literal[
    "comparison", "arithmetic", "boundary", "boolean", "constant", "variable", "call", "statement"
]
FAMILIES: tuple[Family, ...] = get_args(Family)

_STRICTNESS = ({ast.Lt, ast.LtE}, {ast.Gt, ast.GtE})


def _equal(old: object, new: object) -> bool:
    if isinstance(old, ast.AST) and isinstance(new, ast.AST):
        return old is new or fingerprint(old) == fingerprint(new)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_equal, old, new))
    return type(old) is type(new) and old == new


def _terms(node: ast.AST | None) -> list[ast.AST]:
    return [n for n in walk(node) if isinstance(n, ast.expr | ast.stmt)] if node else []


def _wraps(outer: ast.AST | None, inner: ast.AST | None) -> bool:
    return any(_equal(node, inner) for node in _terms(outer)[1:])


@dataclass(frozen=True)
class Change:
    """`new` takes the place of `old`. It is None where a statement is removed."""

    old: ast.AST
    new: ast.AST | None

    @property
    def size(self) -> int:
        """The expressions and statements involved, less those that the other side keeps whole."""
        return max(_unshared(self.old, self.new), _unshared(self.new, self.old))

    @property
    def family(self) -> Family:
        old, new = self.old, self.new
        outer = new if _wraps(new, old) else old
        match old, new:
            case ast.AugAssign(), ast.AugAssign():
                return "arithmetic"
            case ast.stmt(), _:
                return "statement"
            case ast.Constant(value=bool()), ast.Constant():
                return "boolean"
            case ast.Constant(), ast.Constant():
                return "constant"
            case ast.Name(), ast.Name():
                return "variable"
            case ast.Compare(ops=before), ast.Compare(ops=after):
                pairs = [{type(a), type(b)} for a, b in zip(before, after, strict=False)]
                return "boundary" if any(pair in _STRICTNESS for pair in pairs) else "comparison"
            case ast.BinOp(), ast.BinOp() if not (_wraps(old, new) or _wraps(new, old)):
                return "arithmetic"
        match outer:
            case ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
                return "boolean"
            case ast.BinOp(op=ast.Add() | ast.Sub(), right=ast.Constant(value=1)):
                return "boundary"
            case ast.Subscript() | ast.Slice():
                return "boundary"
            case ast.Call() | ast.Attribute():
                return "call"
            case ast.Compare():
                return "comparison"
            case ast.Name():
                return "variable"
            case ast.Constant():
                return "constant"
        return "arithmetic"


def _unshared(node: ast.AST | None, other: ast.AST | None) -> int:
    kept = {fingerprint(term) for term in _terms(other)}

    def count(node: ast.AST) -> int:
        is_term = isinstance(node, ast.expr | ast.stmt)
        if is_term and fingerprint(node) in kept:
            return 0
        return is_term + sum(map(count, ast.iter_child_nodes(node)))

    return count(node) if node else 0


def _differences(old: ast.AST, new: ast.AST) -> list[tuple[object, object]]:
    pairs: list[tuple[object, object]] = []
    for field in old._fields:
        before, after = getattr(old, field, None), getattr(new, field, None)
        if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
            pairs += zip(before, after, strict=True)
        else:
            pairs.append((before, after))
    return [pair for pair in pairs if not _equal(*pair)]


def _removed_statement(before: list[object], after: list[object]) -> ast.stmt | None:
    for at, statement in enumerate(before):
        if isinstance(statement, ast.stmt) and _equal(before[:at] + before[at + 1 :], after):
            return statement
    return None


def find_change(old: ast.AST, new: ast.AST) -> Change:
    """Descend for as long as the two trees, which must differ, differ in one place only."""
    differences = _differences(old, new) if type(old) is type(new) else []
    if len(differences) == 1:
        match differences[0]:
            case (list(before), list(after)) if removed := _removed_statement(before, after):
                return Change(removed, None)
            case (ast.AST() as before, ast.AST() as after) if before._fields or after._fields:
                renames_call = isinstance(old, ast.Call) and before is old.func
                if not (renames_call and isinstance(before, ast.Name)):
                    return find_change(before, after)
            case (ast.stmt() as before, ast.stmt() as after):
                return Change(before, after)
    return Change(old, new)
