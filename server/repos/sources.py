"""A repository's source file, as its functions and methods and the code outside them."""

import ast
import io
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import compress, count
from operator import ne
from typing import Any

from sparring.server.code import syntax
from sparring.server.code.syntax import fingerprint, walk
from sparring.server.repos.inside.bodies import HOLLOW_MARK

Definition = ast.FunctionDef | ast.AsyncFunctionDef

_OWN_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def lines_of(text: str) -> list[str]:
    """With their ends. `str.splitlines` also splits at a form feed, which Python does not."""
    return io.StringIO(text, newline="\n").readlines()


@lru_cache(maxsize=256)
def _statement_spans(text: str) -> list[tuple[int, int]]:
    spans = []
    with suppress(SyntaxError, ValueError):
        for node in walk(syntax.parse(text), lambda node: not isinstance(node, ast.expr)):
            if isinstance(node, ast.stmt):
                # Of a block, its heading. But `with raises(...)` fails for what its body does.
                body = (
                    [] if isinstance(node, ast.With | ast.AsyncWith) else getattr(node, "body", [])
                )
                spans.append((node.lineno, body[0].lineno - 1 if body else node.end_lineno or 0))
    return spans


def statement_span(text: str, line: int) -> tuple[int, int]:
    """The first and last lines of the innermost statement that holds a line."""
    holding = (span for span in _statement_spans(text) if span[0] <= line <= span[1])
    return max(holding, default=(line, line))


def changed_lines(old: list[str], new: list[str]) -> tuple[int, int, int]:
    """`old[start:old_end]` became `new[start:new_end]`."""
    most = min(len(old), len(new))
    start = next(compress(count(), map(ne, old, new)), most)
    same = min(next(compress(count(), map(ne, old[::-1], new[::-1])), most), most - start)
    return start, len(old) - same, len(new) - same


def without_docstring(node: Definition) -> list[ast.stmt]:
    return node.body if ast.get_docstring(node, clean=False) is None else node.body[1:]


@dataclass(frozen=True)
class Snippet:
    """A function's lines, after as many header lines as let them be parsed where they stand."""

    header: str
    code: str

    @property
    def text(self) -> str:
        return self.header + self.code

    def parse(self) -> Definition:
        """A new tree. Raises SyntaxError unless the code is exactly one function."""
        node: Any = syntax.parse(self.text)
        for _ in range(self.header.count("\n") + 1):
            if len(node.body) != 1:
                raise SyntaxError("the code is not one function")
            node = node.body[0]
        if not isinstance(node, Definition):
            raise SyntaxError("the code is not one function")
        return node

    @cached_property
    def node(self) -> Definition:
        """Shared, and so never to be changed."""
        return self.parse()

    @cached_property
    def is_generator(self) -> bool:
        own = (walk(part, lambda n: not isinstance(n, _OWN_SCOPES)) for part in self.node.body)
        return any(isinstance(n, ast.Yield | ast.YieldFrom) for nodes in own for n in nodes)

    @cached_property
    def uses_its_class(self) -> bool:
        names = {node.id for node in walk(self.node) if isinstance(node, ast.Name)}
        return "class " in self.header and not names.isdisjoint({"super", "__class__"})

    @cached_property
    def interface(self) -> tuple[object, ...]:
        """What counts when its module is imported: signature, decorators and docstring."""
        node = self.node
        parts = [node.args, *node.decorator_list, *filter(None, [node.returns])]
        docstring = ast.get_docstring(node, clean=False)
        kind = type(node), node.name, node.col_offset, self.is_generator
        return *kind, docstring, *map(fingerprint, parts)


@dataclass(frozen=True)
class Function:
    """`name` is as in `pkg/mod.py::Class.method`. `start` counts the lines before it."""

    name: str
    file: str
    start: int
    snippet: Snippet

    @property
    def end(self) -> int:
        return self.start + self.snippet.code.count("\n")

    @cached_property
    def lines_before_snippet(self) -> int:
        return self.start - self.snippet.header.count("\n")

    def hollow_code(self) -> str:
        """With its signature and its docstring, and on as many lines."""
        snippet = self.snippet
        if not (body := without_docstring(snippet.node)):
            return snippet.code
        lines = lines_of(snippet.text)
        first = min([body[0], *getattr(body[0], "decorator_list", [])], key=lambda n: n.lineno)
        kept = lines[first.lineno - 1].encode()[: body[0].col_offset].decode()
        stub = f"raise NotImplementedError({HOLLOW_MARK + self.name!r})"
        if snippet.uses_its_class:
            stub += "; __class__"
        if snippet.is_generator:
            stub += "; yield"
        before = "".join(lines[snippet.header.count("\n") : first.lineno - 1])
        return before + kept + stub + "\n" * (len(lines) - first.lineno + 1)


