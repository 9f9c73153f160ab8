"""Whether a function's code could rely on a relation. Three examples often share one by chance."""

import ast
from dataclasses import dataclass

_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_USE_ORDER = {"range", "min", "max", "comb", "perm", "randint"}
_USE_NEIGHBOURS = {"groupby", "merge", "pairwise", "pop", "popleft", "index", "next"}


def _callee(node: ast.AST) -> str:
    callee = getattr(node, "func", None)
    return str(getattr(callee, "id", None) or getattr(callee, "attr", ""))


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


@dataclass(frozen=True)
class Reliance:
    """`counts` are the names that the code counts or indexes with, and not only looks for."""

    on_order: bool
    on_neighbours: bool
    counts: frozenset[str]

    @classmethod
    def of(cls, module: ast.Module) -> "Reliance":
        nodes = list(ast.walk(module))
        called = set(map(_callee, nodes))
        on_order = bool(called & _USE_ORDER) or any(
            isinstance(node, (*_ORDERINGS, ast.Sub, ast.Slice)) for node in nodes
        )
        on_neighbours = (
            bool(called & _USE_NEIGHBOURS)
            or any(name.startswith(("bisect", "insort")) for name in called)
            or any(isinstance(node, (*_ORDERINGS, ast.NotEq, ast.Subscript)) for node in nodes)
        )
        counts: set[str] = set()
        for node in nodes:
            if isinstance(node, ast.Slice | ast.BinOp):
                operands = ast.iter_child_nodes(node)
                counts.update(part.id for part in operands if isinstance(part, ast.Name))
            elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Name):
                counts.add(node.slice.id)
            elif isinstance(node, ast.Call) and _callee(node) in ("range", "pop"):
                counts.update(*map(_names, node.args))
            elif isinstance(node, ast.Call) and _callee(node) in ("nlargest", "nsmallest"):
                counts.update(*map(_names, node.args[:1]))
        return cls(on_order, on_neighbours, frozenset(counts))
