"""Runs one function on many inputs in a fresh, confined child."""

import marshal
import os
import selectors
import signal
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sparring.errors import SparringError
from sparring.server.sandbox.nursery import Nursery
from sparring.server.sandbox.values import Stopped, decode
from sparring.server.sandbox.wire import NUMBER, REPORT_END, RESULT_END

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
    """`steps` caps the lines that one call may run (0 for no cap). The rest cap the whole job."""

    cpu_seconds: float = 1.0
    wall_seconds: float = 10.0
    memory_bytes: int = 256 << 20
    output_bytes: int = 1 << 20
    steps: int = 0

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


_DEFAULT_LIMITS = Limits()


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


def _listen(channel: socket.socket, pid: int, limits: Limits) -> tuple[bytes, str | None]:
    """Read until the child has finished or died. The second value says why it was cut off."""
    deadline = time.monotonic() + limits.wall_seconds
    data = bytearray()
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
        if len(data) > limits.output_bytes:
            return bytes(data[: data.rfind(RESULT_END) + 1]), "returned too much"
    return bytes(data), None


class Sandbox:
    """Safe to share between threads. `isolate=False` runs with rlimits alone, as macOS does."""

    def __init__(self, isolate: bool = True) -> None:
        self._isolate = isolate
        self._nursery = Nursery(isolate)
        self._restart_lock = threading.Lock()
        # Jobs queue here, off the clock, so that a busy machine does not time out a right answer.
        self._slots = threading.Semaphore(4 * (os.cpu_count() or 1))
        self.isolated = self._nursery.seccomp
        self.protections = ["rlimits"] + ["seccomp"] * self.isolated
        self.protections += ["Landlock"] * self._nursery.landlock

    def run(
        self,
        code: str,
        entry_point: str,
        inputs: Sequence[Sequence[object]],
        limits: Limits = _DEFAULT_LIMITS,
        *,
        seed: int = 0,
        stream: bool = False,
    ) -> Run:
        """Call `entry_point(*arguments)` for each input, with `random` seeded by `seed`.

        With `stream`, a failed run still holds the results that came before the failure.
        """
        job = dict(
            vars(limits),
            cpu_seconds=limits.cutoff_seconds,
            wall_seconds=limits.wall_seconds * _WALL_TIMES_FOR_AN_ORPHAN,
            code=code,
            entry_point=entry_point,
            inputs=inputs,
            seed=seed,
            stream=stream,
        )
        # Version 2 shares no objects, so a call that mutates its arguments cannot reach the next.
        payload = marshal.dumps(job, 2)
        with self._slots:
            try:
                run = self._attempt(payload, len(inputs), limits)
                if run.failure != _KILLED:
                    return run
            except OSError:
                pass
            # The zygote or the child was killed from outside, which is not the code's doing.
            # The spare children may have gone with it.
            try:
                return self._attempt(payload, len(inputs), limits, fresh=True)
            except OSError as error:
                raise SandboxFault(f"the sandbox failed: {error}") from error

    def _live_nursery(self) -> Nursery:
        with self._restart_lock:
            if not self._nursery.alive:
                self._nursery.close()
                replacement = Nursery(self._isolate)
                if replacement.seccomp != self.isolated:
                    replacement.close()
                    raise SandboxFault("the sandbox could not restore its isolation")
                self._nursery = replacement
            return self._nursery

    def _attempt(self, payload: bytes, expected: int, limits: Limits, fresh: bool = False) -> Run:
        nursery = self._live_nursery()
        channel, pid = nursery.take_child(fresh, NUMBER.pack(len(payload)) + payload)
        with channel:
            try:
                data, failure = _listen(channel, pid, limits)
            except ConnectionError:
                data, failure = b"", None
            if failure or data.endswith(REPORT_END):
                nursery.discard(pid)
            else:
                failure = _DEATHS.get(nursery.exit_status(pid), "exited or crashed")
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
        self._nursery.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
