"""Drafts from Python source: each public function, with its docstring and doctests."""

import ast
import doctest
import re
from collections import defaultdict
from collections.abc import Iterator

from sparring.server.code import syntax
from sparring.server.functions.sources.statements import (
    Statements,
    docstring_fields,
    tolerance_in,
    without_fields,
)
from sparring.server.functions.task import Draft


def calls_in(source: str, entry_point: str, alias: str | None = None) -> list[str]:
    """Every call of the function, or of its alias, in a piece of test code."""
    try:
        return [
            entry_point + ast.unparse(node).removeprefix(node.func.id)
            for node in ast.walk(syntax.parse(source))
            if isinstance(node, ast.Call)
            and isinstance(node.func, ast.Name)
            and node.func.id in (entry_point, alias)
        ]
    except (SyntaxError, ValueError):
        return []


def read_docstring(function: ast.FunctionDef | None) -> tuple[str, list[str]]:
    """The description, which ends where the examples begin, and the calls in the doctests."""
    if function is None:
        return "", []
    docstring = without_fields(ast.get_docstring(function) or "")
    try:
        sources = [example.source for example in doctest.DocTestParser().get_examples(docstring)]
    except ValueError:  # Uneven indentation.
        sources = re.findall(r">>>\s*(.+)", docstring)
    prose = re.sub(r"(?i)\b(for )?examples?:?\s*$", "", docstring.partition(">>>")[0])
    calls = [call for source in sources for call in calls_in(source, function.name)]
    return " ".join(prose.split()), calls


def drafts_from_module(module: ast.Module, source: str, id_prefix: str = "") -> Iterator[Draft]:
    """Raises BadStatement."""
    top_level = syntax.TopLevel(module.body)
    asserts_about: defaultdict[str, list[str]] = defaultdict(list)
    for node in module.body:
        if isinstance(node, ast.Assert):
            for name in syntax.names_used(node):
                asserts_about[name].append(ast.unparse(node))
    for name, function in top_level.functions.items():
        if not name.startswith(("_", "test_")):
            description, calls = read_docstring(function)
            calls += [call for text in asserts_about[name] for call in calls_in(text, name)]
            code = syntax.unparse(top_level.needed_by(name))
            statements = Statements.model_validate(docstring_fields(function, top_level))
            yield Draft(
                id_prefix + name,
                name,
                code,
                source,
                description,
                tuple(calls),
                stated=statements.stated(top_level, name),
                test_tolerance=tolerance_in(asserts_about[name], name),
                infer=statements.infer,
                has_doctests=">>>" in (ast.get_docstring(function) or ""),
            )
