"""Records which blocks of the repository's functions run, by compiling a call into each.

`sys.settrace` slows all code, pytest's and the libraries' too, by up to five times. A probe costs
one call of `set.add`, and only in the repository.
"""

import ast
import builtins
import importlib
import os
import sys
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

from sparring.server.repos.inside.child_site import PROBE

# A file of the workspace, and a line in it.
Place = tuple[str, int]

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def _bodies(statement: ast.AST) -> Iterator[list[ast.stmt]]:
    for owner in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        for field in ("body", "orelse", "finalbody"):
            if body := getattr(owner, field, None):
                yield body


def _blocks(owner: ast.AST, body: list[ast.stmt]) -> list[list[ast.stmt]]:
    """Runs of statements with no branch between them. A docstring is in none."""
    has_docstring = isinstance(owner, _FUNCTIONS) and ast.get_docstring(owner, False) is not None
    blocks: list[list[ast.stmt]] = [[]]
    for statement in body[has_docstring:]:
        blocks[-1].append(statement)
        if any(_bodies(statement)):
            blocks.append([])
    return [block for block in blocks if block]


def block_before(owner: ast.stmt, line: int) -> int | None:
    """The first line of the last block that must begin before a function's line can run."""
    for body in () if isinstance(owner, ast.ClassDef) else _bodies(owner):
        for block in _blocks(owner, body):
            for statement in block:
                is_on_its_own_line = statement.lineno > owner.lineno
                if is_on_its_own_line and statement.lineno <= line <= (statement.end_lineno or 0):
                    return block_before(statement, line) or block[0].lineno
    return None


def _functions_in(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _functions_in(inner)


class Probes:
    """Those of `files` that are imported from now on get them."""

    is_running = True

    def __init__(self, files: Iterable[str]) -> None:
        self._files = {os.path.abspath(file): file for file in files}
        self._places: list[Place] = []
        self._hit: set[int] = set()
        self._probed: set[CodeType] = set()
        self._unprobed: set[Place] = set()
        setattr(builtins, PROBE, self._hit.add)
        self.compile_for("importlib._bootstrap_external", "runpy")
        sys.addaudithook(self._hear)

    def compile_for(self, *modules: str) -> None:
        for name in modules:
            vars(importlib.import_module(name))["compile"] = self._compile

    def _probe(self, file: str, before: Any) -> ast.expr:
        self._places.append((file, before.lineno))
        call = ast.Call(ast.Name(PROBE, ast.Load()), [ast.Constant(len(self._places) - 1)], [])
        return ast.fix_missing_locations(ast.copy_location(call, before))

    def _add_to_blocks(self, file: str, owner: Any, is_in_a_function: bool) -> None:
        is_in_a_function |= isinstance(owner, _FUNCTIONS)
        for body in _bodies(owner):
            for statement in body:
                self._add_to_blocks(file, statement, is_in_a_function)
            if is_in_a_function and not isinstance(owner, ast.ClassDef):
                # A function that is only a docstring has its probe after that.
                for first in [block[0] for block in _blocks(owner, body)] or [owner]:
                    probe = self._probe(file, first)
                    at = 1 if first is owner else body.index(first)
                    body.insert(at, ast.copy_location(ast.Expr(probe), probe))

    def _add_to_expressions(self, file: str, module: ast.AST) -> None:
        """A lambda or a generator may run in another test than the block that made it."""
        for node in list(ast.walk(module)):
            if isinstance(node, ast.Lambda):
                either = ast.BoolOp(ast.Or(), [self._probe(file, node), node.body])
                node.body = ast.copy_location(either, node.body)
            elif isinstance(node, ast.GeneratorExp):
                always = ast.UnaryOp(ast.Not(), self._probe(file, node))
                node.generators[0].ifs.insert(0, ast.copy_location(always, node))

    def _compile(self, source: Any, path: Any, *rest: Any, **named: Any) -> Any:
        if (file := self._files.get(os.path.abspath(path))) is None:
            return compile(source, path, *rest, **named)
        module: Any = source if isinstance(source, ast.AST) else ast.parse(source, path)
        self._add_to_expressions(file, module)
        self._add_to_blocks(file, module, False)
        self._probed.add(code := compile(module, path, *rest, **named))
        return code

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        """The functions of a file that is compiled in some other way always count as called."""
        if event == "exec" and isinstance(code := arguments[0], CodeType):
            file = self._files.get(os.path.abspath(code.co_filename))
            if file and code not in self._probed:
                self._unprobed |= {(file, one.co_firstlineno) for one in _functions_in(code)}

    def start(self) -> None:
        """They never stop."""

    pause = start

    def take_imports(self) -> list[Place]:
        """What ran before any test. An edit to that runs every test, so it is not told again."""
        places, self._unprobed = self.take(), set()
        return places

    def take(self) -> list[Place]:
        """The blocks that began since the last time."""
        hit = list(self._hit)
        self._hit.difference_update(hit)
        return [*(self._places[number] for number in hit), *self._unprobed]
