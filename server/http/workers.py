"""`serve --workers N`: processes that share one port, each with its own games and sandbox."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory
from typing import Any

import httpx
from fastapi import Request
from fastapi.responses import PlainTextResponse, StreamingResponse
from prometheus_client.multiprocess import mark_process_dead
from starlette.types import Receive, Scope, Send

from sparring.errors import SparringError
from sparring.models import GameInfo
from sparring.server import metrics
from sparring.server.games.registry import load_games
from sparring.server.http.api import api_app, run
from sparring.server.http.limits import Access
from sparring.server.sandbox import Sandbox

_PER_HOP = (b"connection", b"transfer-encoding", b"date", b"server")


class Forward:
    def __init__(self, url: str) -> None:
        self._url = httpx.URL(url)
        # Each open page holds a stream of events. A bare transport keeps no visitor's cookies.
        self._transport = httpx.AsyncHTTPTransport(limits=httpx.Limits(max_connections=None))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        query = scope["query_string"]
        onward = httpx.Request(
            scope["method"],
            self._url.copy_with(raw_path=scope["raw_path"] + b"?" * bool(query) + query),
            headers=[pair for pair in scope["headers"] if pair[0] not in _PER_HOP],
            content=await Request(scope, receive).body(),
        )
        try:
            answer = await self._transport.handle_async_request(onward)
        except httpx.TransportError:
            await PlainTextResponse("The UI is not running.", 503)(scope, receive, send)
            return
        response = StreamingResponse(answer.aiter_raw(), answer.status_code)
        response.raw_headers = [
            pair for pair in answer.headers.raw if pair[0].lower() not in _PER_HOP
        ]
        try:
            await response(scope, receive, send)
        except httpx.TransportError:
            pass  # The UI stopped in the middle of a stream, as it does when the server does.
        finally:
            await answer.aclose()


_SPAWN = multiprocessing.get_context("spawn")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _SharedMemorySignal:
    """It takes no lock, so a worker that is killed can leave none held."""

    shared: Any

    async def latest(self) -> int:
        return int(self.shared.value)

    async def announce(self) -> None:
        self.shared.value = time.monotonic_ns()


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _work(
    listener: socket.socket,
    sources: Sequence[str],
    access: Access,
    ui_url: str | None,
    refresh_signal: _SharedMemorySignal,
    report: Connection,
) -> None:
    # Ctrl-C reaches every process of the terminal, and unwinding stops the sandbox.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit())
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    with Sandbox() as sandbox:
        try:
            app = api_app(load_games(sources, sandbox), access, refresh_signal)
        except SparringError as error:
            report.send(error)
            return
        if ui_url:
            app.mount("/", Forward(ui_url))
        report.send(app.state.games)
        run(app, listener)


class _WorkerPool:
    def __init__(self, *arguments: Any) -> None:
        self._arguments = (*arguments, _SharedMemorySignal(_SPAWN.RawValue("q", 0)))
        self._workers: dict[BaseProcess, Connection] = {}
        self._lock, self._stopping = threading.Lock(), threading.Event()

    def start_worker(self) -> Connection:
        ours, theirs = _SPAWN.Pipe(duplex=False)
        worker = _SPAWN.Process(target=_work, args=(*self._arguments, theirs))
        with theirs:
            worker.start()
        self._workers[worker] = ours
        return ours

    def restart_dead_workers(self) -> None:
        while wait([worker.sentinel for worker in self._workers]) and not self._stopping.wait(1):
            with self._lock:
                for worker in [one for one in self._workers if not one.is_alive()]:
                    if not self._stopping.is_set():
                        _log.warning(
                            "A worker ended with status %s: starting another", worker.exitcode
                        )
                        self._workers.pop(worker).close()
                        mark_process_dead(worker.pid)
                        self.start_worker()

    def stop(self) -> None:
        self._stopping.set()
        with self._lock:
            for worker in self._workers:
                worker.terminate()
            for worker in self._workers:
                worker.join(10)
                worker.kill()


@contextmanager
def working(
    count: int, listener: socket.socket, sources: Sequence[str], access: Access, ui_url: str | None
) -> Iterator[list[GameInfo]]:
    """Yields once all have loaded their tasks. They pass what is not the API on to `ui_url`."""
    pool = _WorkerPool(listener, sources, access, ui_url)
    with TemporaryDirectory() as folder:
        os.environ[metrics.SHARED_FOLDER] = folder
        try:
            for report in [pool.start_worker() for _ in range(count)]:
                try:
                    games = report.recv()
                except EOFError:
                    raise SparringError("a worker ended before it had loaded its tasks") from None
                if isinstance(games, SparringError):
                    raise games
            threading.Thread(target=pool.restart_dead_workers, daemon=True).start()
            yield games
        finally:
            pool.stop()
            del os.environ[metrics.SHARED_FOLDER]
