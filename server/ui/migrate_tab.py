"""Migrate's controls."""

from operator import itemgetter

import gradio as gr

from sparring.client.space import Space
from sparring.server.ui import game_tab
from sparring.server.ui.demo import Demo
from sparring.server.ui.game_tab import Control, GameTab, Layout

_LAYOUT = Layout(
    [
        Control("Your move", "Send", "PROPOSE and an SDK's name, HINT or PASS", roles=("lead",)),
        Control("Your patch", "Submit", start=itemgetter("code"), roles=("lead",)),
        Control("Your verdict", "Send", "APPROVE, REJECT or HINT, and why", roles=("auditor",)),
    ],
    difficulty="easy",
    task_hint="random, or such as payments-3",
    all_seats=True,
)


def build(tab: gr.Tab, space: Space, demo: Demo | None = None) -> GameTab:
    return game_tab.build(demo or Demo(space), "migrate", _LAYOUT, tab)
