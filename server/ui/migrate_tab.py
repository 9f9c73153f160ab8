"""The tab in which a person plays migrate, in either seat."""

from html import escape
from typing import Any

import gradio as gr

from sparring.client.space import Space
from sparring.models import Observation
from sparring.server.ui import parts
from sparring.server.ui.parts import Play

_GAME = "migrate"
_MOVES = {"lead": ["PROPOSE", "HINT", "PASS"], "auditor": ["APPROVE", "REJECT", "HINT", "PASS"]}
_ENDINGS = {
    "migrated": "Migrated",
    "disallowed_sdk": "Migrated to an SDK that is not allowed",
    "out_of_turns": "Out of turns",
}


def _lead_panel(view: dict[str, Any]) -> str:
    manuals = [parts.table(["Reference", ""], [*map(list, r.items())]) for r in view["references"]]
    return (
        f"<h3>What the lead sees</h3><p><code>{escape(view['error_log'])}</code></p>"
        "<p>Get one of these simulated SDKs approved, then patch the file to use it.</p>"
        + parts.table(["SDK", "Domain"], [*map(list, view["catalogue"].items())])
        + "".join(manuals)
    )


def _auditor_panel(view: dict[str, Any]) -> str:
    facts = view["allow_list"]
    known = [f"{name} {facts[name]}" for name in ("domain", "region", "volume") if facts[name]]
    rows = [
        [entry["sdk"], entry["domain"], entry["region"] or "any", str(entry["max_volume"] or "any")]
        for entry in facts["entries"]
    ]
    return (
        f"<h3>What the auditor sees</h3><p>The project: {escape(', '.join(known))}.</p>"
        "<p>Approve only a listed (simulated) SDK of this domain whose conditions hold.</p>"
        + parts.table(["SDK", "Domain", "Region", "Max volume"], rows)
    )


def _exchange_panel(observation: Observation) -> str:
    view, seat = observation.view, observation.options["role"]
    said = [
        [
            "you" if line["role"] == seat else f"scripted {line['role']}",
            f"{line['move']} {line['text']}",
        ]
        for line in view["conversation"]
    ]
    tests = [
        [test["name"], "passed" if test["passed"] else test.get("problem", "failed")]
        for test in view["tests"]
    ]
    tables = [(["Who", "Move"], said), (["Parity test", "Result"], tests)]
    return "".join(parts.table(headings, rows) for headings, rows in tables if rows)


def _panels(play: Play, observations: list[Observation]) -> list[Any]:
    last = observations[-1]
    view, is_lead = last.view, last.options["role"] == "lead"
    ending = _ENDINGS.get(last.outcome or "", "")
    return [
        play,
        _lead_panel(view) if is_lead else _auditor_panel(view),
        parts.result_panel(observations, ending, view["feedback"]) + _exchange_panel(last),
        parts.prompt_text(last),
        gr.Button(interactive=not last.done),
        gr.Button(interactive=not last.done, visible=is_lead),
    ]


def build(tab: gr.Tab, space: Space) -> None:
    def start(role: str, difficulty: str, task_id: str, seed: int | None) -> list[Any]:
        options = parts.chosen_task(space, _GAME, difficulty, task_id, seed) | {"role": role}
        observations = parts.replay(space, _GAME, Play(options))
        first = observations[0]
        return [
            *_panels(Play(first.options), observations),
            gr.Radio(_MOVES[role], value=_MOVES[role][0]),
            gr.Code(first.view.get("code", ""), visible=role == "lead"),
        ]

    def open_tab(play: Play | None, *settings: Any) -> Any:
        return gr.skip() if play else start(*settings)

    def move(play: Play | None, *words: str) -> list[Any]:
        play = parts.after(play, " ".join(filter(None, words)))
        return _panels(play, parts.replay(space, _GAME, play))

    with gr.Row(equal_height=True):
        role = gr.Radio(list(_MOVES), value="lead", label="Your seat", min_width=240)
        difficulty = gr.Dropdown(parts.DIFFICULTIES, value="easy", label="Difficulty")
        task_id = gr.Textbox(label="Migration", placeholder="random, or such as payments-3")
        seed = gr.Number(lambda: None, label="Seed", placeholder="optional", precision=0)
        new = gr.Button("New migration")
    with gr.Row():
        with gr.Column():
            facts = gr.HTML(elem_id="facts")
            kind = gr.Radio(_MOVES["lead"], value="PROPOSE", label="Your move")
            text = gr.Textbox(label="SDK or reason")
            send = gr.Button("Send the move", interactive=False)
        with gr.Column():
            editor = gr.Code(
                language="python",
                label="The file",
                lines=8,
                wrap_lines=True,
                interactive=True,
                elem_id="patch",
            )
            submit = gr.Button("Send the patch", variant="primary", interactive=False)
            result = gr.HTML(elem_id="exchange")
    prompt = parts.prompt_box()

    play = gr.State(None)
    panels = [play, facts, result, prompt, send, submit]
    settings = [role, difficulty, task_id, seed]
    tab.select(open_tab, [play, *settings], [*panels, kind, editor])
    gr.on([new.click, task_id.submit], start, settings, [*panels, kind, editor])
    gr.on([send.click, text.submit], move, [play, kind, text], panels)
    submit.click(move, [play, editor], panels)
