"""Walks syntax trees several times as fast as `ast` does, since every reply is walked often.

Contexts and operators are treated as a node's own values, and not as its children.
"""

import ast
from collections.abc import Callable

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
