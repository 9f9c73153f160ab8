"""Turns a reply's statements into the program that they would be if they were run as a file.

What serves the function is kept, its set-up included. What only demonstrates it is left out, since
a demonstration may be slow, wrong or interactive. Set-up that the function may not need is guarded,
so that its failure does no harm.
"""

import ast
from collections.abc import Collection, Sequence
from functools import cache

from sparring.server.code import syntax
from sparring.server.code.syntax import walk

_EFFECTS = (ast.Call, ast.AugAssign, ast.Delete)
_ONLY_INSIDE = (ast.Return, ast.Yield, ast.YieldFrom, ast.Await, ast.Nonlocal, ast.Global)
_RUN_LATER = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_HINTED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.AnnAssign, ast.arg)
_REFLECTIVE = {"globals", "setattr", "vars"}


def _outside_definitions(statement: ast.AST) -> list[ast.AST]:
    """The nodes that run when the statement does."""
    return walk(statement, lambda node: not isinstance(node, _RUN_LATER))


def _names_evaluated(tree: ast.AST) -> set[str]:
    nodes = walk(tree)
    owners = (node for node in nodes if isinstance(node, _HINTED))
    hints = (getattr(n, "annotation", None) or getattr(n, "returns", None) for n in owners)
    in_hints = {node for hint in hints if hint for node in walk(hint)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in in_hints}


def _drop_unused_imports(module: ast.Module) -> None:
    """Each name gets a statement of its own. Hints are never evaluated, and so are not a use."""
    used = {"*", *_names_evaluated(module)}
    for node in syntax.blocks_in(module):
        block = getattr(node, "body", None)
        if isinstance(block, list):
            block[:] = [part for old in block for part in _used_parts(old, used)] or [ast.Pass()]


def _used_parts(statement: ast.stmt, used: Collection[str]) -> list[ast.stmt]:
    parts: list[ast.stmt]
    if isinstance(statement, ast.Import):
        parts = [ast.Import([alias]) for alias in statement.names]
    elif isinstance(statement, ast.ImportFrom):
        parts = [ast.ImportFrom(statement.module, [a], statement.level) for a in statement.names]
    else:
        return [statement]
    return [part for part in parts if all(name in used for name in syntax.names_set(part))]


def _guarded(statement: ast.stmt) -> ast.stmt:
    errors = ast.Tuple([ast.Name(name, ast.Load()) for name in ("Exception", "SystemExit")])
    return ast.Try([statement], [ast.ExceptHandler(errors, None, [ast.Pass()])], [], [])


class _Script:
    def __init__(self, statements: Sequence[ast.stmt], entry_point: str) -> None:
        self._statements, self._entry_point = statements, entry_point
        self._helpers = syntax.functions(statements)
        # Each of these is asked for many times, and walks a whole statement.
        self._names_used = cache(syntax.names_used)
        self._changes = cache(self._names_changed_by)
        self._helpers_run_by = cache(self._find_helpers_run_by)
        self._is_demonstration = cache(self._only_demonstrates)
        self._providers: dict[str, list[ast.stmt]] = {}
        for statement in statements:
            for name in self._provides(statement):
                self._providers.setdefault(name, []).append(statement)

    def _names_changed_by(self, name: str) -> set[str]:
        helper = self._helpers[name]
        return self._names_used(helper) & {
            n for part in helper.body for n in syntax.names_set(part)
        }

    def _find_helpers_run_by(self, statement: ast.stmt) -> set[str]:
        reached: set[str] = set()
        called = (
            node.func for node in _outside_definitions(statement) if isinstance(node, ast.Call)
        )
        wanted = [callee.id for callee in called if isinstance(callee, ast.Name)]
        while wanted:
            if (name := wanted.pop()) in self._helpers and name not in reached:
                reached.add(name)
                if name != self._entry_point:
                    wanted += self._names_used(self._helpers[name])
        return reached

    def _only_demonstrates(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))) | ast.Assert():
                return True
            case ast.Expr(value=ast.Call(func=ast.Name(id="print" | "help" | "input"))):
                return True
            case ast.ImportFrom():
                is_future = statement.module == "__future__"
                return is_future or self._entry_point in syntax.names_set(statement)
        return any(isinstance(node, _ONLY_INSIDE) for node in _outside_definitions(statement))

    def _provides(self, statement: ast.stmt) -> set[str]:
        """The names that it binds or changes, itself or through the helpers that it calls."""
        if self._is_demonstration(statement):
            return set()
        if syntax.is_definition(statement):
            return syntax.names_set(statement)
        run = self._helpers_run_by(statement)
        names = {name for helper in run - {self._entry_point} for name in self._changes(helper)}
        if self._entry_point in run:
            return names - {self._entry_point}
        # `list = [1, 2]` is part of a usage example too.
        return (names | syntax.names_set(statement)) - syntax.BUILTINS

    def _closure(self, names: Collection[str]) -> set[ast.stmt]:
        kept: set[ast.stmt] = set()
        wanted, seen = list(names), set(names)
        while wanted:
            for statement in self._providers.get(wanted.pop(), ()):
                if statement not in kept:
                    kept.add(statement)
                    new = self._names_used(statement).intersection(_names_evaluated(statement))
                    wanted += new - seen
                    seen |= new
        return kept

    def _may_set_up(self, statement: ast.stmt) -> bool:
        """As `sys.setrecursionlimit(9999)` does, or `heapify(TABLE)`."""
        if syntax.is_definition(statement) or self._is_demonstration(statement):
            return False
        run, used = self._helpers_run_by(statement), self._names_used(statement)
        nodes = list(_outside_definitions(statement))
        only_binds = isinstance(statement, ast.Assign | ast.AnnAssign) and not any(
            isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
            for node in nodes
        )
        return (
            self._entry_point not in run
            and (bool(run) or not only_binds)
            and any(isinstance(node, _EFFECTS) for node in nodes)
            and bool(used & (self._providers.keys() | _REFLECTIVE))
        )

    def _is_essential(self, statement: ast.stmt) -> bool:
        """A failure here is one that its author should be told of."""
        if isinstance(statement, ast.ImportFrom):
            return statement.names[0].name != "*"
        return not isinstance(statement, ast.Expr)

    def program(self) -> list[ast.stmt]:
        needed = self._closure([self._entry_point, "*"])
        optional = {s for s in self._statements if s not in needed and self._may_set_up(s)}
        optional |= self._closure({name for s in optional for name in self._names_used(s)})
        return [
            statement
            if (statement in needed and self._is_essential(statement))
            or isinstance(statement, ast.FunctionDef)
            else _guarded(statement)
            for statement in self._statements
            if statement in needed or statement in optional
        ]


def as_run_from_a_file(statements: Sequence[ast.stmt], entry_point: str) -> list[ast.stmt]:
    module = ast.Module(list(statements), [])
    has_imports = any(isinstance(node, ast.alias) for node in syntax.blocks_in(module))
    if len(statements) == 1 and not has_imports:
        return module.body  # The usual reply, which needs none of the work below.
    if has_imports:
        _drop_unused_imports(module)
    return _Script(module.body, entry_point).program()
