"""Debug's controls."""

from operator import itemgetter

import gradio as gr

from sparring.client.space import Space
from sparring.server.ui import game_tab
from sparring.server.ui.demo import Demo
from sparring.server.ui.game_tab import GameTab
from sparring.server.ui.layout import Control, Layout

LAYOUT = Layout(
    [Control("Your code", "Submit", start=itemgetter("code"))],
    task_hint="random, or such as fibonacci",
    rechecks=True,
)


def build(page: gr.Blocks | gr.Tab, space: Space, demo: Demo | None = None) -> GameTab:
    return game_tab.build(demo or Demo(space), "debug", LAYOUT, page)
