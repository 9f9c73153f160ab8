"""Writes a change of a function's tree into its text, and leaves all other text as it was.

A bug that was printed from the tree would stand out by its quotes, brackets and line breaks.
"""

import ast
import re
from contextlib import suppress
from copy import copy
from itertools import accumulate, product
from typing import Any

from sparring.server.code import syntax
from sparring.server.code.changes import Change
from sparring.server.code.syntax import fingerprint, walk
from sparring.server.repos.sources import Definition, Snippet, lines_of, without_docstring

# The bytes from one offset to another, and what takes their place.
_Replacement = tuple[int, int, bytes]

_OPERATOR = re.compile(rb"(#.*)|is\s+not\b|not\s+in\b|[a-z]+|[-+*/%&|^<>=!@]+")


def plain_tree(snippet: Snippet) -> ast.FunctionDef:
    """A new tree with no docstrings, as a plain `def`. Its nodes know their places in the text."""
    node = ast.FunctionDef(**vars(snippet.parse()))
    syntax.strip_docstrings(node)
    return node


def _symbol(operator: ast.AST, parent: ast.AST) -> bytes:
    name = ast.Name("x")
    example: ast.expr
    if isinstance(operator, ast.cmpop):
        example = ast.Compare(name, [operator], [name])
    elif isinstance(operator, ast.boolop):
        example = ast.BoolOp(operator, [name, name])
    else:
        example = ast.BinOp(name, operator, name)  # type: ignore[arg-type]
    symbol = ast.unparse(example)[2:-2].encode()
    return symbol + b"=" if isinstance(parent, ast.AugAssign) else symbol


def _operands(node: ast.AST) -> tuple[list[ast.AST], list[ast.AST]]:
    """And the operators between them. Both are empty for any other kind of node."""
    match node:
        case ast.BinOp():
            return [node.left, node.right], [node.op]
        case ast.AugAssign():
            return [node.target, node.value], [node.op]
        case ast.BoolOp():
            return [*node.values], [node.op] * (len(node.values) - 1)
        case ast.Compare():
            return [node.left, *node.comparators], [*node.ops]
    return [], []


class _Splicer:
    """The two flags put brackets around kept text, and around the whole of new text."""

    def __init__(self, text: str, changed: ast.AST, inner: bool, outer: bool) -> None:
        self._text, self._inner, self._outer = text.encode(), inner, outer
        self._starts = [0, *accumulate(len(line.encode()) for line in lines_of(text))]
        parts = [n for n in walk(changed) if isinstance(n, ast.expr) and hasattr(n, "lineno")]
        self._kept = {fingerprint(node): node for node in reversed(parts)}

    def _span(self, node: Any) -> tuple[int, int]:
        start, end = self._starts[node.lineno - 1], self._starts[node.end_lineno - 1]
        return start + node.col_offset, end + node.end_col_offset

    def _source(self, node: ast.AST) -> bytes:
        start, end = self._span(node)
        return self._text[start:end]

    def _written(self, new: ast.AST, old: ast.AST) -> bytes:
        """Each part of it that the old code had keeps its own spelling."""
        texts: list[bytes] = []

        def marked(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(marked, value))
            if not isinstance(value, ast.AST) or not value._fields:
                return value
            if kept := self._kept.get(fingerprint(value)):
                texts.append(b"(%s)" % self._source(kept) if self._inner else self._source(kept))
                return ast.Name(f"\0{len(texts) - 1}\0")
            other = copy(value)
            vars(other).update({name: marked(part) for name, part in ast.iter_fields(value)})
            return other

        text = re.sub(rb"\0(\d+)\0", lambda m: texts[int(m[1])], ast.unparse(marked(new)).encode())
        if isinstance(new, ast.Constant) and isinstance(new.value, str) and not texts:
            opening = re.match(rb"""([rRuU]?)('{3}|"{3}|'|")|""", self._source(old))
            prefix, quote = opening.groups(b"") if opening else (b"", b"")
            body = new.value.encode() if prefix in (b"r", b"R") else text[1:-1]
            text = prefix + quote + body + quote if quote and quote not in body else text
        return b"(%s)" % text if self._outer else text

    def replacements(self, old: ast.AST, new: ast.AST) -> list[_Replacement]:
        if fingerprint(old) == fingerprint(new):
            return []
        if type(old) is not type(new) or fingerprint(new) in self._kept:
            return [(*self._span(old), self._written(new, old))]
        if isinstance(old, ast.Attribute) and isinstance(new, ast.Attribute):
            end = self._span(old)[1]
            renamed = end - len(old.attr.encode()), end, new.attr.encode()
            return [*self.replacements(old.value, new.value), renamed]
        (before, old_operators), (after, operators) = _operands(old), _operands(new)
        if isinstance(old, ast.Call) and isinstance(new, ast.Call) and old.keywords == new.keywords:
            before, after = [old.func, *old.args], [new.func, *new.args]
        if not before or len(before) != len(after):
            return [(*self._span(old), self._written(new, old))]
        found = [
            one for pair in zip(before, after, strict=True) for one in self.replacements(*pair)
        ]
        for at, (was, operator) in enumerate(zip(old_operators, operators, strict=True)):
            if type(was) is not type(operator):
                gap = self._span(before[at])[1], self._span(before[at + 1])[0]
                written = next(m for m in _OPERATOR.finditer(self._text, *gap) if not m[1])
                found.append((*written.span(), _symbol(operator, new)))
        return found

    def apply(self, old: ast.AST, new: ast.AST) -> str:
        text = self._text
        for start, end, written in sorted(self.replacements(old, new), reverse=True):
            text = text[:start] + written + text[end:]
        return text.decode()


