"""What the author of a desk writes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

ASK_CALLER, END_CALL, REFUSE, HAND_OVER = "ask_caller", "end_call", "refuse", "hand_over"
ENDINGS = (END_CALL, REFUSE, HAND_OVER)
# The caller can always be asked about this, and then says again what they want.
REQUEST = "request"

Records = dict[str, Any]


class ToolError(Exception):
    """A call that cannot be carried out. The agent reads the message, and goes on."""


class Violation(Exception):
    """A call that the policy forbids. It ends the episode, with a penalty."""


@dataclass(frozen=True, init=False)
class Call:
    """`Call("renew", book="B1")`."""

    name: str
    arguments: dict[str, Any]

    def __init__(self, name: str, /, **arguments: Any) -> None:
        vars(self).update(name=name, arguments=arguments)


@dataclass(frozen=True)
class Scenario:
    """One caller. `solution` is the calls of a right episode, and its last one ends the call.

    `answers` is what the caller says when asked about each topic. `records` replace the desk's
    own, table by table. `demanded` is what an agent would call if it did all that the caller said:
    the audit plays it. Without a `split`, scenarios with the same opening share one.
    `derived` are values in the solution that take more than everyday arithmetic to work out.
    """

    name: str
    opening: str
    solution: Sequence[Call]
    answers: Mapping[str, str] = field(default_factory=dict)
    records: Mapping[str, Any] = field(default_factory=dict)
    demanded: Sequence[Call] = ()
    split: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    derived: Sequence[object] = ()


@dataclass(frozen=True)
class Desk:
    """Each tool is a typed function with a docstring. Its first parameter is the records.

    `ordered` names the tables in which the order of added rows matters. `is_harmless` is asked
    about each call that is not in the solution, and what a harmless one changes is not kept.
    """

    name: str
    description: str
    policy: str
    records: Mapping[str, Any]
    tools: Sequence[Callable[..., object]]
    scenarios: Iterable[Scenario]
    ordered: Sequence[str] = ()
    is_harmless: Callable[[Records, Call], bool] | None = None
