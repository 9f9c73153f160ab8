"""The single edits that the scripted proposer plants, and that the scripted solver tries."""

import ast
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from random import Random
from typing import Any

from more_itertools import interleave_longest

from sparring.server.code import syntax
from sparring.server.code.changes import Change

_COMPARISONS: dict[type, list[type]] = {
    ast.Lt: [ast.LtE, ast.Gt],
    ast.LtE: [ast.Lt, ast.GtE],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt, ast.LtE],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
}
_OPERATORS: dict[type, list[type]] = {
    ast.Add: [ast.Sub, ast.Mult],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Add, ast.FloorDiv, ast.Pow, ast.Div],
    ast.Div: [ast.Mult, ast.FloorDiv],
    ast.FloorDiv: [ast.Mult, ast.Mod, ast.Div],
    ast.Mod: [ast.FloorDiv],
    ast.Pow: [ast.Mult],
    ast.BitAnd: [ast.BitOr],
    ast.BitOr: [ast.BitAnd, ast.BitXor],
    ast.BitXor: [ast.BitOr],
    ast.LShift: [ast.RShift],
    ast.RShift: [ast.LShift],
}
_CONFUSABLE_NAMES = """
    min max sum; any all; sorted list; sum len; floor ceil; sin cos; upper lower; title capitalize;
    swapcase upper; strip lstrip rstrip; ljust rjust; find rfind count; startswith endswith;
    isalpha isdigit isalnum; isupper islower; keys values; append extend; search match;
    nlargest nsmallest; union intersection; round int
"""
_CONFUSABLE = [group.split() for group in _CONFUSABLE_NAMES.split(";")]
_ONE = ast.Constant(1)


@dataclass(frozen=True)
class Edit:
    """Replaces `parent.field`, or its item at `index`."""

    module: ast.Module
    parent: ast.AST
    field: str
    index: int | None
    change: Change

    def apply(self) -> str:
        """The edited source. The tree is left as it was."""
        before = getattr(self.parent, self.field)
        after: Any = self.change.new
        if self.index is not None:
            after = [*before[: self.index], *filter(None, [after]), *before[self.index + 1 :]]
        setattr(self.parent, self.field, after)
        try:
            return syntax.unparse(self.module.body)
        finally:
            setattr(self.parent, self.field, before)


def _with(node: ast.AST, **fields: object) -> ast.AST:
    changed = copy(node)
    vars(changed).update(fields)
    return changed


def _confused_with(name: str) -> list[str]:
    return [other for group in _CONFUSABLE if name in group for other in group if other != name]


def _other_constants(value: object) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [other for other in (value + 1, value - 1, value + 2, value - 2) if other >= 0]
    if isinstance(value, str) and len(value) == 1 and value.isalnum():
        return [chr(code) for code in (ord(value) + 1, ord(value) - 1) if chr(code).isalnum()]
    if isinstance(value, str):
        return [value[1:], value[:-1]] if len(value) > 1 else ["" if value else " "]
    return []


def _replacements(node: ast.AST, variables: list[str]) -> Iterator[ast.AST]:
    match node:
        case ast.Compare():
            for at, operator in enumerate(node.ops):
                for other in _COMPARISONS[type(operator)]:
                    yield _with(node, ops=[*node.ops[:at], other(), *node.ops[at + 1 :]])
        case ast.BinOp():
            yield from (_with(node, op=other()) for other in _OPERATORS.get(type(node.op), []))
            if isinstance(node.op, ast.Add | ast.Sub | ast.Div | ast.FloorDiv | ast.Mod):
                yield _with(node, left=node.right, right=node.left)
            if isinstance(node.op, ast.Add | ast.Sub) and syntax.constants(node.right) == [1]:
                yield node.left
        case ast.AugAssign():
            yield from (_with(node, op=other()) for other in _OPERATORS.get(type(node.op), []))
            yield ast.Assign([node.target], node.value, lineno=0)
        case ast.BoolOp():
            yield _with(node, op=ast.Or() if isinstance(node.op, ast.And) else ast.And())
        case ast.UnaryOp():
            yield node.operand
        case ast.Constant():
            yield from map(ast.Constant, _other_constants(node.value))
        case ast.Name(ctx=ast.Load()) if node.id in variables:
            yield from (ast.Name(name, ast.Load()) for name in variables if name != node.id)
        case ast.Call():
            yield from _other_calls(node)
        case ast.Break():
            yield ast.Continue()
        case ast.Continue():
            yield ast.Break()


