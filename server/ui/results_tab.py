"""The tab with the curves and tables of recorded runs."""

import logging
from pathlib import PurePath

import gradio as gr

from sparring.errors import SparringError
from sparring.server.ui import pages, parts
from sparring.server.ui.demo import Demo
from sparring.server.ui.records import record, shipped

_log = logging.getLogger(__name__)


def build(tab: gr.Tab, demo: Demo) -> None:
    # The operator's paths are not shown, so a run goes by the last parts of its own.
    runs = {name: name for name in shipped()} | {
        f"{number}. {PurePath(location).name}": location
        for number, location in enumerate(demo.settings.results, 1)
    }

    def show(name: str) -> str:
        try:
            return pages.render("run", record=record(runs[name]))
        except SparringError as error:
            _log.warning("The run %s cannot be shown: %s", runs[name], error)
            return pages.notice("This run cannot be read: the server's log says why.")

    with gr.Column(elem_id="results"):
        gr.HTML(pages.render("results", records=shipped()))
        run = gr.Dropdown(list(runs), label="One run in detail", filterable=False)
        detail = gr.HTML()
    parts.on([tab.select, run.input], show, [run], [detail])
