"""The tab in which a person plays debug."""

from dataclasses import dataclass
from html import escape
from typing import Any

import gradio as gr

from sparring.client.space import Space
from sparring.errors import SparringError
from sparring.models import Action, Observation

_GOALS = {
    "solver": "This function has one bug. Fix it, so that it is right on every hidden input.",
    "proposer": "This function is right. Change one small piece of it, so that it has a bug.",
}
_OUTCOMES = {
    ("solver", True): "Fixed",
    ("solver", False): "Not fixed",
    ("proposer", True): "Bug planted",
    ("proposer", False): "No valid bug",
}


@dataclass(frozen=True)
class Play:
    """A visitor's episode. Each move replays it, so an open tab holds no place on the server."""

    options: dict[str, Any]
    replies: tuple[str, ...] = ()


def _replay(space: Space, play: Play) -> list[Observation]:
    try:
        with space.env("debug") as env:
            first = env.reset(**play.options).observation
            return [first, *(env.step(Action(message=text)).observation for text in play.replies)]
    except SparringError as error:
        raise gr.Error(escape(str(error)), print_exception=False) from None


def _table(headings: list[str], rows: list[list[str]]) -> str:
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


def _task_panel(observation: Observation) -> str:
    view, role = observation.view, observation.options["role"]
    columns = ["call", "got", "expected"] if role == "solver" else ["call", "expected"]
    rows = [[example[column] for column in columns] for example in view["examples"]]
    facts = [
        observation.task_id,
        observation.tags["difficulty"],
        f"seed {observation.options['seed']}",
    ]
    return (
        f"<h3>{escape(view['entry_point'])}</h3><p>{escape(view['description'])}</p>"
        f"<p>{_GOALS[role]}</p>{_table([column.title() for column in columns], rows)}"
        f"<p><small>{escape(' · '.join(facts))}</small></p>"
    )


def _result_panel(observations: list[Observation]) -> str:
    last = observations[-1]
    role = last.options["role"]
    if not last.done:
        title = f"Turn {last.turn + 1} of {last.max_turns}"
    elif not last.success:
        title = "Unscored: the grader failed"
    else:
        total = sum(observation.reward or 0 for observation in observations)
        title = f"{_OUTCOMES[role, last.success[role]]}. Return: {total:+.2f}"
    feedback = last.view["feedback"].partition(":\n")[0]
    if role == "proposer" and "solver" in (last.success or {}):
        feedback += f" The scripted solver's result: {last.outcome}.".replace("_", " ")
    rows = [
        [str(turn), name.replace("_", " "), f"{value:+.2f}"]
        for turn, observation in enumerate(observations)
        for name, value in observation.breakdown.get(role, {}).items()
    ]
    breakdown = _table(["Turn", "Part", "Reward"], rows) if rows else ""
    return f"<h3>{title}</h3><p>{escape(feedback)}</p>{breakdown}"


def _panels(play: Play, observations: list[Observation]) -> list[Any]:
    last = observations[-1]
    prompt = "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in last.messages)
    submit = gr.Button(interactive=not last.done)
    return [play, _task_panel(last), _result_panel(observations), prompt, submit]


def build(page: gr.Blocks, space: Space) -> None:
    def start(role: str, difficulty: str, task_id: str, seed: int | None) -> list[Any]:
        options = {"role": role, "task_id": (task_id or "").strip() or None, "seed": seed}
        if difficulty != "any" and not options["task_id"]:
            options["difficulty"] = difficulty
        if not options["task_id"]:
            options["split"] = next(s for s, count in space.game("debug").tasks.items() if count)
        observations = _replay(space, Play(options))
        first = observations[0]
        return [*_panels(Play(first.options), observations), first.view["code"]]

    def move(play: Play | None, code: str) -> list[Any]:
        if play is None:
            raise gr.Error("Start an episode first.", print_exception=False)
        play = Play(play.options, (*play.replies, code or ""))
        return _panels(play, _replay(space, play))

    with gr.Row(equal_height=True):
        role = gr.Radio(["solver", "proposer"], value="solver", label="Your seat", min_width=240)
        difficulty = gr.Dropdown(["any", "easy", "medium", "hard"], label="Difficulty")
        task_id = gr.Textbox(label="Task", placeholder="random, or such as fibonacci")
        seed = gr.Number(lambda: None, label="Seed", placeholder="optional", precision=0)
        new = gr.Button("New episode")
    with gr.Row():
        with gr.Column():
            task = gr.HTML(elem_id="task")
        with gr.Column():
            editor = gr.Code(
                language="python", label="Your code", lines=8, interactive=True, elem_id="editor"
            )
            submit = gr.Button("Submit", variant="primary", interactive=False)
            result = gr.HTML(elem_id="result")
    with gr.Accordion("The exact prompt that a model gets", open=False):
        prompt = gr.Textbox(show_label=False, lines=8, interactive=False)

    play = gr.State(None)
    panels = [play, task, result, prompt, submit]
    settings = [role, difficulty, task_id, seed]
    gr.on([page.load, new.click, task_id.submit], start, settings, [*panels, editor])
    submit.click(move, [play, editor], panels)
