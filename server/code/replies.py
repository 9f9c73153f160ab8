"""Finds the Python code in a model's reply, however the reply is formatted."""

import ast
import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from more_itertools import ilen

from sparring.messages import without_thinking
from sparring.server.code import syntax

MAX_CODE_TOKENS, MAX_LINES = 4_000, 5_000

_MAX_PROSE_TOKENS, _LEAST_TOKENS, _MAX_SEGMENTS = 1_000, 16, 500
_MAY_BE_FENCED = re.compile("```|~~~").search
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
_STATEMENT = re.compile(r"@|def \w++\s*+\(|class \w|import \w|from \S++ import |\w++ ?=[^=\n]")
# A run of lines that looks like one statement, among lines of prose: its decorators, its first
# line, and each line that is deeper, blank, a comment or a closing bracket.
_CHUNK = re.compile(
    rf"^([ \t]*+)(?={_STATEMENT.pattern})(?:[ \t]*+@.*+\n)*+.*+"
    r"(?:\n(?:\1[ \t].*+|[ \t]*+(?:[)\]}#].*+|$)))*+",
    re.MULTILINE,
)
# A line of comment counts as one, unless it may be part of an f-string.
_TOKEN = re.compile(r"\n[ \t]*+#[^{\n]*+$|\w++|\S", re.MULTILINE)


@dataclass
class Code:
    """Top-level statements in the order given, and the error of each definition that has one."""

    statements: list[ast.stmt] = field(default_factory=list)
    errors: list[SyntaxError] = field(default_factory=list)
    is_too_long: bool = False


def lines_with(words: str, text: str, most: int) -> str:
    """The first `most` lines that hold any of these words, in any case. A finer search is slow."""
    lowered = text.lower()
    if not (wanted := [word for word in words.lower().split("|") if word in lowered]):
        return ""
    has_one = re.compile("|".join(wanted)).search
    pairs = zip(text.split("\n"), lowered.split("\n"), strict=True)
    return "\n".join(islice((line for line, lower in pairs if has_one(lower)), most))


def _unquoted(quotation: re.Match[str]) -> str:
    """A line of code may begin with `>` too, but then its neighbours do not hold a definition."""
    holds_code = re.search(r"```|~~~|\bdef \w+\s*\(", quotation[0])
    return _QUOTE_MARK.sub("", quotation[0]) if holds_code else quotation[0]


class _TooMuchCode(Exception):
    pass


def _tokens(text: str, most: int) -> int:
    """Roughly the parser's tokens, counted no further than past `most`."""
    fields = text.count("{") if "f'" in text or 'f"' in text else 0  # Each is parsed apart.
    return ilen(islice(_TOKEN.finditer(text), max(most, 0) + 1)) + 8 * fields


def _dedented(text: str) -> str:
    return textwrap.dedent(text) if text.lstrip("\n")[:1].isspace() else text


class _Reader:
    """Parses a bounded amount, so that no reply holds up the server, however it is made."""

    def __init__(self) -> None:
        self._left, self._left_for_prose = MAX_CODE_TOKENS, _MAX_PROSE_TOKENS
        self._errors: dict[str, SyntaxError] = {}

    def _spend(self, tokens: int) -> None:
        self._left -= max(tokens, _LEAST_TOKENS)
        if self._left < 0:
            raise _TooMuchCode

    def _parse(self, text: str) -> list[ast.stmt]:
        """Raises SyntaxError."""
        if (key := text.strip()) in self._errors:
            raise self._errors[key]
        try:
            return syntax.parse(_dedented(text)).body
        except SyntaxError as error:
            self._errors[key] = error
            raise

    def _whole(self, segment: str) -> list[ast.stmt] | None:
        """None unless all of it is code. Trying prose has an allowance of its own."""
        looks_like_code = _STATEMENT.match(segment.lstrip())
        budget = self._left if looks_like_code else min(self._left, self._left_for_prose)
        if budget < _LEAST_TOKENS or (tokens := _tokens(segment, budget)) > budget:
            self._left_for_prose -= _MAX_PROSE_TOKENS // 8
            return None
        try:
            statements = self._parse(segment)
        except SyntaxError:
            statements = None
        if statements is None and not looks_like_code:
            self._left_for_prose -= max(tokens, _LEAST_TOKENS)
        else:
            self._spend(tokens)
        return statements

    def read(self, segments: list[str]) -> Code:
        code = Code()
        if len(segments) > _MAX_SEGMENTS:
            raise _TooMuchCode
        for segment in filter(str.strip, segments):
            if (statements := self._whole(segment)) is not None:
                code.statements += statements
                continue
            for chunk in (found[0] for found in _CHUNK.finditer(segment)):
                self._spend(0 if chunk.strip() in self._errors else _tokens(chunk, self._left))
                try:
                    code.statements += self._parse(_dedented(chunk).lstrip())
                except SyntaxError as error:
                    if chunk.lstrip().startswith(("def ", "@")):
                        code.errors.append(error)
        return code


def code_in(reply: str) -> Code:
    """Fences only mark where code may begin or end, so unclosed and repeated ones do no harm."""
    text = without_thinking(reply.replace("\r\n", "\n").lstrip("\ufeff"))
    if text.count("\n") > MAX_LINES:
        return Code(is_too_long=True)
    text = _QUOTATION.sub(_unquoted, text) if ">" in text else text
    reader = _Reader()
    try:
        fenced = reader.read(_FENCE.split(text, _MAX_SEGMENTS) if _MAY_BE_FENCED(text) else [text])
    except _TooMuchCode:
        return Code(is_too_long=True)
    if syntax.functions(fenced.statements) or "def" not in text:
        return fenced
    # The code may hold a fence in a string, or begin in the middle of a line of prose.
    with suppress(_TooMuchCode):
        for segments in ([text], _INLINE_MARK.split(text, _MAX_SEGMENTS)):
            code = reader.read(segments)
            if syntax.functions(code.statements):
                return code
    return fenced
