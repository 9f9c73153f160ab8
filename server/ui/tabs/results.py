"""The tab with the figures and curves of the recorded runs, and of the operator's own."""

import logging
from pathlib import PurePath

import gradio as gr

from sparring.errors import SparringError
from sparring.server.ui.components import html
from sparring.server.ui.components.widget import on
from sparring.server.ui.play.demo import Demo
from sparring.server.ui.records import read_run, recorded

_log = logging.getLogger(__name__)


def overview(demo: Demo) -> str:
    records = recorded()
    versions = {name: game.rules_version for name, game in demo.games.items()}
    return html.render("results", results=records.results, runs=records.runs, versions=versions)


def build(tab: gr.Tab, demo: Demo) -> None:
    # The operator's paths are not shown, so a run goes by the last part of its own.
    own = {
        f"{number}. {PurePath(location).name}": location
        for number, location in enumerate(demo.settings.results, 1)
    }

    def show(name: str) -> str:
        try:  # The operator's run may grow, so it is read anew.
            run = read_run(own[name]) if name in own else recorded().runs[name]
        except SparringError as error:
            _log.warning("The run %s cannot be shown: %s", own[name], error)
            return html.notice("This run cannot be read: the server's log says why.")
        return html.render("run", record=run)

    with gr.Column(elem_id="results"):
        gr.HTML(overview(demo))
        run = gr.Dropdown([*recorded().runs, *own], label="One run in detail", filterable=False)
        detail = gr.HTML()
    on([tab.select, run.change], show, [run], [detail])
