"""The page's released names, from when a visitor's episode was kept on the server."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import gradio as gr

from sparring.server.ui.replays import Replay

Updates = Iterator[dict[Any, Any]]


@dataclass
class Visit:
    play: Replay | None = None
    seats: dict[str, str] = field(default_factory=dict)
    ticket: int = 0
    is_running: bool = False


def editor(label: str) -> gr.Code:
    return gr.Code(
        language="python", label=label, lines=6, max_lines=24, wrap_lines=True, interactive=True
    )
