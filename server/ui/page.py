"""The page that holds the tabs."""

import gradio as gr
from fastapi import FastAPI

from sparring.client.space import Space
from sparring.server.ui import debug_tab, migrate_tab, sleuth_tab, support_tab

_INTRO = """# Sparring
RL environments whose rewards can be trusted. Take a model's seat: you see what it sees, and the
same grader pays you. Trainers connect to this same URL over OpenEnv."""


def mount_ui(app: FastAPI, url: str) -> FastAPI:
    with gr.Blocks(title="Sparring", analytics_enabled=False) as page:
        gr.Markdown(_INTRO)
        with gr.Tab("Debug"):
            debug_tab.build(page, Space(url))
        with gr.Tab("Sleuth") as tab:
            sleuth_tab.build(tab, Space(url))
        with gr.Tab("Migrate") as tab:
            migrate_tab.build(tab, Space(url))
        with gr.Tab("Support") as tab:
            support_tab.build(tab, Space(url))
    theme = gr.themes.Default(
        primary_hue="indigo",
        font=["system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    )
    page.queue(default_concurrency_limit=8)
    mounted: FastAPI = gr.mount_gradio_app(
        app, page, "/", theme=theme, ssr_mode=False, footer_links=[]
    )
    return mounted
