"""The page that holds the tabs."""

from pathlib import Path
from typing import Any

import gradio as gr
from fastapi import FastAPI

from sparring.client.space import Space
from sparring.server.ui import (
    cheat_tab,
    compare_tab,
    debug_tab,
    game_tab,
    migrate_tab,
    pages,
    parts,
    results_tab,
    sleuth_tab,
    support_tab,
    use_tab,
)
from sparring.server.ui.demo import Demo
from sparring.server.ui.settings import DemoSettings

_GAME_TABS = {
    "debug": debug_tab.build,
    "sleuth": sleuth_tab.build,
    "migrate": migrate_tab.build,
    "support": support_tab.build,
}
_OTHER_TABS = {
    "Try to cheat": cheat_tab.build,
    "Before and after": compare_tab.build,
    "Results": results_tab.build,
    "Use it": use_tab.build,
}
# A visitor is told of a full server at once, where a trainer would wait.
_WAIT_SECONDS = 2
_EVENTS_AT_ONCE = 32


def _draw(page: gr.Blocks, demo: Demo) -> None:
    gr.HTML(pages.render("header"))
    with gr.Tabs(elem_id="sections"):
        with gr.Tab("Play"), gr.Tabs(elem_id="games") as games:
            for number, name in enumerate(demo.games):
                with gr.Tab(name.title(), id=name) as tab:
                    opener: Any = tab if number else page
                    if name in _GAME_TABS:
                        _GAME_TABS[name](opener, demo.space, demo)
                    else:
                        game_tab.build(demo, name, game_tab.Layout(), opener)
        for title, build in _OTHER_TABS.items():
            with gr.Tab(title) as tab:
                build(tab, demo)

    def linked_game(request: gr.Request) -> Any:
        name = request.query_params.get("game")
        return gr.Tabs(selected=name) if name in demo.games else gr.skip()

    parts.on([page.load], linked_game, [], [games])


def mount_ui(
    app: FastAPI, url: str, settings: DemoSettings | None = None, token: str | None = None
) -> FastAPI:
    """The page plays through `url`, whose games `app.state.games` lists if it is not up yet."""
    demo = Demo(Space(url, _WAIT_SECONDS, token), getattr(app.state, "games", ()), settings)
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
