"""The bugs to try in a function: debug's small edits, and removed branches and blocks."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from more_itertools import chunked, flatten, interleave_longest, unique_everseen

from sparring.server.code import syntax
from sparring.server.code.mutations import edits_in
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


def small_bugs(snippet: Snippet, rng: Random) -> Iterator[Candidate]:
    for edit in edits_in(ast.Module([plain_tree(snippet)], []), rng):
        with suppress(SyntaxError):
            if code := spliced(snippet, edit.change, edit.apply()):
                yield Candidate(edit.change.family, code)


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
    places = [place for place in _removable_lines(snippet) if place[1] > snippet.node.lineno]
    for family, first, last in rng.sample(places, len(places)):
        code = without_lines(snippet, first, last)
        with suppress(SyntaxError):
            Snippet(snippet.header, code).parse()
            yield Candidate(family, code)


def candidates(snippet: Snippet, rng: Random) -> Iterator[Candidate]:
    """Each leaves the function's interface as it is, so that nothing changes at import."""
    small = chunked(small_bugs(snippet, rng), _SMALL_FOR_EACH_LARGE)
    mixed = flatten(interleave_longest(small, chunked(large_bugs(snippet, rng), 1)))
    for candidate in unique_everseen(mixed, lambda one: one.code):
        if Snippet(snippet.header, candidate.code).interface == snippet.interface:
            yield candidate
