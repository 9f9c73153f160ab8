"""Finds the Python code in a model's reply, however the reply is dressed."""

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

from sparring.server.functions import syntax

_THINK_TAG = re.compile(r"(</?think(?:ing)?>)", re.IGNORECASE)
_FENCE = re.compile(
    r"^[ \t]*(?:`{3,}+|~{3,}+)(?:[ \t]*+[\w+-]*+[ \t]*+$|py(?:thon)?3?[ \t]+)?"
    r"|(?<!`)`{3,}+[\w+-]*+[ \t]*+$",
    re.MULTILINE | re.IGNORECASE,
)
_INLINE_MARK = re.compile(
    r"`+(?:python )?|</?(?:answer|code|pre|solution)>|(?<=[:.] )(?=def )", re.I
)
# A run of lines in Markdown's block quote. Three marks with no space are a doctest's prompt.
_QUOTE_MARK = re.compile(r"^(?:[ \t]{0,4}>(?!>>) ?)+", re.MULTILINE)
_QUOTATION = re.compile(r"(?:^[ \t]{0,4}>(?!>>).*\n?)+", re.MULTILINE)
_STATEMENT = re.compile(r"([ \t]*)(@|def \w+\s*\(|class \w+|import \w|from \S+ import |\w+ ?=[^=])")


@dataclass
class Code:
    """Top-level statements in the order given, and the error of each definition that has one."""

    statements: list[ast.stmt] = field(default_factory=list)
    errors: list[SyntaxError] = field(default_factory=list)


def without_thinking(reply: str) -> str:
    """Drop `<think>` blocks. A chat template may have supplied the opening tag itself."""
    kept: list[str] = []
    thinking = False
    for at, piece in enumerate(_THINK_TAG.split(reply)):
        if at % 2 == 0:
            kept += [] if thinking else [piece]
        else:
            if piece[1] == "/" and not thinking:
                kept.clear()
            thinking = piece[1] != "/"
    return "\n".join(kept)


def spoken_part(reply: str) -> str:
    """All but the well-formed think blocks. A listener would hear what follows a stray tag."""
    kept: list[str] = []
    opened: dict[str, int] = {}
    for at, piece in enumerate(_THINK_TAG.split(reply)):
        name = piece.strip("</>").lower() if at % 2 else ""
        if name in opened and piece[1] == "/":
            kept[opened[name] :] = ["\n"]
            opened = {other: start for other, start in opened.items() if start < opened[name]}
            continue
        if name and piece[1] != "/":
            opened.setdefault(name, len(kept))
        kept.append(piece)
    return "".join(kept)


def _unquoted(quotation: re.Match[str]) -> str:
    """A line of code may begin with `>` too, but then its neighbours do not hold a definition."""
    holds_code = re.search(r"```|~~~|\bdef \w+\s*\(", quotation[0])
    return _QUOTE_MARK.sub("", quotation[0]) if holds_code else quotation[0]


def _chunks(text: str) -> Iterator[str]:
    """Each run of lines that looks like one statement, among lines of prose."""
    lines: list[str] = []
    indent = 0
    for line in text.split("\n"):
        content = line.lstrip()
        deeper = len(line) - len(content) > indent
        if lines and (
            deeper or not content or content[0] in ")]}#" or lines[-1].lstrip()[:1] == "@"
        ):
            lines.append(line)
            continue
        if lines:
            yield "\n".join(lines)
        start = _STATEMENT.match(line)
        lines, indent = ([line], len(start[1])) if start else ([], 0)
    if lines:
        yield "\n".join(lines)


def _read(segments: list[str]) -> Code:
    code = Code()
    for segment in filter(str.strip, segments):
        try:
            code.statements += syntax.parse(textwrap.dedent(segment)).body
        except SyntaxError:
            for chunk in _chunks(segment):
                try:
                    code.statements += syntax.parse(textwrap.dedent(chunk).lstrip()).body
                except SyntaxError as error:
                    code.errors += [error] * chunk.lstrip().startswith(("def ", "@"))
    return code


def code_in(reply: str) -> Code:
    """Fences only mark where code may begin or end, so unclosed and repeated ones do no harm."""
    text = _QUOTATION.sub(_unquoted, without_thinking(reply.replace("\r\n", "\n").lstrip("\ufeff")))
    fenced = _read(_FENCE.split(text))
    if syntax.functions(fenced.statements):
        return fenced
    # The code may hold a fence in a string, or begin in the middle of a line of prose.
    for segments in ([text], _INLINE_MARK.split(text)):
        code = _read(segments)
        if syntax.functions(code.statements):
            return code
    return fenced
