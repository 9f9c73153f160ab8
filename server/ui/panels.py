"""Plain panels for a Gradio tab of one's own. The page does not use them, but they are public."""

from dataclasses import dataclass
from html import escape
from typing import Any

import gradio as gr

from sparring.client.space import Space
from sparring.errors import SparringError
from sparring.models import Action, Observation


@dataclass(frozen=True)
class Play:
    """A visitor's episode. Each move replays it, so an open tab holds no place on the server."""

    options: dict[str, Any]
    replies: tuple[str, ...] = ()


def after(play: Play | None, reply: str) -> Play:
    if play is None:
        raise gr.Error("Start an episode first.", print_exception=False)
    return Play(play.options, (*play.replies, reply))


def replay(space: Space, game: str, play: Play) -> list[Observation]:
    try:
        with space.env(game) as env:
            first = env.reset(**play.options).observation
            return [first, *(env.step(Action(message=text)).observation for text in play.replies)]
    except SparringError as error:
        raise gr.Error(escape(str(error)), print_exception=False) from None


def table(headings: list[str], rows: list[list[str]]) -> str:
    head = "".join(
        f"<th style='text-align:left;white-space:nowrap'>{heading}</th>" for heading in headings
    )
    body = "".join(
        "<tr>"
        + "".join(
            f"<td style='white-space:pre-wrap;font-family:monospace'>{escape(cell)}</td>"
            for cell in row
        )
        + "</tr>"
        for row in rows
    )
    return f"<table style='width:100%;overflow-wrap:anywhere'><tr>{head}</tr>{body}</table>"


def result_panel(observations: list[Observation], ending: str, feedback: str) -> str:
    """`ending` names the outcome, and is shown once there is one."""
    last = observations[-1]
    role = last.options["role"]
    if not last.done:
        title = f"Turn {last.turn + 1} of {last.max_turns}"
    elif not last.success:
        title = "Unscored: the grader failed"
    else:
        total = sum(observation.reward or 0 for observation in observations)
        title = f"{ending}. Return: {total:+.2f}"
    rows = [
        [str(turn), name.replace("_", " "), f"{value:+.2f}"]
        for turn, observation in enumerate(observations)
        for name, value in observation.breakdown.get(role, {}).items()
    ]
    breakdown = table(["Turn", "Part", "Reward"], rows) if rows else ""
    text = f"<p style='white-space:pre-wrap;overflow-wrap:anywhere'>{escape(feedback)}</p>"
    return f"<h3>{escape(title)}</h3>{text}{breakdown}"


def prompt_text(observation: Observation) -> str:
    return "\n\n".join(f"[{m['role']}]\n{m['content']}" for m in observation.messages)


def prompt_box() -> gr.Textbox:
    with gr.Accordion("The exact prompt that a model gets", open=False):
        return gr.Textbox(show_label=False, lines=8, interactive=False)
