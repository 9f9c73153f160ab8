"""Bounds the jobs that run at once, and the warm workers that wait between jobs."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sparring.server.repos.worker import Worker

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
MAX_WARM_WORKERS = max(12, CORES)


class Pool:
    """Safe to share between threads and packs. The worker that has waited longest goes first."""

    def __init__(self, max_warm: int = MAX_WARM_WORKERS) -> None:
        self._max_warm, self._busy = max_warm, 0
        # Jobs queue here, off the clock.
        self.slots = threading.Semaphore(min(CORES, max_warm))
        self._idle: list[tuple[object, Worker]] = []
        self._lock = threading.Lock()

    def _take(self, owner: object) -> Worker | None:
        with self._lock:
            self._busy += 1
            for entry in reversed(self._idle):
                if entry[0] is owner:
                    self._idle.remove(entry)
                    return entry[1]
            if self._idle and len(self._idle) + self._busy > self._max_warm:
                self._idle.pop(0)[1].close()
        return None

    @contextmanager
    def worker(self, owner: object, start: Callable[[], Worker]) -> Iterator[Worker]:
        """One of the owner's idle workers, or else a new one."""
        with self.slots:
            worker = self._take(owner)
            try:
                worker = worker or start()
                yield worker
            finally:
                with self._lock:
                    self._busy -= 1
                    if worker and worker.is_open:
                        self._idle.append((owner, worker))

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop()[1].close()
