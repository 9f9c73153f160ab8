"""Small pieces that several tabs use."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr

from sparring.client.space import Space
from sparring.errors import UsageError
from sparring.server.ui.layout import DIFFICULTIES as DIFFICULTIES
from sparring.server.ui.widget import FAULT, script


def on(
    triggers: Sequence[Any], handler: Callable[..., Any], inputs: list[Any], outputs: list[Any]
) -> None:
    """The page's events are not an API: programs use OpenEnv."""
    quiet: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}
    event = gr.on(triggers, handler, inputs, outputs, trigger_mode="always_last", **quiet)
    event.failure(lambda: gr.Warning(FAULT), **quiet)


def show_in_address(trigger: Any, parameter: str, tab: str) -> None:
    arguments = json.dumps([parameter, tab])
    trigger(None, js=f"() => {{ ({script('address')})(...{arguments}); }}")


def seed(text: str | None) -> int | None:
    digits = (text or "").strip()
    if digits and not (digits.isdecimal() and len(digits) <= 18):
        raise UsageError("The seed must be a whole number, of at most 18 digits.")
    return int(digits) if digits else None


def chosen_task(
    space: Space, game: str, difficulty: str, task_id: str | None, seed: int | None
) -> dict[str, Any]:
    if task_id := (task_id or "").strip():
        return {"task_id": task_id, "seed": seed}
    split = next((name for name, count in space.game(game).tasks.items() if count), None)
    return {"split": split, "seed": seed, "difficulty": None if difficulty == "any" else difficulty}
