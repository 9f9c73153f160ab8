"""Reads, walks and compares Python source as a tree. Nothing here runs it.

The walks treat contexts and operators as a node's own values, and not as its children. That makes
them several times as fast as `ast`'s, and every reply is walked often.
"""

import ast
import builtins
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

_OWN_VALUES = frozenset(
    """
    ctx op ops id attr arg name asname module level kind conversion is_async simple type_comment
    rest kwd_attrs
    """.split()  # noqa: SIM905
)


_CHILD_FIELDS: dict[type, tuple[str, ...]] = {
    kind: tuple(name for name in kind._fields if name not in _OWN_VALUES)
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
} | {ast.Constant: ()}


def walk(tree: ast.AST, enters: Callable[[ast.AST], bool] | None = None) -> list[ast.AST]:
    """Its nodes, breadth first. With `enters`, it looks only inside the nodes that pass."""
    nodes = [tree]
    for node in nodes:
        if (fields := _CHILD_FIELDS[type(node)]) and (enters is None or enters(node)):
            for name in fields:
                value = getattr(node, name, None)
                if type(value) is list:
                    nodes += [item for item in value if isinstance(item, ast.AST)]
                elif isinstance(value, ast.AST):
                    nodes.append(value)
    return nodes


def depth_exceeds(tree: ast.AST, limit: int) -> bool:
    depth, level = 0, [tree]
    while level and depth < limit:
        below: list[ast.AST] = []
        for node in level:
            for name in _CHILD_FIELDS[type(node)]:
                value = getattr(node, name, None)
                if type(value) is list:
                    below += [item for item in value if isinstance(item, ast.AST)]
                elif isinstance(value, ast.AST):
                    below.append(value)
        depth, level = depth + 1, below
    return bool(level)


def _shape(value: object) -> object:
    if type(value) is list:
        return tuple([type(item) if isinstance(item, ast.AST) else item for item in value])
    return type(value) if isinstance(value, ast.AST) else repr(value)


def fingerprint(tree: ast.AST) -> tuple[object, ...]:
    """Equal for two trees just when `ast.dump` is."""
    parts: list[object] = [type(tree)]
    for node in walk(tree):
        if type(node) is ast.Name:
            parts += node.id, type(node.ctx)
        else:
            parts += [_shape(getattr(node, name, None)) for name in node._fields]
    return tuple(parts)


_MAX_DEPTH = 100
_MAX_INT = 10**4000  # Python refuses to print one much longer.
_LONG_NUMBER = re.compile(r"\b\d\w{3000}")
BUILTINS = frozenset(vars(builtins))
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_OWN_SCOPES = (ast.FunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)
# Warning filters are global, and some Python 3.11 releases cannot build two trees at once.
_parser_lock = threading.Lock()


def parse(source: str) -> ast.Module:
    """Raises SyntaxError for all that cannot be parsed, or is too deep to walk safely."""
    try:
        with _parser_lock, warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "the code is nested too deeply") from None
    if depth_exceeds(module, _MAX_DEPTH):
        raise SyntaxError("the code is nested too deeply")
    if _LONG_NUMBER.search(source) and any(
        type(value) is int and value > _MAX_INT for value in constants(module)
    ):
        raise SyntaxError("an integer is too long")
    return module


def unparse(statements: Sequence[ast.stmt]) -> str:
    """Source in one standard form, with no comments. Raises SyntaxError if it has no such form."""
    try:
        return ast.unparse(ast.Module(list(statements), []))
    except (ValueError, RecursionError) as error:
        raise SyntaxError(str(error)) from None


def blocks_in(tree: ast.AST) -> list[ast.AST]:
    """The nodes that are no part of an expression, and so may hold statements."""
    nodes = walk(tree, lambda node: not isinstance(node, ast.expr))
    return [node for node in nodes if not isinstance(node, ast.expr)]


def strip_docstrings(tree: ast.AST) -> None:
    """Remove every statement that is only a constant."""
    for node in blocks_in(tree):
        for field in ("body", "orelse", "finalbody"):
            block = getattr(node, field, None)
            if isinstance(block, list) and block:
                block[:] = [
                    statement
                    for statement in block
                    if not (
                        isinstance(statement, ast.Expr)
                        and isinstance(statement.value, ast.Constant)
                    )
                ] or [ast.Pass()]


