"""What a game's own file says about its tab."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sparring.client.space import Space
from sparring.server.ui.replays import Replay

DIFFICULTIES = ["any", "easy", "medium", "hard"]


@dataclass(frozen=True)
class Control:
    """A field and its button. `reply` turns what was typed into a move.

    `start` gives a code editor its first text, from the role's view. `roles` are those who use it.
    It is shown `when` the view suits it. Enter sends the move, unless it is code or `is_multiline`.
    Code stays in its editor once sent, unless it `is_cleared`.
    """

    label: str
    button: str
    hint: str | None = None
    start: Callable[[dict[str, Any]], str] | None = None
    reply: Callable[[str], str] = str
    roles: tuple[str, ...] | None = None
    when: Callable[[dict[str, Any]], bool] = lambda view: True
    is_multiline: bool = False
    is_cleared: bool = False

    @property
    def keeps_text(self) -> bool:
        return bool(self.start) and not self.is_cleared

    @property
    def kind(self) -> str:
        return "code" if self.start else "lines" if self.is_multiline else "line"


@dataclass(frozen=True)
class Correction:
    """A wrong move, the part of the reward that it cost, and the reply that was right."""

    role: str
    number: int
    part: str
    right_reply: str


@dataclass(frozen=True)
class Layout:
    """With `all_seats`, the server plays no seat, so that each role's view can be shown.

    `tab` names the tab in links, where the game's name will not do. `rechecks` says that the server
    can find an input on which a lost episode's code fails. `corrections` finds the wrong moves of a
    role that is paid only at the end. `switches` labels the boolean options that a visitor may set.
    """

    controls: Sequence[Control] = (Control("Your reply", "Send"),)
    options: dict[str, Any] = field(default_factory=dict)
    difficulty: str = "any"
    task_hint: str = "random"
    all_seats: bool = False
    tab: str | None = None
    difficulties: Sequence[str] = tuple(DIFFICULTIES)
    switches: dict[str, str] = field(default_factory=dict)
    rechecks: bool = False
    corrections: Callable[[Space, Replay], list[Correction]] = lambda space, play: []
