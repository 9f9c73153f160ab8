"""The tab with snippets that point at this very server."""

import os
import re
from pathlib import Path

import gradio as gr

from sparring.models import AdapterInfo
from sparring.server.ui.components import html
from sparring.server.ui.components.widget import on
from sparring.server.ui.play.demo import Demo

_SNIPPETS = Path(__file__).parents[1] / "snippets"
_DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SHIPPED = "shipped_adapter.py"
_TITLES = {
    _SHIPPED: "Load a trained adapter from this server",
    "stock_client.py": "The stock OpenEnv client",
    "our_client.py": "Our client, which reconnects",
    "train.sh": "Train with TRL, and push",
    "adapter.py": "Load the adapter that you pushed",
}


def public_url(request: gr.Request, fallback: str) -> str:
    """The server's URL. It goes into a shell command, so only a host and a port are taken."""
    if host := os.environ.get("SPACE_HOST"):
        return f"https://{host.partition(',')[0]}"
    headers = dict(request.headers)
    host = headers.get("x-forwarded-host") or headers.get("host", "")
    scheme = "https" if headers.get("x-forwarded-proto") == "https" else "http"
    return f"{scheme}://{host}" if re.fullmatch(r"[\w.:\[\]-]+", host) else fallback


def snippets(
    url: str,
    model: str = _DEFAULT_MODEL,
    repo: str = "OWNER/REPO",
    game: str = "debug",
    shipped: AdapterInfo | None = None,
) -> dict[str, str]:
    space = os.environ.get("SPACE_ID")
    source = f'"sparring[train] @ git+https://huggingface.co/spaces/{space}"'
    install = source if space else '".[train]"  # in a clone of Sparring'
    values: dict[str, object] = {"url": url, "game": game, "install": install}
    values |= {"model": model, "repo": repo, "shipped": shipped}
    return {
        name: (_SNIPPETS / f"{name}.txt").read_text(encoding="utf-8").format(**values).strip()
        for name in _TITLES
        if shipped or name != _SHIPPED
    }


def build(tab: gr.Tab, demo: Demo) -> None:
    settings = demo.settings
    on_hub = [place for place in settings.adapters.values() if not Path(place).exists()]
    is_public = on_hub and not Path(str(settings.model)).exists() and on_hub[0].count("/") == 1
    model, repo = (str(settings.model), on_hub[0]) if is_public else (_DEFAULT_MODEL, "OWNER/REPO")
    shipped = [adapter.info for adapter in demo.shipped.values()]
    game = next((name for name, game in demo.games.items() if game.tasks["train"]), "debug")

    def for_url(url: str) -> dict[str, str]:
        return snippets(url, model, repo, game, next(iter(shipped), None))

    def fill(request: gr.Request) -> list[str]:
        return list(for_url(public_url(request, demo.space.url)).values())

    with gr.Column(elem_id="use"):
        gr.HTML(html.render("adapters", adapters=shipped, games=demo.games))
        boxes = [
            gr.Code(
                language="shell" if name.endswith(".sh") else "python",
                label=_TITLES[name],
                lines=2,
                wrap_lines=True,
                interactive=False,
                show_line_numbers=False,
                buttons=["copy"],
            )
            for name in for_url(demo.space.url)
        ]
    on([tab.select], fill, [], boxes)
