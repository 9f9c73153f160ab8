"""Holds a worker's processes to their limits while the server waits for them."""

import contextlib
import os
import select
import socket
import time
from collections.abc import Iterator

import psutil

from sparring.server.sandbox import jail

MAX_TASKS = 256
MAX_PROCESSES = 16
MAX_MEMORY_BYTES = 1 << 30
MAX_WRITTEN_BYTES = 256 << 20
MAX_MESSAGE_BYTES = 32 << 20

OUT_OF_TIME, EXITED = "ran out of time", "exited or crashed"

_POLL_SECONDS = 0.1


class Stopped(Exception):
    """The message completes the sentence "The code ..."."""


class Watchdog:
    """A process is charged for computing and for sleeping, but not for waiting for a core."""

    def __init__(self, leader: int) -> None:
        self._leader = leader
        self.listener: int | None = None
        self.begin(leader)

    def begin(self, pid: int | None) -> None:
        """Start to count for a new job, whose first process is `pid`, once that is known."""
        self.pid, self._forks, self._cpu_seconds = pid, 0, 0.0
        self._checked = time.monotonic()
        self._unread: dict[socket.socket, bytearray] = {}

    def _processes(self) -> Iterator[psutil.Process]:
        """No process can leave the leader's group. A job's first fork is its own process."""
        is_alone = self.listener is not None and self._forks <= (self.pid != self._leader)
        for pid in filter(None, [self.pid]) if is_alone else psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getpgid(pid) == self._leader and (pid == self.pid or pid != self._leader):
                    yield psutil.Process(pid)

    def _may_fork(self) -> bool:
        self._forks += 1
        if self._forks < MAX_PROCESSES:
            return True
        threads = []
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                threads.append(process.num_threads())
        return len(threads) < MAX_PROCESSES and sum(threads) < MAX_TASKS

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
        if memory > MAX_MEMORY_BYTES:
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
                    jail.answer_fork(descriptor, self._may_fork())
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
