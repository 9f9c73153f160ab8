"""The tab with the curves and tables of recorded runs."""

import logging
from pathlib import PurePath

import gradio as gr

from sparring.errors import SparringError
from sparring.server.ui import pages, parts
from sparring.server.ui.demo import Demo
from sparring.server.ui.records import ShippedRun, record, shipped

_log = logging.getLogger(__name__)


def _overview(runs: dict[str, ShippedRun]) -> str:
    """The conclusion is drawn from the records, with the largest gain from reward first."""
    ranked = sorted(runs.items(), key=lambda item: -item[1].grpo_gain)
    by_reward = {name: run for name, run in ranked if run.gains("sft", "final")}
    others = {name: run for name, run in runs.items() if name not in by_reward}
    by_warm_up = {name: run for name, run in others.items() if run.gains("base", "final")}
    unlearned = {name: run for name, run in others.items() if name not in by_warm_up}
    groups = {"by_reward": by_reward, "by_warm_up": by_warm_up, "unlearned": unlearned}
    return pages.render("results", records=by_reward | others, **groups)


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
        gr.HTML(_overview(shipped()))
        run = gr.Dropdown(list(runs), label="One run in detail", filterable=False)
        detail = gr.HTML()
    parts.on([tab.select, run.change], show, [run], [detail])
