"""Migrate's controls, and the review of its auditor."""

from operator import itemgetter

import gradio as gr

from sparring.client.space import Space
from sparring.server.ui import game_tab
from sparring.server.ui.demo import Demo
from sparring.server.ui.game_tab import GameTab
from sparring.server.ui.layout import Control, Correction, Layout
from sparring.server.ui.moves import Perspective
from sparring.server.ui.replays import Replay

_PARTS = {"APPROVE": "wrong_approval", "REJECT": "wrong_rejection"}


def _wrong_answers(space: Space, play: Replay) -> list[Correction]:
    """The auditor's moves that differ in kind from the teacher's. It is paid for all at the end."""
    found, episode = [], play.episode
    if all(set(turn.breakdown.get("auditor", ())) <= {"right_verdicts"} for turn in episode.turns):
        return []
    for at, move in enumerate(Perspective(play).moves):
        if move.role == "auditor":
            right = space.reply("teacher", episode.model_copy(update={"turns": episode.turns[:at]}))
            said = next((line["move"] for line in move.added("conversation")), "nothing")
            if said not in right.upper():
                part = _PARTS.get(said, "wasted_answers")
                found.append(Correction(move.role, move.number, part, right))
    return found


LAYOUT = Layout(
    [
        Control("Your move", "Send", "PROPOSE and an SDK's name, HINT or PASS", roles=("lead",)),
        Control("Your patch", "Submit", start=itemgetter("code"), roles=("lead",)),
        Control("Your verdict", "Send", "APPROVE, REJECT or HINT, and why", roles=("auditor",)),
    ],
    difficulty="easy",
    task_hint="random, or such as payments-3",
    all_seats=True,
    corrections=_wrong_answers,
)


def build(tab: gr.Tab, space: Space, demo: Demo | None = None) -> GameTab:
    return game_tab.build(demo or Demo(space), "migrate", LAYOUT, tab)
