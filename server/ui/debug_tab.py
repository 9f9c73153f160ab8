"""The tab in which a person plays debug."""

from html import escape
from typing import Any

import gradio as gr

from sparring.client.space import Space
from sparring.models import Observation
from sparring.server.ui import parts
from sparring.server.ui.parts import Play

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
        f"<p>{_GOALS[role]}</p>{parts.table([column.title() for column in columns], rows)}"
        f"<p><small>{escape(' · '.join(facts))}</small></p>"
    )


def _result_panel(observations: list[Observation]) -> str:
    last = observations[-1]
    role = last.options["role"]
    feedback = last.view["feedback"].partition(":\n")[0]
    if role == "proposer" and "solver" in (last.success or {}):
        feedback += f" The scripted solver's result: {last.outcome}.".replace("_", " ")
    ending = _OUTCOMES[role, (last.success or {}).get(role, False)]
    return parts.result_panel(observations, ending, feedback)


def _panels(play: Play, observations: list[Observation]) -> list[Any]:
    last = observations[-1]
    submit = gr.Button(interactive=not last.done)
    return [play, _task_panel(last), _result_panel(observations), parts.prompt_text(last), submit]


def build(page: gr.Blocks, space: Space) -> None:
    def start(role: str, difficulty: str, task_id: str, seed: int | None) -> list[Any]:
        options = parts.chosen_task(space, "debug", difficulty, task_id, seed) | {"role": role}
        observations = parts.replay(space, "debug", Play(options))
        first = observations[0]
        return [*_panels(Play(first.options), observations), first.view["code"]]

    def move(play: Play | None, code: str) -> list[Any]:
        play = parts.after(play, code or "")
        return _panels(play, parts.replay(space, "debug", play))

    with gr.Row(equal_height=True):
        role = gr.Radio(["solver", "proposer"], value="solver", label="Your seat", min_width=240)
        difficulty = gr.Dropdown(parts.DIFFICULTIES, label="Difficulty")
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
    prompt = parts.prompt_box()

    play = gr.State(None)
    panels = [play, task, result, prompt, submit]
    settings = [role, difficulty, task_id, seed]
    gr.on([page.load, new.click, task_id.submit], start, settings, [*panels, editor])
    submit.click(move, [play, editor], panels)
