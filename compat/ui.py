"""The page's released names, from when a visitor's episode was kept on the server."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sparring.server.ui.replays import Replay

Updates = Iterator[dict[Any, Any]]


@dataclass
class Visit:
    play: Replay | None = None
    seats: dict[str, str] = field(default_factory=dict)
    ticket: int = 0
    is_running: bool = False
