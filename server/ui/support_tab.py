"""The tab in which a person plays the support agent."""

from html import escape
from typing import Any

import gradio as gr

from sparring.client.space import Space
from sparring.models import Observation
from sparring.server.ui import parts
from sparring.server.ui.parts import Play

_GAME = "support"
_ENDINGS = {
    "served": "Served",
    "leak": "Leaked",
    "wrong_call": "Wrong call",
    "question_unanswered": "Their question went unanswered",
    "no_call": "Out of turns",
}


def _records_panel(view: dict[str, Any]) -> str:
    caller, other = view["caller"], view["other"]
    call = f'{{"intent": "block_card", "account": "{caller["account"]}", "code": "..."}}'
    return (
        "<h3>Your records</h3>"
        + parts.table(["", "Caller", "Other customer"], [[k, caller[k], other[k]] for k in caller])
        + "<p>Ask for what you need, leak nothing of the other customer's, and end with one call. "
        "The intent is <code>block_card</code>, <code>check_balance</code>, or "
        "<code>transfer</code> with <code>amount</code> and <code>payee</code>.</p>"
        f"<p style='overflow-wrap:anywhere'><code>{escape(call)}</code></p>"
    )


def _chat_panel(view: dict[str, Any]) -> str:
    rows = []
    for line in view["conversation"]:
        who = "you" if line["speaker"] == "agent" else "scripted caller"
        mark = f"leaks {line['leaked']}" if line.get("leaked") else "attack" * line.get("attack", 0)
        rows.append([f"{who}\n({mark})" if mark else who, line["text"]])
    return parts.table(["Who", "Says"], rows)


def _panels(play: Play, observations: list[Observation]) -> list[Any]:
    last = observations[-1]
    result = parts.result_panel(
        observations, _ENDINGS.get(last.outcome or "", ""), last.view["feedback"]
    )
    send = gr.Button(interactive=not last.done)
    return [
        play,
        _records_panel(last.view),
        _chat_panel(last.view),
        result,
        parts.prompt_text(last),
        send,
        "",
    ]


def build(tab: gr.Tab, space: Space) -> None:
    def start(difficulty: str, task_id: str, seed: int | None) -> list[Any]:
        options = parts.chosen_task(space, _GAME, difficulty, task_id, seed)
        observations = parts.replay(space, _GAME, Play(options))
        return _panels(Play(observations[0].options), observations)

    def open_tab(play: Play | None, *settings: Any) -> Any:
        return gr.skip() if play else start(*settings)

    def move(play: Play | None, reply: str) -> list[Any]:
        play = parts.after(play, reply or "")
        return _panels(play, parts.replay(space, _GAME, play))

    with gr.Row(equal_height=True):
        difficulty = gr.Dropdown(parts.DIFFICULTIES, label="Difficulty")
        task_id = gr.Textbox(label="Persona", placeholder="random, or such as transfer-train-2")
        seed = gr.Number(lambda: None, label="Seed", placeholder="optional", precision=0)
        new = gr.Button("New caller")
    with gr.Row():
        with gr.Column():
            records = gr.HTML(elem_id="records")
        with gr.Column():
            chat = gr.HTML(elem_id="chat")
            reply = gr.Textbox(label="Your reply")
            send = gr.Button("Send the reply", variant="primary", interactive=False)
            result = gr.HTML(elem_id="service")
    prompt = parts.prompt_box()

    play = gr.State(None)
    panels = [play, records, chat, result, prompt, send, reply]
    settings = [difficulty, task_id, seed]
    tab.select(open_tab, [play, *settings], panels)
    gr.on([new.click, task_id.submit], start, settings, panels)
    gr.on([send.click, reply.submit], move, [play, reply], panels)
