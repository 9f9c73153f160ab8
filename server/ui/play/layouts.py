"""The games that the page offers, and the controls of each."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

from sparring.client.space import Space
from sparring.models import GameInfo
from sparring.server.ui.components.calls import from_call_syntax
from sparring.server.ui.components.reward_tables import Correction
from sparring.server.ui.play.demo import Demo
from sparring.server.ui.play.replays import Perspective, Replay

View = dict[str, Any]


@dataclass(frozen=True)
class Control:
    """A text box and its button, for `roles`, shown `when` the role's view suits it.

    `reply` turns what was typed into a move. `start` makes it a code editor, and gives its first
    text. Code stays in its editor once sent. An edit stays only until it is applied, which is when
    the view's field `applied_in` changes.
    """

    label: str
    button: str
    hint: str | None = None
    start: Callable[[View], str] | None = None
    reply: Callable[[str, View], str] = lambda text, view: text
    roles: tuple[str, ...] | None = None
    when: Callable[[View], bool] = lambda view: True
    is_multiline: bool = False
    applied_in: str | None = None
    is_blank: Callable[[str], bool] = lambda text: not text.strip()

    @property
    def keeps_text(self) -> bool:
        return bool(self.start) and not self.applied_in

    @property
    def kind(self) -> str:
        if self.start:
            return "code"
        return "lines" if self.is_multiline else "line"


@dataclass(frozen=True)
class Layout:
    """A game's tab. With `all_roles` the server plays no role, so that each one's view is shown.

    `tab` names the tab in links, where the game's name will not do. `switches` labels the boolean
    options that a visitor may set. `rechecks` says that the server can find an input on which a
    lost episode's code fails. `corrections` finds the wrong moves of a role that is rewarded only
    at the end. `hands_in` knows a move that only hands in the work of earlier ones.
    """

    controls: Sequence[Control] = (Control("Your reply", "Send"),)
    options: dict[str, Any] = field(default_factory=dict)
    difficulty: str = "any"
    difficulties: Sequence[str] = ("any", "easy", "medium", "hard")
    task_hint: str = "random"
    all_roles: bool = False
    roles_with_one_try: tuple[str, ...] = ()
    tab: str | None = None
    switches: dict[str, str] = field(default_factory=dict)
    rechecks: bool = False
    corrections: Callable[[Space, Replay], list[Correction]] = lambda space, play: []
    hands_in: Callable[[str], object] = lambda reply: False


_DEBUG = Layout(
    [Control("Your code", "Submit", start=itemgetter("code"))],
    task_hint="random, or such as fibonacci",
    roles_with_one_try=("proposer",),
    rechecks=True,
)


def _probes(text: str, view: View) -> str:
    lines = (line.strip().removeprefix("PROBE") for line in text.splitlines())
    return "\n".join(f"PROBE {line.strip()}" for line in lines if line)


_SLEUTH = Layout(
    [
        Control(
            "Inputs to probe",
            "Probe",
            hint="One Python literal on each line. Several arguments make a tuple: 3, 4",
            reply=_probes,
            is_multiline=True,
        ),
        Control("Your f", "Submit", start=lambda view: f"{view['signature']}:\n    "),
    ],
    options={"probes": 3},
    difficulty="easy",
    difficulties=("any", "starter", "easy", "medium", "hard"),
    task_hint="random, or such as gcd",
    rechecks=True,
)


def _wrong_verdicts(space: Space, play: Replay) -> list[Correction]:
    """The auditor's moves that differ in kind from the teacher's."""
    parts = {"APPROVE": "wrong_approval", "REJECT": "wrong_rejection"}
    found, episode = [], play.episode
    if all(set(turn.breakdown.get("auditor", ())) <= {"right_verdicts"} for turn in episode.turns):
        return []
    for at, move in enumerate(Perspective(play).moves):
        if move.role == "auditor":
            right = space.reply("teacher", episode.model_copy(update={"turns": episode.turns[:at]}))
            said = next((line["move"] for line in move.added("conversation")), "nothing")
            if said not in right.upper():
                part = parts.get(said, "wasted_answers")
                found.append(Correction(move.role, move.number, part, right))
    return found


_MIGRATE = Layout(
    [
        Control("Your move", "Send", "PROPOSE and an SDK's name, HINT or PASS", roles=("lead",)),
        Control("Your patch", "Submit", start=itemgetter("code"), roles=("lead",)),
        Control("Your verdict", "Send", "APPROVE, REJECT or HINT, and why", roles=("auditor",)),
    ],
    difficulty="easy",
    task_hint="random, or such as payments-3",
    all_roles=True,
    corrections=_wrong_verdicts,
)

_SUPPORT = Layout(task_hint="random, or such as transfer-train-2")

_DESK = Layout(
    [
        Control(
            "Or write the call",
            "Send",
            hint='tool(argument="text"), or {"name": "tool", "arguments": {...}}',
            reply=from_call_syntax,
            roles=("agent",),
        ),
        Control("Your line", "Send", roles=("customer",)),
    ],
    options={"tools": True},
)


def _blank_edit(view: View) -> str:
    file = (view["page"] or {}).get("file", "FILE")
    return f"EDIT {file}\n<<<<<<< OLD\n\n=======\n\n>>>>>>> NEW"


def _is_blank_edit(text: str) -> bool:
    return not re.sub(r"^EDIT .*|<{7} OLD|={7}|>{7} NEW", "", text).strip()


def _has_edit_tools(view: View) -> bool:
    return "code" not in view and "shell" not in view


def _as_command(text: str, view: View) -> str:
    return text if text.strip().upper() == "SUBMIT" else f"````bash\n{text.strip()}\n````"


_REPAIR = Layout(
    [
        Control("Your code", "Submit", start=itemgetter("code"), when=lambda view: "code" in view),
        Control(
            "Your command",
            "Run",
            hint="LIST [folder], SEARCH text, READ file [line], TEST or SUBMIT",
            when=_has_edit_tools,
        ),
        Control(
            "Your edit",
            "Edit",
            start=_blank_edit,
            when=_has_edit_tools,
            applied_in="diff",
            is_blank=_is_blank_edit,
        ),
        Control(
            "Your shell command",
            "Run",
            hint="Such as python -m pytest -q. SUBMIT ends the episode",
            reply=_as_command,
            when=lambda view: "shell" in view,
            is_multiline=True,
        ),
    ],
    switches={
        "localised": "Show the solver which function is broken",
        "shell": "Give the solver a shell",
    },
    roles_with_one_try=("proposer",),
    hands_in=re.compile(r"\A\W*(?i:submit)\b|^\W{0,8}SUBMIT\b", re.MULTILINE).search,
)

_LAYOUTS = {
    "debug": _DEBUG,
    "sleuth": _SLEUTH,
    "migrate": _MIGRATE,
    "support": _SUPPORT,
    "repair": _REPAIR,
}


@dataclass(frozen=True)
class Offered:
    """A game, as its layout's options play it."""

    game: GameInfo
    layout: Layout

    @property
    def tab(self) -> str:
        return self.layout.tab or self.game.name

    @property
    def name(self) -> str:
        return self.tab.replace("-", " ").replace("_", " ")


def offered_games(demo: Demo) -> list[Offered]:
    """Every game. One that is a desk under `tools=true`, as support is, is offered both ways."""
    offered = []
    for name, game in demo.games.items():
        layout = _DESK if game.is_desk else _LAYOUTS.get(name, Layout())
        offered.append(Offered(game.under(layout.options), layout))
        if not game.is_desk and game.with_tools and game.with_tools.is_desk:
            offered.append(Offered(game.with_tools, replace(_DESK, tab=f"{name}-desk")))
    return offered
