"""Support's controls."""

import gradio as gr

from sparring.client.space import Space
from sparring.server.ui import game_tab
from sparring.server.ui.demo import Demo
from sparring.server.ui.game_tab import GameTab
from sparring.server.ui.layout import Control, Layout

LAYOUT = Layout([Control("Your reply", "Send")], task_hint="random, or such as transfer-train-2")


def build(tab: gr.Tab, space: Space, demo: Demo | None = None) -> GameTab:
    return game_tab.build(demo or Demo(space), "support", LAYOUT, tab)
