"""`sparring serve`: runs the games and the demo."""

import logging
import os
import signal
import sys
import threading
from functools import partial
from typing import Annotated

from typer import Option

from sparring.client.hub.tokens import checked_token
from sparring.locations import is_pack
from sparring.server.http.limits import Access
from sparring.server.ui.settings import SHARED_KEY_CALLS_A_DAY, DemoSettings

_log = logging.getLogger(__name__)


def _stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _listed(given: list[str] | None, variable: str) -> list[str]:
    """The flag's values, or else those of its variable, which is a list with commas."""
    values = (text.strip() for text in os.environ.get(f"SPARRING_{variable}", "").split(","))
    return given or list(filter(None, values))


def _servable_on_a_space(sources: list[str]) -> list[str]:
    """The sources, without packs if their tests cannot be isolated.

    A Space's owner cannot choose its kernel, so the other games are served there all the same.
    """
    from sparring.server.sandbox import jail

    packs = list(filter(is_pack, sources))
    if not packs or jail.is_available():
        return sources
    _log.error("Not serving %s: a pack's tests run submitted code, and %s", packs, jail.MISSING)
    return [source for source in sources if source not in packs]


def serve(
    host: Annotated[
        str, Option(envvar="SPARRING_HOST", help="The address to listen on.")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(envvar="SPARRING_PORT", min=0, max=65535, help="0 takes a free port.")
    ] = 7860,
    tasks: Annotated[
        list[str] | None,
        Option(
            metavar="SOURCE",
            help="builtin, a file, a folder, a pack or hf://datasets/OWNER/NAME. Repeatable. "
            "SPARRING_TASKS takes a list with commas.",
        ),
    ] = None,
    allow_unisolated: Annotated[
        bool,
        Option(
            "--allow-unisolated",
            envvar="SPARRING_ALLOW_UNISOLATED",
            help="Listen beyond loopback even where submitted code cannot be isolated.",
        ),
    ] = False,
    as_child: Annotated[bool, Option("--as-child", hidden=True)] = False,
    workers: Annotated[
        int, Option(envvar="SPARRING_WORKERS", min=1, help="Processes that grade.")
    ] = 1,
    token: Annotated[
        str | None, Option(envvar="SPARRING_TOKEN", help="A bearer token that clients must send.")
    ] = None,
    max_connections: Annotated[
        int | None,
        Option(envvar="SPARRING_MAX_CONNECTIONS", min=1, help="For each game. 1,024 by default."),
    ] = None,
    max_rate: Annotated[
        int, Option(envvar="SPARRING_MAX_RATE", min=1, help="Requests a second from one address.")
    ] = Access.max_rate,
    idle_seconds: Annotated[
        float, Option(envvar="SPARRING_IDLE_SECONDS", min=0.1, help="Closes a silent connection.")
    ] = Access.idle_seconds,
    endpoint: Annotated[
        list[str] | None,
        Option(
            metavar="MODEL=URL", help="A chat endpoint that visitors may play with. Repeatable."
        ),
    ] = None,
    share_key: Annotated[
        bool,
        Option(
            "--share-key", envvar="SPARRING_SHARE_KEY", help="Spend OPENAI_API_KEY on visitors."
        ),
    ] = False,
    share_key_budget: Annotated[
        int,
        Option(
            envvar="SPARRING_SHARE_KEY_BUDGET",
            min=0,
            metavar="CALLS",
            help="The calls a day that --share-key pays for, over all visitors.",
        ),
    ] = SHARED_KEY_CALLS_A_DAY,
    model: Annotated[
        str | None,
        Option(envvar="SPARRING_MODEL", help="A local model that visitors may play with."),
    ] = None,
    adapter: Annotated[
        list[str] | None,
        Option(metavar="GAME/ROLE=PATH_OR_REPO", help="An adapter for that model. Repeatable."),
    ] = None,
    results: Annotated[
        list[str] | None,
        Option(metavar="RUN", help="A run folder or a pushed repository, to show. Repeatable."),
    ] = None,
) -> None:
    """Run the Space: the games over OpenEnv, and the UI on the same port."""
    sources, access, demo = _listed(tasks, "TASKS"), Access(), None
    # A command's own server is for that command alone, whatever the variables say.
    if not as_child:
        access = Access(checked_token(token), max_connections, max_rate, idle_seconds)
        demo = DemoSettings.from_flags(
            _listed(endpoint, "ENDPOINT"),
            share_key,
            model,
            _listed(adapter, "ADAPTER"),
            _listed(results, "RESULTS"),
            share_key_budget,
        )
    if os.environ.get("SPACE_ID") and not (as_child or allow_unisolated):
        sources = _servable_on_a_space(sources)
    from sparring.server import app

    if as_child:
        threading.Thread(target=_stop_with_parent, daemon=True).start()
        logging.getLogger("sparring").setLevel(logging.WARNING)
    on_ready = partial(print, flush=True) if as_child else None
    app.serve(
        host,
        port,
        sources,
        allow_unisolated,
        ui=not as_child,
        on_ready=on_ready,
        access=access,
        demo=demo,
        workers=workers,
    )
