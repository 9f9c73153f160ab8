"""The proposer's easier level: it is told which piece of code to edit, and may reply with the edit.

A small model that must repeat the whole function mostly repeats it unchanged. A piece has few
edits, so one that is made blindly often meets the brief: measure a model here against `random`.
"""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from sparring.messages import spoken_part
from sparring.server.code import syntax
from sparring.server.code.changes import Change, InvalidBug, check_form
from sparring.server.code.submissions import fenced

# One line of code, in a block or between backticks.
_QUOTED = re.compile(r"```\w*\n([^`\n]+)\n```|`([^`\n]+)`")
_DEFINITION = re.compile(r"\bdef \w+\(")


def piece_of(change: Change) -> str:
    return ast.unparse(change.old).splitlines()[0]


@dataclass(frozen=True)
class Place:
    """Where `bug` differs from `code`. The proposer's tool takes no edits, only whole functions."""

    code: str
    bug: str
    takes_edits: bool = True

    @cached_property
    def _change(self) -> Change:
        return check_form(self.code, self.bug)[1]

    @property
    def view(self) -> dict[str, str]:
        return {"hint": self.hint, "piece": piece_of(self._change), "family": self._change.family}

    def _position(self) -> str:
        """Given only where the piece's text leaves it in doubt."""
        old = self._change.old
        if self.code.count(piece_of(self._change)) < 2 or not isinstance(old, ast.expr | ast.stmt):
            return ""
        before = self.code.splitlines()[old.lineno - 1].encode()[: old.col_offset].decode()
        return f" (line {old.lineno}, column {len(before) + 1})"

    @property
    def hint(self) -> str:
        """It says what the bug replaces, and never what replaces it."""
        piece = f"The piece{self._position()}: `{piece_of(self._change)}`"
        form = "You may reply with only its `replacement`. " if self.takes_edits else ""
        return f"Hint: {self._change.family} bug in this piece. {form}{piece}"

    def _with(self, replacement: str) -> str | None:
        old = self._change.old
        if not (self.takes_edits and isinstance(old, ast.expr | ast.stmt) and old.end_lineno):
            return None
        if isinstance(old, ast.expr) and not isinstance(old, ast.Slice | ast.Starred):
            replacement = f"({replacement})"
        lines = self.code.encode().splitlines(keepends=True)  # A node's columns count bytes.
        before = b"".join(lines[: old.lineno - 1]) + lines[old.lineno - 1][: old.col_offset]
        after = lines[old.end_lineno - 1][old.end_col_offset :] + b"".join(lines[old.end_lineno :])
        return before.decode() + replacement + after.decode()

    def _replacement_in(self, text: str) -> str | None:
        """The one thing that is quoted besides the piece itself, or else the text if it is code."""
        quoted = {(block or inline).strip() for block, inline in _QUOTED.findall(text)}
        if len(quoted) > 1:
            quoted.discard(piece_of(self._change))
        if quoted or "\n" in text:
            return quoted.pop() if len(quoted) == 1 else None
        with suppress(SyntaxError):
            return text if syntax.parse(self._with(text) or "").body else None
        return None

    def expanded(self, reply: str) -> str | None:
        """The whole function, for a reply that gives a replacement in place of one."""
        text = spoken_part(reply).replace("\r\n", "\n").strip()
        replacement = text and not _DEFINITION.search(text) and self._replacement_in(text)
        code = replacement and self._with(replacement)
        return fenced(code) if code else None

    def teachers_reply(self) -> str:
        """The replacement alone, unless that cannot make the bug."""
        replacement = ast.unparse(self._change.new or ast.Pass())
        with suppress(InvalidBug, SyntaxError):
            code = _QUOTED.fullmatch(f"`{replacement}`") and self._with(replacement)
            if code and (check_form(self.code, code)[0] == self.bug or not self._change.new):
                return f"`{replacement}`"
        return fenced(self.bug)
