"""The form that a proposer's bug must have: one small change, with no room for a trick."""

import ast
import bisect
import heapq
import itertools
import math
import re
from difflib import SequenceMatcher

from sparring.server.functions import syntax
from sparring.server.functions.changes import Change, find_change
from sparring.server.functions.trees import fingerprint, walk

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
