"""What the bank knows of one function, before and after it has been vetted."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from sparring.server.functions.compare import literal, same

Split = Literal["train", "validation", "test"]
Difficulty = Literal["easy", "medium", "hard"]
Arguments = tuple[Any, ...]


class Unusable(Exception):
    """The function cannot be a task. The message says why."""


def digest(*parts: object) -> str:
    return hashlib.sha256(literal(parts).encode(errors="replace")).hexdigest()[:16]


@dataclass(frozen=True)
class Draft:
    """A function as its source gave it.

    `calls` are example calls as source text, `inputs` are example arguments as values, and
    `checks` are statements that must pass. The first and last run after `test_setup`.
    """

    task_id: str
    entry_point: str
    code: str
    source: str
    description: str = ""
    calls: tuple[str, ...] = ()
    inputs: tuple[Arguments, ...] = ()
    checks: tuple[str, ...] = ()
    test_setup: str = ""
    unordered: bool = False
    split: Split | None = None
    difficulty: Difficulty | None = None


@dataclass(frozen=True, eq=False)
class Function:
    """A function ready to play. `code` is in standard form, with no comments or docstrings.

    `unordered` says that the order of the items in a result does not matter.
    """

    entry_point: str
    code: str
    description: str
    examples: tuple[Arguments, ...] = field(repr=False)
    unordered: bool = False

    @cached_property
    def hash(self) -> str:
        return digest(self.entry_point, self.code, self.description, self.examples, self.unordered)

    def agrees(self, expected: object, actual: object) -> bool:
        if self.unordered and isinstance(expected, list | tuple) and type(actual) is type(expected):
            assert isinstance(actual, list | tuple)
            return same(sorted(expected, key=literal), sorted(actual, key=literal))
        return same(expected, actual)

    def call_text(self, arguments: Arguments) -> str:
        return f"{self.entry_point}({', '.join(map(literal, arguments))})"


@dataclass(frozen=True)
class Case:
    """One input, with the result that the reference gives."""

    arguments: Arguments
    expected: object


@dataclass(frozen=True)
class Listing:
    """A function's line in the catalogue."""

    task_id: str
    split: Split
    difficulty: Difficulty
    source: str
    domain: str
