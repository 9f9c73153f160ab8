"""The bugs to try in a function: a person's slips, and removed branches and blocks."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from random import Random
from typing import Any

from more_itertools import chunked, flatten, interleave_longest, unique_everseen

from sparring.server.code import syntax
from sparring.server.code.changes import Change
from sparring.server.code.mutations import Edit, edits_in, places
from sparring.server.code.syntax import walk
from sparring.server.repos.sources import Snippet, lines_of
from sparring.server.repos.splicing import plain_tree, spliced, without_lines

BRANCH, BLOCK, TWO_FILES, IMPORTED = "branch", "block", "two_files", "imported"

_SMALL_FOR_EACH_LARGE = 3
_BLOCKS = (ast.For, ast.AsyncFor, ast.While, ast.With, ast.AsyncWith, ast.Try)


@dataclass(frozen=True)
class Candidate:
    """`code` takes the place of the function's lines."""

    family: str
    code: str


def _written(snippet: Snippet, edits: Iterable[Edit]) -> Iterator[Candidate]:
    for edit in edits:
        with suppress(SyntaxError):
            if code := spliced(snippet, edit.change, edit.apply()):
                yield Candidate(edit.change.family, code)


def small_bugs(snippet: Snippet, rng: Random) -> Iterator[Candidate]:
    """All of debug's single edits."""
    return _written(snippet, edits_in(ast.Module([plain_tree(snippet)], []), rng))


def _could_be_confused(old: ast.Name, name: str, function: ast.FunctionDef) -> bool:
    """Whether another variable is set by then, and looks like the same kind of thing."""
    nodes = walk(function)
    hints = {node.arg: node.annotation for node in nodes if isinstance(node, ast.arg)}
    stored = [
        node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]
    if name not in hints and not any(n.id == name and n.lineno < old.lineno for n in stored):
        return False
    objects = {getattr(node.value, "id", "") for node in nodes if isinstance(node, ast.Attribute)}
    types = {ast.unparse(hint) for one in (old.id, name) if (hint := hints.get(one))}
    is_alike = (old.id in objects) == (name in objects) and len(types) < 2
    return is_alike and {"self", "cls"}.isdisjoint([old.id, name])


def _is_plausible(edit: Edit, function: ast.FunctionDef) -> bool:
    """Nobody garbles a string, slices a result for no reason, or leaves a bare value on a line."""
    if isinstance(edit.parent, ast.Expr) and not isinstance(edit.change.new, ast.Call):
        return False
    match edit.change.old, edit.change.new:
        case (ast.Constant(value=str()), _) | (_, ast.Subscript(slice=ast.Slice())):
            return False
        case ast.Name() as old, ast.Name(id=name):
            return _could_be_confused(old, name, function)
        case ast.Attribute() | ast.Call(), ast.Name(id="self" | "cls"):
            return False
    return True


def _oversights(node: ast.AST, attributes: dict[str, list[str]]) -> Iterator[ast.AST]:
    """A forgotten argument, condition or term, or another attribute of the same object."""
    changed: Any
    if isinstance(node, ast.Call):
        for keyword in node.keywords:
            changed = copy(node)
            changed.keywords = [other for other in node.keywords if other is not keyword]
            yield changed
    elif isinstance(node, ast.BoolOp) and len(node.values) == 2:
        yield from node.values
    elif isinstance(node, ast.BinOp):
        yield node.left
    elif isinstance(node, ast.IfExp):
        yield from (node.body, node.orelse)
    elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        names = attributes.get(node.value.id, [])
        for name in names if node.attr in names else ():
            if name != node.attr:
                yield ast.Attribute(node.value, name, node.ctx)


def _plausible_bugs(snippet: Snippet, rng: Random) -> Iterator[Candidate]:
    function = plain_tree(snippet)
    module, found = ast.Module([function], []), list(places(function))
    attributes: dict[str, list[str]] = {}
    for _, field, _, node in found:
        if field != "func" and isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            attributes.setdefault(node.value.id, []).append(node.attr)
    oversights = [
        Edit(module, parent, field, index, Change(node, new))
        for parent, field, index, node in found
        for new in _oversights(node, attributes)
    ]
    rng.shuffle(oversights)
    slips = (edit for edit in edits_in(module, rng) if _is_plausible(edit, function))
    return _written(snippet, flatten(interleave_longest(chunked(slips, 2), chunked(oversights, 1))))


def _removable_lines(snippet: Snippet) -> Iterator[tuple[str, int, int]]:
    lines = lines_of(snippet.text)
    for node in syntax.blocks_in(plain_tree(snippet)):
        if isinstance(node, ast.If) and node.orelse:
            after_body = range((node.body[-1].end_lineno or 0) + 1, node.orelse[0].lineno + 1)
            first = next(
                n for n in after_body if lines[n - 1].lstrip().startswith(("else", "elif"))
            )
            branch = node.orelse[0]
            is_elif = isinstance(branch, ast.If) and lines[first - 1].lstrip().startswith("elif")
            last = branch.body[-1] if isinstance(branch, ast.If) and is_elif else node.orelse[-1]
            yield BRANCH, first, last.end_lineno or 0
        if isinstance(node, ast.Try) and len(node.handlers) > 1:
            yield from ((BRANCH, one.lineno, one.end_lineno or 0) for one in node.handlers)
        block = getattr(node, "body", [])
        for at, statement in enumerate(block if len(block) > 1 else ()):
            if isinstance(statement, _BLOCKS):
                yield BLOCK, statement.lineno, statement.end_lineno or 0
            elif at + 1 < len(block) > 2:
                yield BLOCK, statement.lineno, block[at + 1].end_lineno


def large_bugs(snippet: Snippet, rng: Random) -> Iterator[Candidate]:
    spans = [place for place in _removable_lines(snippet) if place[1] > snippet.node.lineno]
    for family, first, last in rng.sample(spans, len(spans)):
        code = without_lines(snippet, first, last)
        with suppress(SyntaxError):
            Snippet(snippet.header, code).parse()
            yield Candidate(family, code)


def candidates(snippet: Snippet, rng: Random) -> Iterator[Candidate]:
    """Each leaves the function's interface as it is, so that nothing changes at import."""
    small = chunked(_plausible_bugs(snippet, rng), _SMALL_FOR_EACH_LARGE)
    mixed = flatten(interleave_longest(small, chunked(large_bugs(snippet, rng), 1)))
    for candidate in unique_everseen(mixed, lambda one: one.code):
        if Snippet(snippet.header, candidate.code).interface == snippet.interface:
            yield candidate
