"""`sparring view`: shows stored episodes in the browser."""

import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sparring.cli import flags, output
from sparring.cli.connect import connect
from sparring.client.waiting import DEFAULT_WAIT_SECONDS

_log = logging.getLogger(__name__)


def view(
    path: Annotated[
        Path, Argument(metavar="FILE_OR_RUN", help="An eval file, episodes, or a run folder.")
    ],
    port: Annotated[int, Option(min=0, max=65535, help="A free one by default.")] = 0,
    env_url: flags.EnvUrl = None,
    tasks: flags.Tasks = None,
    wait: flags.Wait = DEFAULT_WAIT_SECONDS,
    as_json: Annotated[bool, Option("--json", help="List the episodes, and open no page.")] = False,
) -> None:
    """Browse stored episodes in the demo's own views, failures first."""
    from sparring.training.store.episode_files import read_episodes

    stored = read_episodes(path)
    from sparring.server.app import listen, local_url, run
    from sparring.server.ui.viewer import failures_first, viewer_app

    entries = failures_first(stored)
    if as_json:
        output.print_json({"episodes": [entry.summary() for entry in entries]})
        return
    has_game = any(e.episode.game != "file" and "patch" not in e.episode.artifacts for e in entries)
    with (
        listen("127.0.0.1", port) as listener,
        connect(env_url, tasks, wait) if has_game else nullcontext() as space,
    ):
        app = viewer_app(path.name, entries, space)
        _log.info("The episodes are at %s", local_url(listener))
        run(app, listener)