def rename(tree: ast.AST, names: Mapping[str, str]) -> None:
    """Variables, parameters and functions, whatever their scope. A call's keywords stay."""
    for node in walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = names.get(node.arg, node.arg)
        elif isinstance(node, ast.FunctionDef):
            node.name = names.get(node.name, node.name)


def functions(statements: Sequence[ast.stmt]) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in statements if isinstance(node, ast.FunctionDef)}


def parameters(function: ast.FunctionDef) -> list[ast.arg]:
    return [*function.args.posonlyargs, *function.args.args]


def call_form(function: ast.FunctionDef) -> list[str]:
    """The signature without its type hints."""
    names = [node.arg for node in walk(function.args) if isinstance(node, ast.arg)]
    defaults = filter(None, [*function.args.defaults, *function.args.kw_defaults])
    return [*names, *map(ast.dump, defaults)]


def constants(tree: ast.AST) -> list[object]:
    return [node.value for node in walk(tree) if isinstance(node, ast.Constant)]


def names_set(statement: ast.stmt) -> set[str]:
    """The module-level names that a statement binds or changes."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    names = set()
    for node in walk(statement):
        if isinstance(node, ast.Constant) or isinstance(getattr(node, "ctx", None), ast.Load):
            continue
        match node:
            case (
                ast.Name(id=name, ctx=ast.Store())
                | ast.FunctionDef(name=name)
                | ast.Subscript(value=ast.Name(id=name), ctx=ast.Store())
                | ast.Attribute(value=ast.Name(id=name), ctx=ast.Store())
                | ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name))))
            ):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
    return names


def names_used(statement: ast.stmt) -> set[str]:
    """The module-level names that a statement reads."""
    nodes = list(walk(statement))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    if not isinstance(statement, ast.FunctionDef):
        return used
    local = {node.arg for node in walk(statement.args) if isinstance(node, ast.arg)}
    local |= {name for part in statement.body for name in _assigned(part)}
    shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    defaults = {node.id for node in walk(statement.args) if isinstance(node, ast.Name)}
    return (used - local) | shared | defaults


def _assigned(statement: ast.AST) -> Iterator[str]:
    for node in walk(statement, lambda node: not isinstance(node, _OWN_SCOPES)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def is_definition(statement: ast.stmt) -> bool:
    is_lambda = isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Lambda)
    return is_lambda or isinstance(statement, _DEFINITIONS)


def is_usage(statement: ast.stmt, entry_point: str) -> bool:
    """Whether a top-level statement shows the function in use, rather than serving it."""
    match statement:
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
            return True
        case ast.ImportFrom():
            return entry_point in names_set(statement)
    return not is_definition(statement) and any(
        isinstance(node, ast.Name) and node.id == entry_point for node in walk(statement)
    )


def _provides(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
        return set()  # The sandbox never evaluates hints.
    if is_definition(statement):
        return names_set(statement)
    # `list = [1, 2]` is part of a usage example.
    return names_set(statement) - BUILTINS


class TopLevel:
    """A module's statements, indexed once, so that a look-up does not read them all again."""

    def __init__(self, statements: Sequence[ast.stmt]) -> None:
        self.statements, self.functions = statements, functions(statements)
        self._providers: dict[str, list[int]] = {}
        for position, statement in enumerate(statements):
            for name in _provides(statement):
                self._providers.setdefault(name, []).append(position)

    def _positions_for(self, entry_point: str) -> set[int]:
        kept: set[int] = set()
        wanted, seen = {entry_point, "*"}, set[str]()
        while wanted:
            seen.add(name := wanted.pop())
            for position in self._providers.get(name, ()):
                statement = self.statements[position]
                if position not in kept and (
                    is_definition(statement) or not is_usage(statement, entry_point)
                ):
                    kept.add(position)
                    wanted |= names_used(statement) - seen
        return kept

    def needed_by(self, *names: str) -> list[ast.stmt]:
        """The definitions of these names with all that they use, and no usage examples."""
        positions = {position for name in names for position in self._positions_for(name)}
        return [self.statements[position] for position in sorted(positions)]


def needed_by(statements: Sequence[ast.stmt], entry_point: str) -> list[ast.stmt]:
    """The function with the imports, helpers and constants that it uses, and no usage examples."""
    return TopLevel(statements).needed_by(entry_point)
