"""Finds, from names alone, the functions that a test which cannot run might have reached."""

import ast
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from sparring.server.code import syntax
from sparring.server.repos.repository import Repository
from sparring.server.repos.sources import Definition


def _names_in(tree: ast.AST) -> set[str]:
    """With parameters, which name fixtures, and with strings, which may name attributes."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name):
                names.add(name)
            case ast.Constant(value=str(name)) if name.isidentifier():
                names.add(name)
    return names


def _add_uses(tree: ast.AST, uses: defaultdict[str, set[str]]) -> None:
    """For each name that the tree defines, the names that may be used through it."""
    for node in ast.walk(tree):
        if isinstance(node, Definition) and not node.name.startswith("__"):
            uses[node.name] |= _names_in(node)
        elif isinstance(node, ast.ClassDef):
            # Its special methods, and a test's `setUp`, run though nothing names them.
            for part in (*node.bases, *node.decorator_list, *node.body):
                if not isinstance(part, Definition) or part.name.lower().startswith(
                    ("__", "setup")
                ):
                    uses[node.name] |= _names_in(part)
        elif isinstance(node, ast.alias) and node.asname:
            uses[node.asname].add(node.name)
    for node in getattr(tree, "body", ()):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    uses[part.id] |= _names_in(node)


def functions_named_by(repository: Repository, tests: Collection[str]) -> set[str]:
    """It errs on the side of more. `tests` are ids of tests, or of whole files."""
    uses: defaultdict[str, set[str]] = defaultdict(set)
    waiting = [part for test in tests for part in test.partition("[")[0].split("::")[1:]]
    waiting += [name for part in waiting for name in part.split(".")]  # A doctest's id is dotted.
    for file in repository.names if tests else ():
        if file.endswith(".py"):
            with suppress(SyntaxError):
                _add_uses(tree := syntax.parse(repository.read(file)), uses)
                if file in tests:
                    waiting += _names_in(tree)
    named = set()
    while waiting:
        if (name := waiting.pop()) not in named:
            named.add(name)
            waiting += uses[name]
    found = set()
    for function in repository.functions:
        *classes, name = function.partition("::")[2].partition("#")[0].split(".")
        if (classes[-1] if classes and name.startswith("__") else name) in named:
            found.add(function)
    return found