def _other_calls(call: ast.Call) -> Iterator[ast.AST]:
    callee = call.func
    if isinstance(callee, ast.Name):
        for name in _confused_with(callee.id):
            yield _with(call, func=_with(callee, id=name))
    elif isinstance(callee, ast.Attribute):
        for name in _confused_with(callee.attr):
            yield _with(call, func=_with(callee, attr=name))
        if not call.args:
            yield callee.value
    if len(call.args) == 1 and not isinstance(call.args[0], ast.GeneratorExp | ast.Starred):
        yield call.args[0]
    if len(call.args) > 1:
        yield _with(call, args=[call.args[1], call.args[0], *call.args[2:]])


def _wrappings(node: ast.expr, parent: ast.AST, field: str) -> Iterator[ast.AST]:
    """Off-by-one and negation errors, in the places where people make them."""
    callee = getattr(parent, "func", None)
    in_range = isinstance(callee, ast.Name) and callee.id == "range" and field == "args"
    is_length = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "len"
    is_bound = in_range or isinstance(parent, ast.Slice) or field == "slice"
    if (is_bound or is_length) and not isinstance(node, ast.Constant | ast.Slice | ast.BinOp):
        yield from (ast.BinOp(node, operator, _ONE) for operator in (ast.Add(), ast.Sub()))
    is_test = field in ("test", "ifs") or (
        isinstance(parent, ast.Return) and isinstance(node, ast.Call) and _sounds_boolean(node)
    )
    if is_test and not isinstance(node, ast.Compare | ast.UnaryOp | ast.BoolOp):
        yield ast.UnaryOp(ast.Not(), node)


def _sounds_boolean(call: ast.Call) -> bool:
    name = getattr(call.func, "id", None) or getattr(call.func, "attr", "")
    return name.startswith(("is", "any", "all", "bool", "startswith", "endswith"))


def _last_resorts(node: ast.expr) -> Iterator[ast.AST]:
    """For a function such as `return sorted(xs)`, which has nothing else to get wrong."""
    yield ast.BinOp(node, ast.Add(), _ONE)
    yield ast.Subscript(node, ast.Slice(lower=_ONE), ast.Load())
    yield ast.Subscript(node, ast.Slice(upper=ast.UnaryOp(ast.USub(), _ONE)), ast.Load())


def places(parent: ast.AST) -> Iterator[tuple[ast.AST, str, int | None, ast.AST]]:
    for field, value in ast.iter_fields(parent):
        if field in ("annotation", "returns", "decorator_list") or isinstance(value, ast.arguments):
            continue
        for index, node in enumerate(value) if isinstance(value, list) else [(None, value)]:
            if isinstance(node, ast.AST) and not isinstance(node, ast.JoinedStr):
                yield parent, field, index, node
                yield from places(node)


def _variables(function: ast.FunctionDef) -> list[str]:
    nodes = list(ast.walk(function))
    stored = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    return sorted({*stored, *(n.arg for n in nodes if isinstance(n, ast.arg))} - {"_"})


def edits_of(code: str, rng: Random) -> list[Edit]:
    return edits_in(syntax.parse(code), rng)


def edits_in(module: ast.Module, rng: Random) -> list[Edit]:
    """All edits, shuffled so that the families take turns, and with the last resorts last."""
    by_family: dict[str, list[Edit]] = {}
    last_resorts = []
    for function in syntax.functions(module.body).values():
        variables = _variables(function)
        for parent, field, index, node in places(function):
            options: list[ast.AST | None] = [*_replacements(node, variables)]
            if isinstance(node, ast.expr):
                options += _wrappings(node, parent, field)
                if isinstance(parent, ast.Return):
                    last_resorts += [
                        Edit(module, parent, field, index, Change(node, new))
                        for new in _last_resorts(node)
                    ]
            is_removable = isinstance(node, ast.If | ast.Expr | ast.Assign | ast.AugAssign)
            if is_removable and len(getattr(parent, field)) > 1:
                options.append(None)
            for new in options:
                edit = Edit(module, parent, field, index, Change(node, new))
                by_family.setdefault(edit.change.family, []).append(edit)
    families = [rng.sample(edits, len(edits)) for edits in by_family.values()]
    rng.shuffle(families)
    rng.shuffle(last_resorts)
    return [*interleave_longest(*families), *last_resorts]


def argument_edits(code: str, templates: Sequence[str], rng: Random) -> list[Edit]:
    """Each use of a parameter, wrapped in each template, such as `abs({})`. They are shuffled."""
    module, edits = syntax.parse(code), []
    for function in syntax.functions(module.body).values():
        names = {parameter.arg for parameter in syntax.parameters(function)}
        for parent, field, index, node in places(function):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in names:
                wrapped = syntax.parse("\n".join(t.format(node.id) for t in templates)).body
                edits += [
                    Edit(module, parent, field, index, Change(node, new.value))
                    for new in wrapped
                    if isinstance(new, ast.Expr)
                ]
    return rng.sample(edits, len(edits))
