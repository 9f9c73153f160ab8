"""Gives a command its server: the one at `--env-url`, or a new one in a child process."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import typer

from sparring.answer_key import VARIABLE
from sparring.errors import UsageError

if TYPE_CHECKING:
    from sparring.client.space import Space


@contextmanager
def local_server(tasks: Sequence[str], answer_key: str) -> Iterator[str]:
    """Yields the URL once the tasks are loaded. The server ends whenever this process does."""
    sources = [f"--tasks={source}" for source in tasks or ["builtin"]]
    command = [sys.executable, "-P", "-m", "sparring.cli", "serve", "--host=127.0.0.1", "--port=0"]
    with subprocess.Popen(
        [*command, *sources, "--as-child"],
        env=os.environ | {VARIABLE: answer_key},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        assert server.stdout is not None
        try:
            url = server.stdout.readline().strip()
            if not url:  # It has said why, on standard error.
                raise typer.Exit(server.wait() or 1)
            yield url
        finally:
            server.terminate()


@contextmanager
def connect(env_url: str | None, tasks: Sequence[str] | None, wait: float) -> Iterator["Space"]:
    if env_url and tasks:
        raise UsageError("--tasks is for a local server: with --env-url, give it to that server")
    own_key = secrets.token_urlsafe(32)
    with nullcontext(env_url) if env_url else local_server(tasks or (), own_key) as url:
        from sparring.client.space import Space
        from sparring.client.waiting import Unreachable

        space = Space(url, wait, answer_key=None if env_url else own_key)
        try:
            space.games  # noqa: B018
        except Unreachable as error:
            raise UsageError(f"{error}. Is the server running? --wait gives it longer") from None
        yield space
