"""The page that holds the tabs."""

import json
from pathlib import Path

import gradio as gr
from fastapi import FastAPI

from sparring.client.space import Space
from sparring.server.ui.components import html
from sparring.server.ui.components.widget import script, show_in_address, widget
from sparring.server.ui.play.demo import Demo
from sparring.server.ui.play.layouts import offered_games
from sparring.server.ui.settings import DemoSettings
from sparring.server.ui.tabs import before_after, cheat, results, use
from sparring.server.ui.tabs.game import GameTab

_OTHER_TABS = {
    "cheat": ("Try to cheat", cheat.build),
    "before-after": ("Before and after", before_after.build),
    "results": ("Results", results.build),
    "use": ("Use it", use.build),
}
# A visitor is told of a full server at once, where a trainer would wait.
_WAIT_SECONDS = 2
_EVENTS_AT_ONCE = 32


def _draw(page: gr.Blocks, demo: Demo) -> None:
    gr.HTML(html.render("header"))
    notice = gr.HTML(elem_classes="may-be-empty")
    with gr.Tabs(elem_id="sections") as sections:
        with gr.Tab("Play", id="play") as tab, gr.Tabs(elem_id="games") as games:
            show_in_address(tab.select, "tab", "play")
            for offered in offered_games(demo):
                with gr.Tab(offered.name.capitalize(), id=offered.tab) as tab:
                    game = GameTab(demo, offered)
                    widget(offered.tab, game.frame(), game.actions)
                    show_in_address(tab.select, "game", offered.tab)
        for name, (title, build) in _OTHER_TABS.items():
            with gr.Tab(title, id=name) as tab:
                show_in_address(tab.select, "tab", name)
                build(tab, demo)
    names = json.dumps([["play", *_OTHER_TABS], [offered.tab for offered in offered_games(demo)]])
    arrive = f"() => ({script('arrival')})(...{names})"
    page.load(None, outputs=[sections, games, notice], js=arrive)


def mount_ui(
    app: FastAPI, url: str, settings: DemoSettings | None = None, token: str | None = None
) -> FastAPI:
    """The app with the page, which plays through `url`. `app.state.games` may list its games."""
    # The page holds no answer key, so the server itself keeps held-out answers from visitors.
    space = Space(url, _WAIT_SECONDS, token, answer_key="")
    demo = Demo(space, getattr(app.state, "games", ()), settings)
    with gr.Blocks(title="Sparring", analytics_enabled=False) as page:
        _draw(page, demo)
    return mounted(app, page)


def mounted(app: FastAPI, page: gr.Blocks) -> FastAPI:
    """The app, with the page at its bare URL in Sparring's style."""
    theme = gr.themes.Default(
        primary_hue="indigo",
        neutral_hue="slate",
        font=["system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    )
    page.queue(default_concurrency_limit=_EVENTS_AT_ONCE, max_size=512)
    # Gradio looks for work a thousand times a second, which takes a tenth of a core.
    page._queue.sleep_when_free, page._queue.progress_update_sleep_when_free = 0.03, 1.0
    whole: FastAPI = gr.mount_gradio_app(
        app,
        page,
        "/",
        theme=theme,
        css_paths=Path(__file__).with_name("style.css"),
        ssr_mode=False,
        footer_links=[],
        # It would keep each event's inputs, and a visitor's key is one.
        run_history=False,
        enable_monitoring=False,
        show_error=False,
        max_file_size=1,
    )
    return whole
