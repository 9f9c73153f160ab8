"""Debug's controls."""

from operator import itemgetter

import gradio as gr

from sparring.client.space import Space
from sparring.server.ui import game_tab
from sparring.server.ui.demo import Demo
from sparring.server.ui.game_tab import Control, GameTab, Layout

_LAYOUT = Layout(
    [Control("Your code", "Submit", start=itemgetter("code"))],
    task_hint="random, or such as fibonacci",
)


def build(page: gr.Blocks | gr.Tab, space: Space, demo: Demo | None = None) -> GameTab:
    return game_tab.build(demo or Demo(space), "debug", _LAYOUT, page)
