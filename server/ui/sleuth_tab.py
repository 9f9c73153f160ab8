"""The tab in which a person plays sleuth."""

from html import escape
from typing import Any

import gradio as gr

from sparring.client.space import Space
from sparring.models import Observation
from sparring.server.ui import parts
from sparring.server.ui.parts import Play

_GAME = "sleuth"
_GOAL = "Probe this black box, then write an <code>f</code> that agrees with it on every input."


def _box_panel(observation: Observation) -> str:
    view = observation.view
    rows = [[probe["input"], probe["output"], probe["origin"]] for probe in view["probes"]]
    facts = [f"{view['probes_left']} probes left", observation.tags["difficulty"]]
    if observation.done:  # Until now, the name would have been a hint.
        facts += [f"it was {observation.task_id}", f"seed {observation.options['seed']}"]
    return (
        f"<h3><code>{escape(view['signature'])}</code></h3><p>{_GOAL}</p>"
        f"{parts.table(['Input', 'Output', 'From'], rows) if rows else ''}"
        f"<p><small>{escape(' · '.join(facts))}</small></p>"
    )


def _panels(play: Play, observations: list[Observation]) -> list[Any]:
    last = observations[-1]
    # The table already shows the probes' answers.
    notes = [line for line in last.view["feedback"].split("\n") if not line.startswith("f(")]
    ending = "Solved" if last.outcome == "solved" else "Not solved"
    result = parts.result_panel(observations, ending, "\n".join(notes))
    buttons = [gr.Button(interactive=not last.done) for _ in range(2)]
    return [play, _box_panel(last), result, parts.prompt_text(last), *buttons]


def build(tab: gr.Tab, space: Space) -> None:
    def start(difficulty: str, task_id: str, seed: int | None, given: int) -> list[Any]:
        options = parts.chosen_task(space, _GAME, difficulty, task_id, seed) | {"probes": given}
        observations = parts.replay(space, _GAME, Play(options))
        first = observations[0]
        return [*_panels(Play(first.options), observations), f"{first.view['signature']}:\n    "]

    def open_tab(play: Play | None, *settings: Any) -> Any:
        return gr.skip() if play else start(*settings)

    def move(play: Play | None, reply: str) -> list[Any]:
        play = parts.after(play, reply or "")
        return _panels(play, parts.replay(space, _GAME, play))

    def ask(play: Play | None, text: str) -> list[Any]:
        lines = [line.strip().removeprefix("PROBE") for line in (text or "").splitlines()]
        if not any(lines):
            raise gr.Error("Type an input to probe first.", print_exception=False)
        return move(play, "\n".join(f"PROBE {line}" for line in lines if line))

    with gr.Row(equal_height=True):
        difficulty = gr.Dropdown(parts.DIFFICULTIES, value="easy", label="Difficulty")
        task_id = gr.Textbox(label="Function", placeholder="random, or such as digit_sum")
        seed = gr.Number(lambda: None, label="Seed", placeholder="optional", precision=0)
        given = gr.Dropdown([0, 3, 6, 12], value=3, label="Probes filled in")
        new = gr.Button("New black box")
    with gr.Row():
        with gr.Column():
            box = gr.HTML(elem_id="box")
            inputs = gr.Textbox(
                label="Inputs to probe",
                info="One Python literal on each line. Several arguments make a tuple: 3, 4",
                lines=2,
            )
            probe = gr.Button("Probe", interactive=False)
        with gr.Column():
            editor = gr.Code(
                language="python", label="Your f", lines=8, interactive=True, elem_id="guess"
            )
            submit = gr.Button("Submit f", variant="primary", interactive=False)
            result = gr.HTML(elem_id="verdict")
    prompt = parts.prompt_box()

    play = gr.State(None)
    panels = [play, box, result, prompt, probe, submit]
    settings = [difficulty, task_id, seed, given]
    tab.select(open_tab, [play, *settings], [*panels, editor])
    gr.on([new.click, task_id.submit], start, settings, [*panels, editor])
    probe.click(ask, [play, inputs], panels)
    submit.click(move, [play, editor], panels)