def without_lines(snippet: Snippet, first: int, last: int) -> str:
    """The code less these lines of its text, the comment above them, and any gap they leave."""
    lines = lines_of(snippet.text)
    before, after = lines[: first - 1], lines[last:]
    while before[-1].lstrip().startswith("#"):
        before.pop()
    while not before[-1].strip() and not (after and after[0].strip()):
        before.pop()
    while after and not after[0].strip() and before[-1].rstrip().endswith(":"):
        after.pop(0)
    return "".join(before + after).removeprefix(snippet.header)


def means(snippet: Snippet, code: str, standard_form: str) -> bool:
    """Whether the code, in the function's place, is that program."""
    with suppress(SyntaxError):
        return syntax.unparse([plain_tree(Snippet(snippet.header, code))]) == standard_form
    return False


def spliced(snippet: Snippet, change: Change, standard_form: str) -> str | None:
    """The function's code with a change to its `plain_tree`. None if it cannot be made in place."""
    old: Any = change.old
    if not hasattr(old, "end_lineno") or isinstance(old, Definition):
        return None
    if change.new is None:
        code = without_lines(snippet, old.lineno, old.end_lineno) if old.lineno > 1 else ""
        return code if means(snippet, code, standard_form) else None
    for inner, outer in product((False, True), repeat=2):
        with suppress(ValueError, StopIteration):
            text = _Splicer(snippet.text, old, inner, outer).apply(old, change.new)
            if means(snippet, code := text.removeprefix(snippet.header), standard_form):
                return code
    return None


def with_body_of(snippet: Snippet, function: ast.FunctionDef) -> str:
    """The function's code with another's parameters and body. Its docstring stays."""
    node = snippet.parse()
    docstring = node.body[: len(node.body) - len(without_docstring(node))]
    if syntax.call_form(function) != syntax.call_form(plain_tree(snippet)):
        node.args = function.args
    node.body = [*docstring, *function.body]
    # On one line, the docstring is not indented with the code, which would change it.
    indent = snippet.code[: node.col_offset]
    for statement in docstring:
        statement.value = ast.Name(repr(ast.get_docstring(node, clean=False)))  # type: ignore[attr-defined]
    return "".join(
        indent + line if line.strip() else line for line in lines_of(f"{ast.unparse(node)}\n")
    )
