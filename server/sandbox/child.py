"""One forked child: it reads a job, confines itself, makes the calls and reports the results."""

import __future__

import io
import json
import marshal
import os
import random
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any, NoReturn

from sparring.server.sandbox.confine import SeccompFilter, apply_limits, deny_resources
from sparring.server.sandbox.wire import (
    NOT_LOADED,
    NUMBER,
    QUESTION_END,
    REPORT_END,
    RESULT_END,
    TOO_MANY_STEPS,
    encode,
)

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_REHEARSAL = """
def f(items):
    total = 0
    for item in items:
        if item > 1:
            total += len(str(item))
    return total
"""
_REHEARSAL_INPUTS = marshal.dumps([list(range(8))] * 100, 2)


class _Report:
    """Results waiting to be sent. Sending them together saves a system call for each."""

    def __init__(self, channel: int) -> None:
        self._channel = channel
        self.pending: list[object] = []

    def flush(self, ending: bytes = RESULT_END) -> None:
        self._send(self.pending, ending)
        self.pending.clear()

    def _send(self, values: list[object], ending: bytes) -> None:
        data = _to_json(values)[1:-1].encode() + ending
        while data:
            data = data[os.write(self._channel, data) :]

    def ask(self, question: object) -> object:
        self._send([encode(question)], QUESTION_END)
        return _receive(self._channel)

    def stop(self, reason: str) -> NoReturn:
        self.pending.append({"stopped": reason})
        self.flush(REPORT_END)
        # Freeing a process takes longer than most jobs, and would delay the server's reading.
        os.read(self._channel, 1)
        os._exit(0)


class _PrintSink(io.TextIOBase):
    """Discards what is printed, and ends a job that floods."""

    def __init__(self, allowance: int, report: _Report) -> None:
        self._allowance = allowance
        self._report = report

    def write(self, text: str) -> int:
        self._allowance -= len(text)
        if self._allowance < 0:
            self._report.stop("printed too much")
        return len(text)


def _metered(function: Callable[..., object], steps: int, report: _Report) -> Callable[..., object]:
    """Count the lines of each call. Unlike a clock, the count is the same on every machine."""
    left = steps

    def count(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal left
        left -= 1
        if left < 0:
            report.stop(TOO_MANY_STEPS)
        return count

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        return count if frame.f_code.co_filename == "<code>" else None

    def call(*arguments: object) -> object:
        nonlocal left
        left = steps
        sys.settrace(trace)
        return function(*arguments)

    return call


def _run(job: dict[str, Any], report: _Report) -> NoReturn:
    module = sys.modules["submission"] = ModuleType("submission")
    if job["has_host"]:
        vars(module)["ask_server"] = report.ask
    try:
        # Hints are not evaluated, so one whose import is missing does no harm.
        if isinstance(code := job["code"], str):
            code = compile(code, "<code>", "exec", __future__.annotations.compiler_flag, True)
        exec(code, vars(module))
        function = vars(module)[job["entry_point"]]
    except BaseException as error:
        report.stop(f"{NOT_LOADED} ({type(error).__name__}: {error})")
    steps = job["steps"]
    if steps:
        function = _metered(function, steps, report)
    for arguments in job["inputs"]:
        try:
            report.pending.append(encode(function(*arguments)))
        except MemoryError:
            report.stop("ran out of memory")
        except BaseException as error:
            report.pending.append({"raised": type(error).__name__})
        if job["stream"]:
            report.flush()
    report.stop("")


def _rehearse(seccomp: SeccompFilter | None) -> None:
    """A child's first use of each page is a fault. Most can be taken before the job arrives."""
    deny_resources()
    if seccomp:
        seccomp.rehearse()
    names = vars(ModuleType("rehearsal"))
    exec(_REHEARSAL, names)
    random.seed(0)
    _to_json([encode(names["f"](row)) for row in marshal.loads(_REHEARSAL_INPUTS)[:2]])


def _read(channel: int, size: int) -> bytes:
    parts = []
    while size:
        parts.append(os.read(channel, size) or os._exit(1))
        size -= len(parts[-1])
    return b"".join(parts)


def _receive(channel: int) -> Any:
    return marshal.loads(_read(channel, NUMBER.unpack(_read(channel, NUMBER.size))[0]))


def serve_one_job(channel: int, seccomp: SeccompFilter | None) -> NoReturn:
    try:
        os.write(channel, NUMBER.pack(os.getpid()))
        report = _Report(channel)
        _rehearse(seccomp)
        job = _receive(channel)
        sys.stdout = sys.stderr = _PrintSink(job["output_bytes"], report)
        random.seed(job["seed"])
        apply_limits(job["cpu_seconds"], job["wall_seconds"], job["memory_bytes"])
        if seccomp is None or seccomp.install():
            _run(job, report)
    finally:
        os._exit(1)