def _definitions(
    parent: ast.AST, classes: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Definition]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, Definition):
            yield classes, node
        elif not isinstance(node, ast.expr):
            inner = (*classes, node.name) if isinstance(node, ast.ClassDef) else classes
            yield from _definitions(node, inner)


@dataclass(frozen=True, eq=False)
class Source:
    """`outside` stands for all the code that is in no function."""

    file: str
    text: str
    functions: dict[str, Function]
    outside: int
    postpones_hints: bool

    @classmethod
    def parse(cls, file: str, text: str) -> "Source":
        """Raises SyntaxError."""
        module, lines = syntax.parse(text), lines_of(text.removesuffix("\n") + "\n")
        functions, seen = {}, Counter[str]()
        for classes, node in list(_definitions(module)):
            start = min(part.lineno for part in (node, *node.decorator_list)) - 1
            while node.decorator_list and not lines[start].lstrip().startswith("@"):
                start -= 1
            indent = lines[node.lineno - 1][: node.col_offset]
            header = "".join(f"{indent[:at]}class {name}:\n" for at, name in enumerate(classes))
            if indent and not header:
                header = "if 1:\n"
            snippet = Snippet(header, "".join(lines[start : node.end_lineno]))
            name = f"{file}::{'.'.join([*classes, node.name])}"
            seen[name] += 1  # A property's setter has the name of its getter.
            if seen[name] > 1:
                name += f"#{seen[name]}"
            functions[name] = Function(name, file, start, snippet)
            node.body, node.decorator_list = [], []
        futures = [
            n for n in module.body if isinstance(n, ast.ImportFrom) and n.module == "__future__"
        ]
        postpones = any(alias.name == "annotations" for node in futures for alias in node.names)
        return cls(file, text, functions, hash(fingerprint(module)), postpones)

    @cached_property
    def lines(self) -> list[str]:
        return lines_of(self.text)

    def function_at(self, line: int) -> Function | None:
        return next((one for one in self.functions.values() if one.start < line <= one.end), None)

    def with_code(self, function: Function, code: str) -> str:
        """The file's text, with other lines in the place of the function's."""
        text = "".join([*self.lines[: function.start], code, *self.lines[function.end :]])
        return text if self.text.endswith("\n") else text.removesuffix("\n")

    def hollow_text(self, whole: Collection[str]) -> str:
        """With no function's body, but for those in `whole`."""
        lines = list(self.lines)
        for name, function in self.functions.items():
            if name not in whole:
                lines[function.start : function.end] = lines_of(function.hollow_code())
        return "".join(lines)

    def edited(self, text: str) -> "Source":
        """Raises SyntaxError."""
        return self if text == self.text else _edited(self, text)


@lru_cache(maxsize=128)
def _edited(source: Source, text: str) -> Source:
    """Most edits lie in one function, and a large file takes far longer to parse than to test."""
    lines = lines_of(text)
    start, old_end, new_end = changed_lines(source.lines, lines)
    old, shift = source.function_at(start + (old_end > start)), new_end - old_end
    if old is None or old_end > old.end:
        return Source.parse(source.file, text)
    snippet = Snippet(old.snippet.header, "".join(lines[old.start : old.end + shift]))
    try:
        is_in_place = snippet.interface == old.snippet.interface and snippet.code.endswith("\n")
    except SyntaxError:
        is_in_place = False
    if not is_in_place:
        return Source.parse(source.file, text)
    functions = {
        name: Function(name, one.file, one.start + shift, one.snippet)
        if shift and one.start > old.start
        else one
        for name, one in source.functions.items()
    }
    return replace(
        source, text=text, functions=functions | {old.name: replace(old, snippet=snippet)}
    )
