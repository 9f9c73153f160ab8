"""Versions of a reference that show which of its choices are deliberate."""

import ast
from collections.abc import Iterator

from sparring.server.code import syntax
from sparring.server.code.changes import Change
from sparring.server.code.mutations import Edit, places

_PICKERS = {"max": 0, "min": 0, "sorted": 0, "nlargest": 1, "nsmallest": 1}
_OTHER_STRICTNESS: dict[type, type] = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
}
_SET_METHODS = ("union", "intersection", "difference", "symmetric_difference")
# Two unequal items that tie come in opposite orders under the two values of `reverse`.
_REORDERING = """
def _sparring_reordered(items):
    ordered = sorted(items.items() if hasattr(items, "most_common") else items, key=repr)
    ordered = ordered[::-1] if {reverse} else ordered
    return type(items)(dict(ordered)) if hasattr(items, "most_common") else ordered
def _sparring_last_index(items, item):
    if isinstance(items, str):
        return items.rindex(item)
    return len(items) - 1 - items[::-1].index(item)
"""


def _simpler_forms(node: ast.AST) -> list[ast.AST]:
    match node:
        case ast.BinOp():
            return [node.left, node.right]
        case ast.BoolOp():
            return list(node.values)
        case ast.IfExp():
            return [node.body, node.orelse]
        case ast.Call(func=ast.Attribute(value=owner), args=[]):
            return [owner]
        case ast.Call():
            return [argument for argument in node.args if not isinstance(argument, ast.Starred)]
        case ast.If():
            tests = (ast.Constant(False), ast.Constant(True))
            return [ast.If(test, node.body, node.orelse) for test in tests]
        case ast.Expr() | ast.Assign() | ast.AugAssign():
            return [ast.Pass()]
    return []


def simplifications(code: str) -> Iterator[str]:
    """The code with one piece left out."""
    module = syntax.parse(code)
    for function in syntax.functions(module.body).values():
        for parent, field, index, node in places(function):
            for new in _simpler_forms(node):
                yield Edit(module, parent, field, index, Change(node, new)).apply()


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _names(node: ast.AST, context: type) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def _keeps_best(node: ast.AST) -> bool:
    """Whether it is like `if score > best: best = score`."""
    match node:
        case ast.If(test=ast.Compare(ops=[operator]) as test, orelse=[]):
            assignments = [part for part in node.body if isinstance(part, ast.Assign)]
            stored = {name for part in assignments for name in _names(part, ast.Store)}
            return (
                type(operator) in _OTHER_STRICTNESS
                and assignments == node.body
                and bool(stored & _names(test, ast.Load))
            )
    return False


def _only_picks(loop: ast.For) -> bool:
    """Whether nothing but the best so far passes from one round of the loop to the next."""
    *scoring, last = loop.body
    return _keeps_best(last) and all(
        isinstance(part, ast.Assign) and not _names(part, ast.Store) & _names(part, ast.Load)
        for part in scoring
    )


class _OtherTies(ast.NodeTransformer):
    def __init__(self) -> None:
        self.found = False

    def _reordered(self, items: ast.expr) -> ast.expr:
        self.found = True
        return _call("_sparring_reordered", items)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
        has_key = any(keyword.arg == "key" for keyword in node.keywords)
        if has_key and len(node.args) == _PICKERS.get(name, -2) + 1:
            node.args[-1] = self._reordered(node.args[-1])
        elif isinstance(node.func, ast.Attribute) and name == "most_common":
            node.func.value = self._reordered(node.func.value)
        elif isinstance(node.func, ast.Attribute) and name == "index" and len(node.args) == 1:
            self.found = True
            return _call("_sparring_last_index", node.func.value, *node.args)
        return node

    def visit_For(self, node: ast.For) -> ast.For:
        if _only_picks(node):
            node.iter = self._reordered(node.iter)
        self.generic_visit(node)
        return node

    def visit_If(self, node: ast.If) -> ast.If:
        if _keeps_best(node) and isinstance(node.test, ast.Compare):
            self.found = True
            node.test.ops = [_OTHER_STRICTNESS[type(node.test.ops[0])]()]
        self.generic_visit(node)
        return node


def tie_breakers(code: str) -> list[str]:
    """The code with each choice among equals made in other ways. Empty if it makes none."""
    transformer = _OtherTies()
    changed = syntax.unparse(transformer.visit(syntax.parse(code)).body)
    helpers = [_REORDERING.format(reverse=reverse) for reverse in (False, True)]
    return [helper + changed for helper in helpers] if transformer.found else []


def returns_in_set_order(definition: ast.FunctionDef) -> bool:
    """Whether every result is a set's items, in whatever order Python happens to keep them."""
    nodes = list(ast.walk(definition))
    stores = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    values = {
        node.targets[0].id: node.value
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        if stores.count(node.targets[0].id) == 1
        and node.targets[0].id not in _names(node.value, ast.Load)
    }

    def resolved(node: ast.expr | None) -> ast.expr | None:
        return values.get(node.id) if isinstance(node, ast.Name) else node

    def is_set(node: ast.expr | None) -> bool:
        match resolved(node):
            case ast.Set() | ast.SetComp() | ast.Call(func=ast.Name(id="set" | "frozenset")):
                return True
            case ast.BinOp(left=ast.Call() | ast.SetComp() | ast.BinOp() as left):
                return is_set(left)
            case ast.BinOp(left=left):
                return isinstance(resolved(left), ast.Call | ast.SetComp) and is_set(left)
            case ast.Call(func=ast.Attribute(attr=method)):
                return method in _SET_METHODS
        return False

    def lists_a_set(node: ast.expr | None) -> bool:
        match resolved(node):
            case ast.Call(func=ast.Name(id="list" | "tuple"), args=[items]):
                return is_set(items)
            case ast.ListComp(generators=[ast.comprehension(iter=items)]):
                return is_set(items)
        return False

    results = [node.value for node in nodes if isinstance(node, ast.Return)]
    sorts = any(isinstance(node, ast.Attribute) and node.attr == "sort" for node in nodes)
    return bool(results) and all(map(lists_a_set, results)) and not sorts
