import logging
import os
import signal
import sys
import threading
from functools import partial
from typing import Annotated

from typer import Option


def _stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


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
            help="builtin, a file, a folder or hf://datasets/OWNER/NAME. Repeatable. "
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
) -> None:
    """Run the Space: the games over OpenEnv, and the UI on the same port."""
    from sparring.server import app

    listed = [source.strip() for source in os.environ.get("SPARRING_TASKS", "").split(",")]
    sources = tasks or list(filter(None, listed))
    if as_child:
        threading.Thread(target=_stop_with_parent, daemon=True).start()
        logging.getLogger("sparring").setLevel(logging.WARNING)
    on_ready = partial(print, flush=True) if as_child else None
    app.serve(host, port, sources, allow_unisolated, ui=not as_child, on_ready=on_ready)
