"""The process that runs a solver's commands in the jail, one at a time."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
from typing import Any, NoReturn

from sparring.server.sandbox import jail, kernel

# The server is sent this much of the output's start, and as much of its end.
KEPT_BYTES = 4_000
MAX_OUTPUT_BYTES = 16 << 20

_WORKSPACE = os.getcwd()


class _Output:
    def __init__(self) -> None:
        self.size, self._start, self._end = 0, b"", b""

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        space = KEPT_BYTES - len(self._start)
        self._start += chunk[:space]
        self._end = (self._end + chunk[space:])[-KEPT_BYTES:]

    def text(self) -> str:
        left_out = self.size - len(self._start) - len(self._end)
        gap = f"\n[{left_out:,} bytes are left out]\n".encode() if left_out else b""
        return (self._start + gap + self._end).decode(errors="replace")


def _follow(process: "subprocess.Popen[bytes]", control: socket.socket) -> _Output:
    """Reads until the command ends, prints too much, or the server asks for its end."""
    assert process.stdout is not None
    output, pipe = _Output(), process.stdout.fileno()
    ended = kernel.syscall(kernel.PIDFD_OPEN, process.pid, 0)
    watched = [pipe, ended, control.fileno()]
    while output.size <= MAX_OUTPUT_BYTES:
        ready = select.select(watched, [], [])[0]
        if pipe not in ready or control.fileno() in ready:
            break
        if chunk := os.read(pipe, 1 << 16):
            output.add(chunk)
        else:
            watched.remove(pipe)
    os.close(ended)
    return output


def _end_processes() -> bool:
    """Whether all that a command started is gone. If not, the server ends the whole jail."""
    # To process 1 of a namespace, -1 means all the others in it. Anywhere else it means far more.
    is_private = os.getpid() == 1
    if is_private:
        with contextlib.suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)
    try:
        while os.waitpid(-1, 0 if is_private else os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return True
    return False


def _run(command: str, control: socket.socket) -> dict[str, object]:
    try:
        process = subprocess.Popen(
            ["bash", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=_WORKSPACE,
            preexec_fn=jail.separate_from_parent,
        )
    except (OSError, ValueError) as error:
        return {"status": 126, "output": f"bash did not start: {error}", "is_clean": True}
    output = _follow(process, control)
    status = process.poll()
    return {"status": status, "output": output.text(), "is_clean": _end_processes()}


def serve(control: socket.socket, settings: dict[str, Any]) -> NoReturn:
    """Each line from the server is a command, or `null` to end the one that runs."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ["PYTHONPATH"] = os.pathsep.join(settings["import_roots"])
    for line in control.makefile("rb"):
        if (command := json.loads(line)) is not None:
            control.sendall(json.dumps(_run(command, control)).encode() + b"\n")
    os.killpg(0, signal.SIGKILL)
    os._exit(0)
