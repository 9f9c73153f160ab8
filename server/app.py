"""The whole Space as one FastAPI app: every game's endpoint, and the UI at the bare URL."""

import ipaddress
import logging
import socket
from collections.abc import Callable, Sequence
from typing import Any

import uvicorn
from fastapi import FastAPI

from sparring.errors import UsageError
from sparring.models import GameInfo
from sparring.server.games.base import Game
from sparring.server.games.registry import load_games
from sparring.server.refresh import Refresher
from sparring.server.routes import game_app, game_info
from sparring.server.sandbox import Sandbox
from sparring.server.ui.page import mount_ui

_MAX_MESSAGE_BYTES = 2 << 20
_log = logging.getLogger(__name__)


def create_app(games: Sequence[Game[Any]], ui_url: str | None = None) -> FastAPI:
    """The bare routes answer as the first game. The UI, if wanted, plays through `ui_url`."""
    app = game_app(games[0])

    @app.get("/games")
    def list_games() -> list[GameInfo]:
        return [game_info(game) for game in games]

    app.post("/tasks/refresh")(Refresher(games).refresh)
    for game in games:
        app.mount(f"/{game.name}", game_app(game))
    return mount_ui(app, ui_url) if ui_url else app


def listen(host: str, port: int) -> socket.socket:
    """Bound before the tasks are loaded, so that a taken port is reported without that wait."""
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise UsageError(f"cannot listen on {host} port {port}: {error.strerror}") from None


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_exposure(sandbox: Sandbox, host: str, allow_unisolated: bool) -> None:
    if sandbox.isolated:
        _log.info("Submitted code is confined by %s", ", ".join(sandbox.protections))
        return
    risk = "this system has no seccomp, so submitted code can reach its files and network"
    if not (allow_unisolated or _is_loopback(host)):
        raise UsageError(f"refusing to listen on {host}: {risk}. Pass --allow-unisolated to insist")
    _log.warning("Running with rlimits alone: %s", risk)


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: FastAPI, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        log_level="warning",
        ws_max_size=_MAX_MESSAGE_BYTES,
        # A trainer that is busy generating may answer a ping late.
        ws_ping_timeout=600,
        timeout_graceful_shutdown=3,
    )
    uvicorn.Server(config).run([listener])


def serve(
    host: str,
    port: int,
    sources: Sequence[str],
    allow_unisolated: bool = False,
    ui: bool = True,
    on_ready: Callable[[str], object] | None = None,
) -> None:
    """Serve until a signal ends it. `on_ready` is given the URL once the tasks are loaded."""
    with Sandbox() as sandbox:
        check_exposure(sandbox, host, allow_unisolated)
        with listen(host, port) as listener:
            url = local_url(listener)
            app = create_app(load_games(sources, sandbox), url if ui else None)
            _log.info("Sparring is at %s", url)
            if on_ready:
                on_ready(url)
            run(app, listener)
