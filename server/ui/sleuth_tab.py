"""Sleuth's controls."""

import gradio as gr

from sparring.client.space import Space
from sparring.server.ui import game_tab
from sparring.server.ui.demo import Demo
from sparring.server.ui.game_tab import GameTab
from sparring.server.ui.layout import Control, Layout


def _probes(text: str) -> str:
    lines = (line.strip().removeprefix("PROBE") for line in text.splitlines())
    return "\n".join(f"PROBE {line.strip()}" for line in lines if line)


LAYOUT = Layout(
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
    task_hint="random, or such as digit_sum",
    rechecks=True,
)


def build(tab: gr.Tab, space: Space, demo: Demo | None = None) -> GameTab:
    return game_tab.build(demo or Demo(space), "sleuth", LAYOUT, tab)
