"""Every game's endpoint as one guarded FastAPI app, and the web server that runs it."""

import gc
import logging
import resource
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import uvicorn
from fastapi import FastAPI

from sparring.models import GameInfo
from sparring.server import metrics
from sparring.server.environment import CALLER
from sparring.server.games.core.base import Game
from sparring.server.http.adapters import add_adapter_routes
from sparring.server.http.guard import Guard
from sparring.server.http.limits import MAX_MESSAGE_BYTES, Access
from sparring.server.http.refresh import RefreshSignal, SharedRefresher
from sparring.server.http.routes import game_app, game_info

# The demo is mounted later, or in another process. A test holds this list to Gradio's routes.
UI_ROUTE_NAMES = frozenset(
    {
        "assets",
        "config",
        "gradio_api",
        "login",
        "logout",
        "monitoring",
        "pwa_icon",
        "static",
        "svelte",
    }
)

_log = logging.getLogger(__name__)


def route_names(app: FastAPI) -> set[str]:
    """The first part of each path. A game is served under its name, which can be none of these."""
    return {getattr(route, "path", "/").split("/")[1] for route in app.routes} | UI_ROUTE_NAMES


def api_app(
    games: Sequence[Game[Any]], access: Access, refresh_signal: RefreshSignal | None = None
) -> FastAPI:
    """The bare routes answer as the first game. Its other copies share `refresh_signal`."""
    app = game_app(games[0], access.max_connections)
    refresher = SharedRefresher(games, refresh_signal)

    @app.get("/games")
    def list_games() -> list[GameInfo]:
        return [game_info(game) for game in games]

    @app.get("/answer_key")
    def check_answer_key() -> dict[str, bool]:
        """Whether the request has the key to the answers of validation and test tasks."""
        return {"accepted": CALLER.get().has_answer_key}

    app.post("/tasks/refresh")(refresher.refresh_everywhere)
    app.get("/metrics", include_in_schema=False)(metrics.page)
    add_adapter_routes(app, [game.name for game in games])
    taken = route_names(app)
    for name in taken.intersection(game.name for game in games):
        _log.warning("The game %s is left out: a route of the server has that name", name)
    games = [game for game in games if game.name not in taken]
    app.state.games = list_games()
    for game in games:
        app.mount(f"/{game.name}", game_app(game, access.max_connections))
    app.add_middleware(Guard, access, refresher.catch_up)
    return app


def run(app: FastAPI, listener: socket.socket) -> None:
    # The usual soft limit, of 1,024 files, is below the connections that a game takes.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))
    # What is loaded by now stays, and scanning it would stall every episode at each collection.
    gc.freeze()
    config = uvicorn.Config(
        app,
        log_level="warning",
        ws_max_size=MAX_MESSAGE_BYTES,
        # A trainer that is busy generating may answer a ping late.
        ws_ping_timeout=600,
        # Compression costs each connection memory, and each step time.
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=3,
    )
    uvicorn.Server(config).run([listener])
