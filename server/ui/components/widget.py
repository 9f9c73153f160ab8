"""A Gradio component whose state lives in the browser. Its other half is `scripts/widget.js`.

Gradio's own events need a session on the server and an open stream, and lose both in an outage.
A widget's event is one request that carries all of its state.
"""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import anyio
import gradio as gr
from pydantic import BaseModel, ValidationError

from sparring.errors import NeedsAnswerKey, SparringError, UsageError
from sparring.messages import encodable

# The fields of a move that is being written have names that start with this.
MOVE_FIELDS = "move/"
FAULT = "The page failed, and the server's log says why. Nothing that you wrote is lost."

HELD_OUT = (
    "This is a validation or test task, so the page keeps its answer hidden: only you can play "
    "it, and only in the game's main role."
)

_SCRIPTS = Path(__file__).parents[1] / "scripts"
_EVENTS_AT_ONCE = 64
_log = logging.getLogger(__name__)

StateT = TypeVar("StateT", bound=BaseModel)


class Event(BaseModel):
    """`value` is that of the button that was pressed, and `state` is from the last screen."""

    widget: str
    action: str
    value: str = ""
    fields: dict[str, Any] = {}
    state: str | None = None

    def field(self, name: str) -> str:
        return encodable(str(self.fields.get(name) or ""))

    def saved(self, kind: type[StateT]) -> StateT:
        try:
            return kind.model_validate_json(self.state or "")
        except ValidationError:
            raise UsageError("No episode is in play: start a new one.") from None


class Screen(BaseModel):
    """The HTML of each region, and the state to send back. `link` goes in the page's address.

    `forget` has the prefixes of the drafts to drop. `then` is an action to take after the delay.
    `is_new` says that it replaces the episode, which the browser asks about if that `has_work`.
    """

    regions: dict[str, str]
    state: str
    link: str | None = None
    forget: list[str] = []
    is_new: bool = False
    has_work: bool = False
    problem: str = ""
    then: str | None = None
    delay_seconds: float = 0


Actions = Mapping[str, Callable[[Event], Screen]]


def sentence(text: object) -> str:
    message = str(text)
    return message[:1].upper() + message[1:]


def script(name: str) -> str:
    return (_SCRIPTS / f"{name}.js").read_text(encoding="utf-8")


def visible_problem(error: Exception) -> str:
    """What to tell a visitor. A fault of ours might quote an answer, so only the log has it."""
    if isinstance(error, NeedsAnswerKey):
        return HELD_OUT
    if isinstance(error, SparringError):
        return sentence(error)
    _log.error("The page failed", exc_info=error)
    return FAULT


def widget(name: str, html: str, actions: Actions) -> gr.HTML:
    """The component. Its action `open` is taken first, with the address's link as its value."""
    # Actions call this same server, so they must not fill the threads that its routes run on.
    threads = anyio.CapacityLimiter(_EVENTS_AT_ONCE)

    def act(data: object) -> Screen:
        event = Event.model_validate(data)
        if event.widget != name or event.action not in actions:
            raise UsageError("The server has changed since this page was loaded: reload it.")
        return actions[event.action](event)

    async def respond(data: object) -> dict[str, Any]:
        try:
            return (await anyio.to_thread.run_sync(act, data, limiter=threads)).model_dump()
        except Exception as error:
            return {"problem": visible_problem(error)}

    return gr.HTML(
        html,
        elem_id=name,
        js_on_load=script("editor") + script("widget"),
        server_functions=[respond],
        widget_name=name,
    )


def on(
    triggers: Sequence[Any], handler: Callable[..., Any], inputs: list[Any], outputs: list[Any]
) -> None:
    """Binds one of Gradio's own events, outside its API: programs use OpenEnv."""
    quiet: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}
    event = gr.on(triggers, handler, inputs, outputs, trigger_mode="always_last", **quiet)
    event.failure(lambda: gr.Warning(FAULT), **quiet)


def show_in_address(trigger: Any, parameter: str, tab: str) -> None:
    arguments = json.dumps([parameter, tab])
    trigger(None, js=f"() => {{ ({script('address')})(...{arguments}); }}")
