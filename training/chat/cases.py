"""A user's own test: rows of `{messages, expected, match}`."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import regex

from sparring.errors import UsageError
from sparring.files import BadRow, json_rows
from sparring.messages import Message
from sparring.training.chat.rows import as_row, as_text, plain_messages

MATCHES = ("exact", "contains", "regex")
MATCH_SECONDS = 1.0

_SAMPLE = [
    ("What is 6 times 7? Reply with the number alone.", "42", "exact"),
    ("Which planet is nearest to the Sun?", "Mercury", "contains"),
    ("Write a Python function named double.", r"def double\(\w+", "regex"),
]
SAMPLE = "".join(
    json.dumps({"messages": [{"role": "user", "content": asked}], "expected": answer, "match": how})
    + "\n"
    for asked, answer, how in _SAMPLE
)


def _plain(text: str) -> str:
    """The text with its accents composed and its spaces plain, however an editor saved them."""
    return normalize("NFC", text).replace("\xa0", " ")


@dataclass(frozen=True)
class Case:
    line: int
    messages: list[Message]
    expected: str
    match: str

    @property
    def task_id(self) -> str:
        """A hash of the row's content, so that rows may move and two results still pair."""
        content = json.dumps([self.messages, self.expected, self.match])
        return f"row/{hashlib.sha256(content.encode()).hexdigest()[:12]}"

    def accepts(self, reply: str) -> bool:
        """Whether the reply matches. Raises TimeoutError for a pattern that never ends."""
        reply = _plain(reply)
        if self.match == "regex":
            return regex.search(self.expected, reply, timeout=MATCH_SECONDS) is not None
        if self.match == "contains":
            return self.expected in reply
        return reply.strip() == self.expected.strip()


def _case(line: int, value: object) -> Case:
    row = as_row(value)
    messages = [{"role": m["role"], "content": _plain(as_text(m))} for m in plain_messages(row)]
    expected, match = row.get("expected"), row.get("match") or "exact"
    if type(expected) is int:
        expected = str(expected)
    if not (isinstance(expected, str) and expected.strip()):
        raise BadRow('the row needs "expected", a string that is not empty')
    if messages[-1]["role"] == "assistant":
        raise BadRow('the last message is the assistant\'s: the answer belongs in "expected"')
    if match not in MATCHES:
        raise BadRow(f"match is {match!r:.40}: use {', '.join(MATCHES)}")
    if match == "regex":
        try:
            re.compile(expected)
        except (re.error, OverflowError, RecursionError) as error:
            raise BadRow(f"expected is not a regular expression: {error}") from None
    return Case(line, messages, _plain(expected), match)


def read_cases(path: Path) -> list[Case]:
    """The file's cases. Every row is checked before any is run, and none is skipped."""
    cases = []
    for number, value in json_rows(path):
        try:
            cases.append(_case(number, value))
        except BadRow as error:
            raise UsageError(f"{path}, line {number}: {error}") from None
    if not cases:
        raise UsageError(f"{path} has no rows: `sparring eval --init` writes a sample")
    return cases
