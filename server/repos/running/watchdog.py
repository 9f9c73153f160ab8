"""Holds a worker's processes to their limits while the server waits for them."""

import contextlib
import os
import select
import socket
import time
from collections.abc import Collection
from pathlib import Path

import psutil

from sparring.server.sandbox import jail

MAX_TASKS = 512
MAX_PROCESSES = 32
MAX_MEMORY_BYTES = 1 << 30
MAX_WRITTEN_BYTES = 1 << 30
MAX_MESSAGE_BYTES = 32 << 20

OUT_OF_TIME, EXITED = "ran out of time", "exited or crashed"

_POLL_SECONDS = 0.1
# A process may appear this long after it was allowed.
_FORK_SECONDS = 1.0


class Stopped(Exception):
    """The message completes the sentence "The code ..."."""


def _with_descendants(leader: psutil.Process) -> list[psutil.Process]:
    """psutil reads every process of the system. Most Linux kernels list a thread's children."""
    if not os.path.exists("/proc/thread-self/children"):
        return [leader, *leader.children(recursive=True)]
    found = [leader]
    for process in found:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{process.pid}/task"):
                with contextlib.suppress(OSError):
                    children = Path(f"/proc/{process.pid}/task/{thread}/children").read_bytes()
                    for pid in children.split():
                        with contextlib.suppress(psutil.Error):
                            found.append(psutil.Process(int(pid)))
    return found


class Watchdog:
    """A process is charged for computing and for sleeping, but not for waiting for a core."""

    def __init__(self, leader: int, writable: Collection[str]) -> None:
        self._leader, self._writable = psutil.Process(leader), writable
        self.listener: int | None = None
        self._residents: set[int] = set()
        self.begin()

    def begin(self) -> None:
        """Starts to count for a new job."""
        self._forks, self._cpu_seconds = 0, 0.0
        self._checked = self._forked = time.monotonic()
        self._found: list[psutil.Process] = []
        self._searched = 0.0
        self._unread: dict[socket.socket, bytearray] = {}

    def leave_out_the_worker(self) -> None:
        """Once the tests are collected, only the processes that start later count."""
        self._residents = {process.pid for process in self._processes()}

    def _processes(self) -> list[psutil.Process]:
        """The worker adopts orphans, so all stay its descendants. Only a fork adds to them."""
        if self.listener is None or self._searched < self._forked + _FORK_SECONDS:
            self._searched = time.monotonic()
            with contextlib.suppress(psutil.Error):
                self._found = _with_descendants(self._leader)
        return [process for process in self._found if process.pid not in self._residents]

    def _may_fork(self) -> bool:
        """It is asked for each new process or thread."""
        self._forks, self._forked = self._forks + 1, time.monotonic()
        if self._forks < MAX_PROCESSES:
            return True
        threads = []
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                threads.append(process.num_threads())
        # Counting is slow, so the next count waits until a limit could be reached.
        self._forks = max(len(threads), sum(threads) - MAX_TASKS + MAX_PROCESSES)
        return len(threads) < MAX_PROCESSES and sum(threads) < MAX_TASKS

    def _proportional_memory(self) -> int:
        """Forks share most of their pages. This counts each page once, and is slower to read."""
        total = 0
        for process in self._processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                try:
                    total += process.memory_full_info().pss
                except (psutil.AccessDenied, AttributeError):
                    total += process.memory_info().rss
        return total

    def _charge(self, elapsed: float) -> float:
        """The seconds that count, of those since the last call. Raises Stopped."""
        cpu_seconds, memory, written, states = 0.0, 0, 0, []
        for process in self._processes():
            with contextlib.suppress(psutil.Error), process.oneshot():
                cpu_seconds += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
                states.append(process.status())
                if psutil.LINUX:
                    counters = process.io_counters()
                    written += max(counters.write_chars, counters.write_bytes)
        if memory > MAX_MEMORY_BYTES and self._proportional_memory() > MAX_MEMORY_BYTES:
            raise Stopped("used too much memory")
        if written > MAX_WRITTEN_BYTES:
            raise Stopped("wrote too much")
        if len(states) > 2 * MAX_PROCESSES:
            raise Stopped("started too many processes")
        used, self._cpu_seconds = cpu_seconds - self._cpu_seconds, cpu_seconds
        is_working = used > elapsed / 10 or psutil.STATUS_RUNNING in states
        # Some of what was used may belong to earlier messages.
        return min(max(used, 0), elapsed) if is_working else elapsed

    def read_line(self, channel: socket.socket, seconds: float) -> bytes:
        """Raises Stopped."""
        data = self._unread.setdefault(channel, bytearray())
        poll, checked = select.poll(), time.monotonic()
        for descriptor in filter(None, [channel.fileno(), self.listener]):
            poll.register(descriptor, select.POLLIN)
        while (end := data.find(b"\n")) < 0:
            for descriptor, events in poll.poll(1000 * _POLL_SECONDS):
                if descriptor != self.listener:
                    data += self._receive(channel)
                elif events & select.POLLIN:
                    jail.answer(descriptor, self._may_fork, self._writable)
            if len(data) > MAX_MESSAGE_BYTES:
                raise Stopped("wrote too much")
            if (now := time.monotonic()) - self._checked >= _POLL_SECONDS:
                seconds -= min(self._charge(now - self._checked), now - checked)
                self._checked = checked = now
                if seconds < 0:
                    raise Stopped(OUT_OF_TIME)
        line = bytes(data[:end])
        del data[: end + 1]
        return line

    def _receive(self, channel: socket.socket) -> bytes:
        with contextlib.suppress(ConnectionError):
            if chunk := channel.recv(1 << 16):
                return chunk
        raise Stopped(EXITED)
