"""The proposer's easier level: it is told which piece of code to edit, and may reply with the edit.

A small model that must repeat the whole function mostly repeats it unchanged.
"""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from sparring.messages import spoken_part
from sparring.server.code.changes import Change, InvalidBug, check_form
from sparring.server.code.submissions import fenced

_REPLACEMENT = re.compile(r"`([^`\n]+)`")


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
    def hint(self) -> str:
        """It says what the bug replaces, and never what replaces it."""
        piece = ast.unparse(self._change.old).splitlines()[0]
        form = "You may reply with only its `replacement`. " if self.takes_edits else ""
        return f"Hint: {self._change.family} bug in this piece. {form}The piece: `{piece}`"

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

    def expanded(self, reply: str) -> str:
        """The whole function, for a reply that is a lone replacement. Any other is left alone."""
        found = _REPLACEMENT.fullmatch(spoken_part(reply).strip())
        code = found and not found[1].startswith("def ") and self._with(found[1])
        return fenced(code) if code else reply

    def teachers_reply(self) -> str:
        """The replacement alone, unless that cannot make the bug."""
        replacement = ast.unparse(self._change.new or ast.Pass())
        with suppress(InvalidBug, SyntaxError):
            code = _REPLACEMENT.fullmatch(f"`{replacement}`") and self._with(replacement)
            if code and (check_form(self.code, code)[0] == self.bug or not self._change.new):
                return f"`{replacement}`"
        return fenced(self.bug)
