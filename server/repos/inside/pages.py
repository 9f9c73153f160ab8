"""Lets a fork copy its parent's memory while it waits for a job.

A fork copies each page when it first writes to it, and Python writes to all that it reads. That
takes longer than most tests do.
"""

import ctypes
import os
import select
import socket
import sys
from contextlib import suppress

_POPULATE_WRITE, _STEP_BYTES = 23, 1 << 20
# A repository that imports much more than pytest does would use little of it in one job.
_MOST_BYTES = 64 << 20


class Pages:
    """Make it before the jail is entered, which hides the process's map."""

    def __init__(self) -> None:
        self._map = open("/proc/self/maps") if sys.platform == "linux" else None  # noqa: SIM115
        self._advise = ctypes.CDLL(None).madvise
        self._advise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        self._steps: list[tuple[int, int]] = []

    def reopen(self) -> None:
        """In namespaces, the jailed process is a fork, with a `/proc` of its own."""
        if self._map and os.getpid() == 1:
            self._map.close()
            self._map = None
            with suppress(OSError):
                self._map = open("/proc/self/maps")  # noqa: SIM115

    def survey(self) -> None:
        if self._map is None:
            return
        with self._map as lines:
            writable = [line.split()[0] for line in lines if line.split()[1] == "rw-p"]
        for start, end in ([int(at, 16) for at in span.split("-")] for span in writable):
            self._steps += [
                (at, min(_STEP_BYTES, end - at)) for at in range(start, end, _STEP_BYTES)
            ]
        if sum(size for _, size in self._steps) > _MOST_BYTES:
            self._steps.clear()

    def copy_until_readable(self, channel: socket.socket) -> None:
        for start, size in self._steps:
            if select.select([channel], [], [], 0)[0]:
                return
            self._advise(start, size, _POPULATE_WRITE)
