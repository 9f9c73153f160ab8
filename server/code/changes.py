"""The smallest change between two programs, and whether it has the form that a bug must have."""

import ast
import bisect
import heapq
import itertools
import math
import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal, get_args

from sparring.server.code import syntax
from sparring.server.code.syntax import fingerprint, walk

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


MAX_CHANGED_NODES = 12
FAMILY_HINTS = {
    "comparison": "Change a comparison.",
    "arithmetic": "Change an arithmetic operator.",
    "boundary": "Make an off-by-one error.",
    "boolean": "Change an `and`, `or`, `not`, `True` or `False`.",
    "constant": "Change a constant.",
    "variable": "Use the wrong variable.",
    "call": "Call the wrong function, or swap its arguments.",
    "statement": "Remove or replace a statement.",
}

_CONDITIONS = (ast.IfExp, ast.BoolOp, ast.Compare, ast.Dict, ast.Lambda)
_MAX_NEW_TEXT = 3
_TOO_LARGE = "it changes more than one small piece of the code"
_SAFE_BUILTINS = """
    abs all any bool chr dict divmod enumerate filter float int len list map max min ord pow range
    reversed round set sorted str sum tuple zip
"""
_KNOWN_KEYWORDS = frozenset({"default", "key", "maxsplit", "ndigits", "reverse", "sep", "start"})
_KNOWN_ATTRIBUTES = frozenset(
    name
    for owner in (str, list, dict, set, int, math, re, heapq, bisect, itertools)
    for name in dir(owner)
    if not name.startswith("_")
)


class InvalidBug(Exception):
    """The message completes the sentence "The bug is not valid: ..."."""


def _restore_signatures(original: ast.Module, proposed: ast.Module) -> None:
    """Type hints are form, and are put back. Names, order and defaults are substance."""
    proposed_functions = syntax.functions(proposed.body)
    for name, old in syntax.functions(original.body).items():
        new = proposed_functions.get(name)
        if new is None or syntax.call_form(old) != syntax.call_form(new):
            raise InvalidBug(f"it changes the signature of `{name}`")
        new.args, new.returns = old.args, old.returns


def _imports(module: ast.Module) -> set[str]:
    statements = syntax.blocks_in(module)
    return {ast.dump(node) for node in statements if isinstance(node, ast.Import | ast.ImportFrom)}


def _check_vocabulary(original: ast.Module, change: Change) -> None:
    """With no new names or text, a bug can reach no clock, and has little room for a note."""
    words = set(re.findall(r"\w+", ast.unparse(original) + _SAFE_BUILTINS))
    texts = [text for text in syntax.constants(change.old) if isinstance(text, str)]
    for node in ast.walk(change.new) if change.new else ():
        match node:
            case ast.Name(id=name) | ast.arg(arg=name) if name not in words:
                raise InvalidBug(f"it uses the new name `{name:.40}`")
            case ast.Attribute(attr=name) if name not in words | _KNOWN_ATTRIBUTES:
                raise InvalidBug(f"it uses the new name `{name:.40}`")
            case ast.keyword(arg=str(name)) if name not in words | _KNOWN_KEYWORDS:
                raise InvalidBug(f"it uses the new name `{name:.40}`")
            case ast.Constant(value=str(text) | bytes(text)) if len(text) > _MAX_NEW_TEXT:
                if not any(_is_retouched(old, text) for old in texts):
                    raise InvalidBug("it adds new text")


def _is_retouched(old: str, new: str | bytes) -> bool:
    if len(new) - len(old) > _MAX_NEW_TEXT:
        return False
    kept = sum(block.size for block in SequenceMatcher(None, old, new).get_matching_blocks())
    return len(new) - kept <= _MAX_NEW_TEXT


def check_form(right: str, code: str) -> tuple[str, Change]:
    """The bug in standard form, and what it changes. Raises InvalidBug."""
    original, proposed = syntax.parse(right), syntax.parse(code)
    _restore_signatures(original, proposed)
    if fingerprint(original) == fingerprint(proposed):
        raise InvalidBug("the code is unchanged")
    if _imports(proposed) - _imports(original):
        raise InvalidBug("it adds an import")
    before, after = walk(original), walk(proposed)
    if sum(isinstance(n, ast.stmt) for n in after) > sum(isinstance(n, ast.stmt) for n in before):
        raise InvalidBug("it adds a statement")
    if len(after) > 2 * len(before) + 4 * MAX_CHANGED_NODES:  # Saves comparing two large trees.
        raise InvalidBug(_TOO_LARGE)
    change = find_change(original, proposed)
    spread = isinstance(change.old, ast.Module | ast.FunctionDef) and change.new is not None
    if spread or change.size > MAX_CHANGED_NODES:
        raise InvalidBug(_TOO_LARGE)
    _check_vocabulary(original, change)
    return syntax.unparse(proposed.body), change


def _count(tree: ast.AST, kinds: type | tuple[type, ...]) -> int:
    return sum(isinstance(node, kinds) for node in ast.walk(tree))


def check_adds_no_condition(right: str, code: str) -> None:
    """With a condition or a few constants, a bug could tell the examples apart by rote."""
    original, proposed = syntax.parse(right), syntax.parse(code)
    if _count(proposed, _CONDITIONS) > _count(original, _CONDITIONS):
        raise InvalidBug("it adds a condition")
    if _count(proposed, ast.Constant) > _count(original, ast.Constant) + 1:
        raise InvalidBug("it adds more than one constant")
