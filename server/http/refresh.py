"""`POST /tasks/refresh`: reads the operator's task sources again."""

import asyncio
import math
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Protocol

from fastapi import HTTPException

from sparring.models import RefreshReport, SkippedTask
from sparring.server.games.core.base import Game

MIN_INTERVAL_SECONDS = 3.0


class Refresher:
    """Anyone may call the route, so one refresh runs at a time, with a pause after each."""

    def __init__(self, games: Sequence[Game[Any]]) -> None:
        self._games = games
        self._lock = threading.Lock()
        self._next_allowed = 0.0

    def refresh(self) -> RefreshReport:
        """Pick up new, changed and removed tasks. Episodes in play go on as they were."""
        wait = self._next_allowed - time.monotonic()
        if wait > 0 or not self._lock.acquire(blocking=False):
            seconds = math.ceil(wait if wait > 0 else MIN_INTERVAL_SECONDS)
            raise HTTPException(
                429,
                f"a refresh is running or has just run: try again in {seconds} s",
                {"Retry-After": str(seconds)},
            )
        try:
            return self._report()
        finally:
            self._next_allowed = time.monotonic() + MIN_INTERVAL_SECONDS
            self._lock.release()

    def _report(self) -> RefreshReport:
        report = RefreshReport()
        sources = {id(g.task_source): g.task_source for g in self._games if g.task_source}
        for source in sources.values():
            refresh = source.refresh()
            report.added += refresh.added
            report.changed += refresh.changed
            report.removed += refresh.removed
            report.skipped += [SkippedTask(**asdict(skipped)) for skipped in refresh.skipped]
            report.stale |= refresh.stale
        for game in self._games:
            report.tasks[game.name] = game.catalog.counts()
            report.skipped += [
                SkippedTask(task_id=task_id, reason=f"in {game.name} only: {reason}")
                for task_id, reason in game.unplayable().items()
            ]
        return report


class RefreshSignal(Protocol):
    """Tells a server's workers or replicas that one of them has been asked to refresh."""

    async def latest(self) -> int:
        """A stamp of the last refresh, or 0 if there has been none."""

    async def announce(self) -> None:
        """Makes a new stamp."""


class SharedRefresher(Refresher):
    """The other copies refresh before they next answer, so none gives tasks from before."""

    def __init__(self, games: Sequence[Game[Any]], refresh_signal: RefreshSignal | None) -> None:
        super().__init__(games)
        self._refresh_signal, self._seen, self._catching_up = refresh_signal, 0, asyncio.Lock()

    async def refresh_everywhere(self) -> RefreshReport:
        """Pick up new, changed and removed tasks. Episodes in play go on as they were."""
        report = await asyncio.to_thread(self.refresh)
        if self._refresh_signal:
            # This copy will read again too: another may have seen a later change meanwhile.
            await self._refresh_signal.announce()
        return report

    def _refresh_now(self) -> None:
        with self._lock:
            self._report()

    async def catch_up(self) -> None:
        if self._refresh_signal and await self._refresh_signal.latest() != self._seen:
            async with self._catching_up:
                if (latest := await self._refresh_signal.latest()) != self._seen:
                    await asyncio.to_thread(self._refresh_now)
                    self._seen = latest
