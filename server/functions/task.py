"""What the bank knows of one function, before and after it has been vetted."""

import hashlib
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from functools import cached_property
from random import Random
from typing import Any, Literal

from sparring.server.functions.compare import Changed, Tolerance, literal, same, same_items
from sparring.server.splits import Split

Difficulty = Literal["easy", "medium", "hard"]
Arguments = tuple[Any, ...]

_COLLECTIONS = (list, tuple, set, frozenset)


class Unusable(Exception):
    """The function cannot be a task. The message says why."""


def digest(*parts: object) -> str:
    return hashlib.sha256(literal(parts).encode(errors="replace")).hexdigest()[:16]


@dataclass(frozen=True)
class Stated:
    """What a task says of itself, beyond its code and its examples. None leaves it to inference.

    `precondition` is statements that must pass, and `checker` is an expression. Both may use
    `helpers`. `solutions` and `bug` are whole programs. `inputs` are graded, but are not examples.
    """

    precondition: str = ""
    checker: str = ""
    helpers: str = ""
    any_order: bool | None = None
    tolerance: float = 0.0
    relative_tolerance: float = 0.0
    changes_arguments: bool | None = None
    only_inputs: bool = False
    inputs: tuple[Arguments, ...] = ()
    solutions: tuple[str, ...] = ()
    bug: str = ""


@dataclass(frozen=True)
class Relation:
    """Something that the arguments of every example have in common.

    `impose` changes a list of arguments so that it holds, where it can. `is_described` says that
    the description states it too.
    """

    text: str
    holds: Callable[[Arguments], bool]
    impose: Callable[[list[Any], Random], None]
    is_described: bool


@dataclass(frozen=True)
class Contract:
    """Which inputs are graded and how, from what was stated and inferred. `notes` says the latter.

    `tie_breakers` are the reference with its ties broken in other ways. `result_types`, if any,
    are those that a result must have to be meant. `changed_arguments` are positions.
    """

    relations: tuple[Relation, ...] = ()
    tie_breakers: tuple[str, ...] = ()
    result_types: tuple[type, ...] = ()
    changed_arguments: tuple[int, ...] = ()
    any_order: bool = False
    tolerance: Tolerance = field(default_factory=Tolerance)
    notes: tuple[str, ...] = ()

    @property
    def narrows(self) -> bool:
        """Whether inference has taken inputs out of the domain."""
        return bool(self.relations or self.tie_breakers or self.result_types)


@dataclass(frozen=True)
class Draft:
    """A function as its source gave it.

    `calls` are example calls as source text, `inputs` are example arguments as values, and
    `checks` are statements that must pass. The first and last run after `test_setup`.
    `test_tolerance` is the one that the checks use. Without `infer`, the domain is not narrowed.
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
    stated: Stated = field(default_factory=Stated)
    test_tolerance: Tolerance = field(default_factory=Tolerance)
    infer: bool = True
    has_doctests: bool = False


@dataclass(frozen=True, eq=False)
class Function:
    """A function ready to play. `code` is in standard form, with no comments or docstrings.

    `unordered` says that its own tests take any collection of the right items.
    """

    entry_point: str
    code: str
    description: str
    examples: tuple[Arguments, ...] = field(repr=False)
    unordered: bool = False
    stated: Stated = field(default_factory=Stated, repr=False)
    contract: Contract = field(default_factory=Contract, repr=False)

    @cached_property
    def hash(self) -> str:
        """What is stated has a part of its own, so that a link from before it still opens."""
        own = digest(self.entry_point, self.code, self.description, self.examples, self.unordered)
        return own if self.stated == Stated() else f"{own}+{digest(astuple(self.stated)):.8}"

    def agrees(self, expected: Any, actual: Any) -> bool:
        tolerance = self.contract.tolerance
        if isinstance(expected, Changed):
            return (
                isinstance(actual, Changed)
                and same(expected.arguments, actual.arguments, tolerance)
                and self.agrees(expected.result, actual.result)
            )
        if (self.unordered or self.contract.any_order) and isinstance(expected, _COLLECTIONS):
            kinds = _COLLECTIONS if self.unordered else type(expected)
            return isinstance(actual, kinds) and same_items(expected, actual, tolerance)
        return same(expected, actual, tolerance)

    def call_text(self, arguments: Arguments) -> str:
        return f"{self.entry_point}({', '.join(map(literal, arguments))})"


@dataclass(frozen=True)
class Case:
    """One input, with the result that the reference gives."""

    arguments: Arguments
    expected: object


@dataclass(frozen=True)
class Dispute:
    """An input on which another right solution differs from the reference."""

    call: str
    reference: str
    other: str


@dataclass(frozen=True)
class Listing:
    """A function's line in the catalogue."""

    task_id: str
    split: Split
    difficulty: Difficulty
    source: str
    domain: str
