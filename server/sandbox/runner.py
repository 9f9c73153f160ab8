"""Runs one function on many inputs in a fresh, confined child of a zygote."""

import __future__

import contextlib
import marshal
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any, Protocol, Self

from sparring.errors import SparringError
from sparring.server.sandbox.cores import CORES
from sparring.server.sandbox.values import Stopped, decode
from sparring.server.sandbox.wire import (
    COMMAND,
    DISCARD,
    EXIT_STATUS,
    FORK,
    NUMBER,
    QUESTION_END,
    REPORT_END,
    RESULT_END,
)

_SPARE_CHILDREN = 2
_PATIENCE_SECONDS = 30


def _receive(connection: socket.socket, size: int) -> bytes:
    data = connection.recv(size)
    if len(data) < size:
        raise ConnectionError("a sandbox process has died")
    return data


class Zygote:
    """The server's handle on a zygote and its spare children. Once it dies, calls raise OSError."""

    def __init__(self, isolate: bool) -> None:
        self._control, theirs = socket.socketpair()
        self._control.settimeout(_PATIENCE_SECONDS)
        script = Path(__file__).with_name("zygote.py")
        with theirs:
            # Not -I, which ignores PYTHONHASHSEED: set order must be the same on every replica.
            self._process = subprocess.Popen(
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
        return self._process.poll() is None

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
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        for connection in (self._control, *self._spares):
            connection.close()


OUT_OF_TIME = "ran out of time"
_KILLED = "was killed"
_LEAST_ALLOWANCE_SECONDS = 0.1
# The server enforces the wall time. The child's own timer only ends one that it has lost.
_WALL_TIMES_FOR_AN_ORPHAN = 30
_DEATHS = {
    -signal.SIGPROF: OUT_OF_TIME,
    -signal.SIGALRM: OUT_OF_TIME,
    -signal.SIGXCPU: OUT_OF_TIME,
    -signal.SIGKILL: _KILLED,
}


class SandboxFault(SparringError):
    """The sandbox itself failed. The code that it was given is not to blame."""


@dataclass(frozen=True)
class Limits:
    """`steps` caps the lines that one call may run (0 for no cap). The rest cap the whole job.

    `output_bytes` caps what is printed, and the results too unless `result_bytes` is given.
    """

    cpu_seconds: float = 1.0
    wall_seconds: float = 10.0
    memory_bytes: int = 256 << 20
    output_bytes: int = 1 << 20
    steps: int = 0
    result_bytes: int = 0

    @property
    def cutoff_seconds(self) -> float:
        """The CPU time at which a job is ended.

        A busy machine charges the same work up to twice the time: cores and caches are shared, and
        the kernel bills whole ticks. The allowance lets a job within `cpu_seconds` finish there.
        """
        return self.cpu_seconds + max(self.cpu_seconds, _LEAST_ALLOWANCE_SECONDS)


@dataclass(frozen=True)
class Run:
    """A result for each input, or else a `failure` that completes the sentence "The code ..."."""

    results: list[object]
    failure: str | None = None


class Host(Protocol):
    """Answers what a job asks with `ask_server(value)`. A question is as untrusted as a result."""

    def begin(self) -> None:
        """Called before the job, and again if it must be started over."""

    def answer(self, question: object) -> Any: ...


_DEFAULT_LIMITS = Limits()
_LEAST_QUESTION_BYTES = 256


def compiled(source: str) -> CodeType:
    """For code of our own that many jobs run, so that no child spends time on compiling it."""
    code: CodeType = compile(source, "<code>", "exec", __future__.annotations.compiler_flag, True)
    return code


def _is_starved(pid: int, limits: Limits) -> bool:
    """Whether the child is ready to run and has CPU time left. Only Linux can tell."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    used = (int(fields[10]) + int(fields[11])) / os.sysconf("SC_CLK_TCK")
    return state == b"R" and used < limits.cutoff_seconds


def _has_data(channel: socket.socket) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(channel, selectors.EVENT_READ)
        return bool(selector.select(0))


def _listen(
    channel: socket.socket, pid: int, limits: Limits, host: Host | None
) -> tuple[bytes, str | None]:
    """Read until the child has finished or died. The second value says why it was cut off."""
    deadline = time.monotonic() + limits.wall_seconds
    data, bytes_left = bytearray(), limits.result_bytes or limits.output_bytes
    while not data.endswith(REPORT_END):
        channel.settimeout(max(deadline - time.monotonic(), 1e-3))
        try:
            chunk = channel.recv(1 << 16)
        except TimeoutError:
            # It may have finished in the moment before its state was read.
            if not _is_starved(pid, limits) and not _has_data(channel):
                return bytes(data), OUT_OF_TIME
            deadline = time.monotonic() + limits.wall_seconds / 10
            continue
        if not chunk:
            break
        data += chunk
        if len(data) > bytes_left:
            return bytes(data[: data.rfind(RESULT_END) + 1]), "returned too much"
        if host and data.endswith(QUESTION_END):
            answer = marshal.dumps(host.answer((decode(bytes(data)) or [None])[-1]), 2)
            bytes_left -= max(len(data), _LEAST_QUESTION_BYTES)
            data.clear()
            channel.sendall(NUMBER.pack(len(answer)) + answer)
    return bytes(data), None


class Sandbox:
    """Safe to share between threads. `isolate=False` runs with rlimits alone, as macOS does."""

    def __init__(self, isolate: bool = True) -> None:
        self._isolate = isolate
        self._zygote = Zygote(isolate)
        self._restart_lock = threading.Lock()
        # Jobs queue here, off the clock, so that a busy machine does not time out a right answer.
        self._slots = threading.Semaphore(4 * CORES)
        self.isolated = self._zygote.seccomp
        self.protections = ["rlimits"] + ["seccomp"] * self.isolated
        self.protections += ["Landlock"] * self._zygote.landlock

    def run(
        self,
        code: str | CodeType,
        entry_point: str,
        inputs: Sequence[Sequence[object]],
        limits: Limits = _DEFAULT_LIMITS,
        *,
        seed: int = 0,
        stream: bool = False,
        host: Host | None = None,
    ) -> Run:
        """Call `entry_point(*arguments)` for each input, with `random` seeded by `seed`.

        With `stream`, a failed run still holds the results that came before the failure. A job
        with a `host` cannot stream.
        """
        job = dict(
            vars(limits),
            cpu_seconds=limits.cutoff_seconds,
            wall_seconds=limits.wall_seconds * _WALL_TIMES_FOR_AN_ORPHAN,
            code=code,
            entry_point=entry_point,
            inputs=inputs,
            seed=seed,
            stream=stream and not host,
            has_host=host is not None,
        )
        # Version 2 shares no objects, so a call that mutates its arguments cannot reach the next.
        payload = marshal.dumps(job, 2)
        with self._slots:
            try:
                run = self._attempt(payload, len(inputs), limits, host)
                if run.failure != _KILLED:
                    return run
            except OSError:
                pass
            # The zygote or the child was killed from outside, which is not the code's doing.
            # The spare children may have gone with it.
            try:
                return self._attempt(payload, len(inputs), limits, host, fresh=True)
            except OSError as error:
                raise SandboxFault(f"the sandbox failed: {error}") from error

    def _live_zygote(self) -> Zygote:
        with self._restart_lock:
            if not self._zygote.alive:
                self._zygote.close()
                replacement = Zygote(self._isolate)
                if replacement.seccomp != self.isolated:
                    replacement.close()
                    raise SandboxFault("the sandbox could not restore its isolation")
                self._zygote = replacement
            return self._zygote

    def _attempt(
        self, payload: bytes, expected: int, limits: Limits, host: Host | None, fresh: bool = False
    ) -> Run:
        if host:
            host.begin()
        zygote = self._live_zygote()
        channel, pid = zygote.take_child(fresh, NUMBER.pack(len(payload)) + payload)
        with channel:
            try:
                data, failure = _listen(channel, pid, limits, host)
            except (ConnectionError, TimeoutError):  # It has died, or reads no answer.
                data, failure = b"", None
            if failure or data.endswith(REPORT_END):
                zygote.discard(pid)
            else:
                failure = _DEATHS.get(zygote.exit_status(pid), "exited or crashed")
        results = decode(data) or []
        if failure:
            return Run(results[:expected], failure)
        if results and isinstance(last := results.pop(), Stopped):
            if last.reason:
                return Run(results[:expected], last.reason)
            if len(results) == expected:
                return Run(results)
        return Run([], "returned something that cannot be read")

    def close(self) -> None:
        self._zygote.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
