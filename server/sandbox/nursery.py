"""The server's handle on one zygote, and the children forked ahead of need."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path

from sparring.server.sandbox.wire import COMMAND, DISCARD, EXIT_STATUS, FORK, NUMBER

_SPARE_CHILDREN = 2
_PATIENCE_SECONDS = 30


def _receive(connection: socket.socket, size: int) -> bytes:
    data = connection.recv(size)
    if len(data) < size:
        raise ConnectionError("a sandbox process has died")
    return data


class Nursery:
    """Every method raises OSError once the zygote has died."""

    def __init__(self, isolate: bool) -> None:
        self._control, theirs = socket.socketpair()
        self._control.settimeout(_PATIENCE_SECONDS)
        script = Path(__file__).with_name("zygote.py")
        with theirs:
            # Not -I, which ignores PYTHONHASHSEED: set order must be the same on every replica.
            self._zygote = subprocess.Popen(
                [sys.executable, "-S", "-P", script, str(theirs.fileno()), str(isolate)],
                env={"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "TZ": "UTC"}
                | {"LD_BIND_NOW": "1"}  # Or each child would look up the same symbols again.
                | {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        self.seccomp, self.landlock = map(bool, _receive(self._control, 2))
        self._lock = threading.Lock()
        self._spares = deque(self._fork() for _ in range(_SPARE_CHILDREN))

    def _fork(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        ours.settimeout(_PATIENCE_SECONDS)
        with theirs:
            socket.send_fds(self._control, [COMMAND.pack(FORK, 0)], [theirs.fileno()])
        return ours

    @property
    def alive(self) -> bool:
        return self._zygote.poll() is None

    def take_child(self, fresh: bool = False, job: bytes = b"") -> tuple[socket.socket, int]:
        """The socket and pid of a new child. Hand the pid to `discard` or `exit_status`.

        It is sent `job` first, so that it works while its replacement is asked for.
        """
        with self._lock:
            channel = self._spares.popleft() if self._spares and not fresh else self._fork()
        with contextlib.suppress(ConnectionError):  # Reading from it will show that it has died.
            channel.sendall(job)
        with self._lock:
            if len(self._spares) < _SPARE_CHILDREN:
                self._spares.append(self._fork())
        return channel, NUMBER.unpack(_receive(channel, NUMBER.size))[0]

    def discard(self, pid: int) -> None:
        with self._lock:
            self._control.sendall(COMMAND.pack(DISCARD, pid))

    def exit_status(self, pid: int) -> int:
        """End the child, and return its exit code or its signal, negated."""
        with self._lock:
            self._control.sendall(COMMAND.pack(EXIT_STATUS, pid))
            return int(NUMBER.unpack(_receive(self._control, NUMBER.size))[0])

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._zygote.pid, signal.SIGKILL)
        self._zygote.wait()
        for connection in (self._control, *self._spares):
            connection.close()
