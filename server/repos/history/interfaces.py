"""What a module shows its callers: its names, their signatures and docstrings, and its strings."""

import ast
import copy
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from sparring.server.code import syntax
from sparring.server.repos.history.cleaning import cleaned
from sparring.server.repos.sources import Definition

_MAX_DOCSTRING_CHARS, _LEAST_TEXT_CHARS = 600, 4
_PARAGRAPH_END = re.compile(r"\n\n|\n(?= *(?::\w|\w+(?: \(.*\))?: ))")


def _signature(node: Definition) -> str:
    returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    kind = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    decorators = (ast.unparse(one) for one in node.decorator_list)
    marks = "".join(f"@{one} " for one in decorators if re.search("property|method$", one))
    return f"{marks}{kind} {node.name}({ast.unparse(node.args)}){returns}"


@dataclass(frozen=True)
class Name:
    """Something that a module offers. `form` changes when its callers must."""

    shown: str
    form: str = ""
    docstring: str = ""
    is_an_import: bool = False

    def news_since(self, old: "Name | None") -> str:
        """The paragraphs of its docstring that are new or changed, on one line."""
        known = _PARAGRAPH_END.split(old.docstring) if old else []
        new = (part for part in _PARAGRAPH_END.split(self.docstring) if part not in known)
        return textwrap.shorten(cleaned("\n".join(new)), _MAX_DOCSTRING_CHARS, placeholder=" ...")


def _form(node: Definition) -> str:
    given = node.args
    listed = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    # A test that replaces a private function must agree with its callers on what it returns.
    returns = ast.unparse(node.returns) if node.returns and node.name.startswith("_") else ""
    return f"{[one and one.arg for one in listed]} {len(given.defaults)} {returns}"


def names_in(parent: ast.AST, owner: str = "") -> Iterator[tuple[str, Name]]:
    """Each by its dotted name in its module."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, Definition):
            for part in ast.walk(node) if owner else ():
                match part:
                    case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                        yield owner + name, Name(f"the attribute {name}")
            yield owner + node.name, Name(_signature(node), _form(node), _docstring(node))
        elif isinstance(node, ast.ClassDef):
            heading = f"class {node.name}({', '.join(map(ast.unparse, node.bases))})"
            yield owner + node.name, Name(heading.removesuffix("()"), "", _docstring(node))
            yield from names_in(node, f"{owner}{node.name}.")
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield owner + node.id, Name(f"the {'attribute' if owner else 'variable'} {node.id}")
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in (alias for alias in node.names if alias.name != "*"):
                alone = copy.copy(node)
                alone.names = [alias]
                yield (
                    owner + (alias.asname or alias.name),
                    Name(ast.unparse(alone), is_an_import=True),
                )
        elif not isinstance(node, ast.expr):
            yield from names_in(node, owner)


def _docstring(node: Definition | ast.ClassDef) -> str:
    return ast.get_docstring(node) or ""


def parsed(text: str) -> ast.Module:
    """Empty if it is not valid Python."""
    with suppress(SyntaxError, ValueError):
        return syntax.parse(text)
    return syntax.parse("")


def texts_in(tree: ast.AST) -> list[str]:
    """Its strings, but for docstrings and the names of a test's parameters."""
    nodes, left_out = list(ast.walk(tree)), set()
    for node in nodes:
        match node:
            case ast.Expr(value) | ast.Call(ast.Attribute(attr="parametrize"), [value, *_]):
                left_out.add(id(value))
    values = (n.value for n in nodes if isinstance(n, ast.Constant) and id(n) not in left_out)
    texts = (value.strip() for value in values if isinstance(value, str))
    return [text for text in texts if len(text) >= _LEAST_TEXT_CHARS]
