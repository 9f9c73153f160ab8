"""The whole Space as one FastAPI app: every game's endpoint, and the UI at the bare URL."""

import asyncio
import ipaddress
import logging
import socket
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fastapi import FastAPI

from sparring.errors import UsageError
from sparring.server.games.core.base import Game
from sparring.server.games.registry import load_games
from sparring.server.http.api import api_app
from sparring.server.http.api import run as run
from sparring.server.http.guard import Guard
from sparring.server.http.limits import Access, isolation_risk
from sparring.server.http.workers import working
from sparring.server.sandbox import Sandbox
from sparring.server.ui.settings import DemoSettings

_log = logging.getLogger(__name__)


def _with_ui(app: FastAPI, url: str, demo: DemoSettings | None, token: str | None) -> FastAPI:
    from sparring.server.ui.page import mount_ui  # Gradio takes seconds to import.

    return mount_ui(app, url, demo, token)


def create_app(
    games: Sequence[Game[Any]],
    ui_url: str | None = None,
    access: Access | None = None,
    demo: DemoSettings | None = None,
) -> FastAPI:
    """The bare routes answer as the first game. The UI, if wanted, plays through `ui_url`."""
    access = access or Access()
    app = api_app(games, access)
    return _with_ui(app, ui_url, demo, access.token) if ui_url else app


def listen(host: str, port: int) -> socket.socket:
    """Bound before the tasks are loaded, so that a taken port is reported without that wait."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise UsageError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    # asyncio sets this only on sockets that it made. Without it, small writes wait for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_exposure(
    sandbox: Sandbox, host: str, allow_unisolated: bool, sources: Sequence[str] = ()
) -> None:
    if not (risk := isolation_risk(sandbox, sources)):
        _log.info("Submitted code is confined by %s", ", ".join(sandbox.protections))
        return
    if not (allow_unisolated or _is_loopback(host)):
        raise UsageError(f"refusing to listen on {host}: {risk}. Pass --allow-unisolated to insist")
    _log.warning("Running with rlimits alone: %s", risk)


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _serve_with_workers(
    count: int,
    listener: socket.socket,
    sources: Sequence[str],
    access: Access,
    demo: DemoSettings | None,
    announce: Callable[[], None],
) -> None:
    """This process runs the UI on a port of its own, and the workers pass its requests on."""
    with (
        listen("127.0.0.1", 0) as inner,
        working(count, listener, sources, access, local_url(inner) if demo else None) as games,
    ):
        app = FastAPI(openapi_url=None)
        app.state.games = games
        app.add_middleware(Guard, access, partial(asyncio.sleep, 0))
        if demo:
            _with_ui(app, local_url(listener), demo, access.token)
        announce()
        run(app, inner)


def serve(
    host: str,
    port: int,
    sources: Sequence[str],
    allow_unisolated: bool = False,
    ui: bool = True,
    on_ready: Callable[[str], object] | None = None,
    *,
    access: Access | None = None,
    demo: DemoSettings | None = None,
    workers: int = 1,
) -> None:
    """Serve until a signal ends it. `on_ready` is given the URL once the tasks are loaded."""
    access = access or Access()
    with Sandbox() as sandbox:
        check_exposure(sandbox, host, allow_unisolated, sources)
        with listen(host, port) as listener:
            url = local_url(listener)

            def announce() -> None:
                _log.info("Sparring is at %s", url)
                if on_ready:
                    on_ready(url)

            if workers > 1:
                shown = (demo or DemoSettings()) if ui else None
                _serve_with_workers(workers, listener, sources, access, shown, announce)
                return
            app = create_app(load_games(sources, sandbox), url if ui else None, access, demo)
            announce()
            run(app, listener)
