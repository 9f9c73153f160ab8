"""Finds the program in a built-in player's reply, or in a prompt."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass

from sparring.server.code import syntax

_BLOCK = re.compile(r"```(?:python)?\n(.*?)\n```", re.DOTALL)


@dataclass(frozen=True)
class CodeBlock:
    """`before` and `after` are the text around the code, its fences included."""

    before: str
    code: str
    after: str

    @classmethod
    def in_text(cls, text: str) -> "CodeBlock | None":
        """The last piece that defines a function."""
        spans = [(0, len(text)), *(found.span(1) for found in _BLOCK.finditer(text))]
        for start, end in reversed(spans):
            with suppress(SyntaxError):
                if syntax.functions(syntax.parse(text[start:end]).body):
                    return cls(text[:start], text[start:end], text[end:])
        return None

    def holding(self, code: str) -> str:
        """The whole text, with other code in the place of this."""
        return self.before + code + self.after

    def parsed(self) -> tuple[ast.Module, ast.FunctionDef]:
        """A new tree, and its main function: the last that no other one uses."""
        module = syntax.parse(self.code)
        functions = list(syntax.functions(module.body).values())
        used = {name for one in functions for name in syntax.names_used(one) - {one.name}}
        return module, [functions[-1], *(one for one in functions if one.name not in used)][-1]
