"""Who may use the server, and how much. Each limit is well above what training needs."""

import os
import re
import secrets
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from sparring import answer_key
from sparring.locations import is_pack
from sparring.server.sandbox import Sandbox, jail

MAX_MESSAGE_BYTES = 2 << 20
MAX_BODY_BYTES = 8 << 20
MAX_NESTING = 32

_NOT_A_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^\[\]{}"]++', re.DOTALL)


def _answer_key() -> str:
    return os.environ.get(answer_key.VARIABLE, "").strip() or secrets.token_urlsafe(32)


@dataclass(frozen=True)
class Access:
    """`max_connections` is for each game, and `max_rate` for each address in each second.

    `answer_key` is SPARRING_ANSWER_KEY by default. Without that it is random, and nobody has it.
    """

    token: str | None = field(default=None, repr=False)
    max_connections: int | None = None
    max_rate: int = 5_000
    idle_seconds: float = 1_800
    answer_key: str = field(default_factory=_answer_key, repr=False)


def is_too_deep(text: str) -> bool:
    """Judged before the JSON is parsed, since parsing is what deep nesting breaks."""
    if text.count("[") + text.count("{") <= MAX_NESTING:
        return False
    steps = (1 if bracket in "[{" else -1 for bracket in _NOT_A_BRACKET.sub("", text))
    return any(depth > MAX_NESTING for depth in accumulate(steps))


class Rates:
    """Counts start again each second, so no address is remembered for longer."""

    def __init__(self, limit: int) -> None:
        self.limit, self._second = limit, 0
        self._counts: Counter[str] = Counter()

    def allows(self, address: str) -> bool:
        if (second := int(time.monotonic())) != self._second:
            self._second = second
            self._counts.clear()
        self._counts[address] += 1
        return self._counts[address] <= self.limit


def isolation_risk(sandbox: Sandbox, sources: Sequence[str]) -> str | None:
    if not sandbox.isolated:
        return "this system has no seccomp, so submitted code can reach its files and network"
    if any(map(is_pack, sources)) and not jail.is_available():
        return f"a repository's tests run submitted code, and {jail.MISSING}"
    return None
