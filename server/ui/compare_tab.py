"""The tab that puts the base model and a trained adapter on the same test task."""

import random
from collections.abc import Iterator

import gradio as gr

from sparring.errors import SparringError
from sparring.server.ui import pages, parts
from sparring.server.ui.demo import BASE, TRAINED, Demo
from sparring.server.ui.records import shipped
from sparring.server.ui.replays import replay


def _live(demo: Demo, game: str, role: str) -> Iterator[str]:
    adapter = demo.shipped.get(f"{game}/{role}")
    mode = adapter.info.options if adapter else next(iter(demo.games[game].training_modes.values()))
    first = replay(demo.space, game, {**mode, "split": "test", "role": role})
    plays = {BASE: first, TRAINED: first}

    def shown() -> str:
        pair = [play.episode for play in plays.values()]
        return pages.render("pair", pair=pair, role=role, model=demo.settings.model, record=None)

    yield shown()
    for player in plays:
        while not (play := plays[player]).last.done:
            plays[player] = play.then(
                demo.space, demo.reply(player, play.episode, play.last), player
            )
            yield shown()


def build(tab: gr.Tab, demo: Demo) -> None:
    live = {f"Live: {seat}": seat.split("/") for seat in demo.settings.adapters}
    recorded = {f"Recorded: {name}": record for name, record in shipped().items() if record.pairs}

    # The first is shown at once, so it loads a model only if the operator named one.
    own = [name for name, seat in live.items() if "/".join(seat) not in demo.shipped]
    sources = list(dict.fromkeys([*own, *recorded, *live]))

    def draw(source: str) -> Iterator[str]:
        if record := recorded.get(source):
            pair = random.choice(record.pairs)
            yield pages.render(
                "pair", pair=pair, role=record.role, model=record.model, record=record
            )
            return
        try:
            yield from _live(demo, *live[source])
        except SparringError as error:
            yield pages.notice(error)

    with gr.Column(elem_id="before-after"):
        with gr.Row(elem_classes="bar"):
            source = gr.Dropdown(sources, label="Run", filterable=False, scale=2)
            another = gr.Button("Draw another test task", variant="primary")
        pair = gr.HTML()
    parts.on([tab.select, source.change, another.click], draw, [source], [pair])
