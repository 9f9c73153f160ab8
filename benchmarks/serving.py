"""What the speed and load benchmarks share: a ten-line task, and a server that has it."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

TASK = "longest_rise"
_SOLUTION = """
def longest_rise(numbers):
    best = run = 0
    previous = {start}
    for number in numbers:
        if number > previous:
            run += 1
        else:
            run = 1
        best, previous = max(best, run), number
    return best
"""
_rng = Random(0)
INPUTS = [[[_rng.randint(0, 99) for _ in range(10)]] for _ in range(100)]


def solution() -> str:
    """A right answer that no cache has seen."""
    return _SOLUTION.format(start=-_rng.randint(10**6, 10**12))


@contextmanager
def server(*flags: str, package_in: str | None = None) -> Iterator[tuple[str, int]]:
    """`sparring serve`, UI and all, in a process of its own. Gives its URL and its pid.

    `package_in` is a folder that holds another version of the package.
    """
    with TemporaryDirectory() as folder:
        tasks = Path(folder, "benchmark.jsonl")
        row = {"task_id": TASK, "entry_point": TASK, "code": solution(), "inputs": INPUTS}
        tasks.write_text(json.dumps(row), encoding="utf-8")
        command = [sys.executable, "-P", "-m", "sparring.cli", "serve", "--port=0"]
        with subprocess.Popen(
            [*command, f"--tasks={tasks}", *flags],
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | ({"PYTHONPATH": package_in} if package_in else {}),
        ) as child:
            assert child.stderr
            try:
                said = ""
                while "Sparring is at" not in (line := child.stderr.readline()):
                    if not line:
                        raise RuntimeError(f"the server did not start:\n{said}")
                    said += line
                url = line.split()[-1]
                threading.Thread(target=sys.stderr.writelines, args=(child.stderr,)).start()
                yield url, child.pid
            finally:
                child.terminate()
                child.wait()


def socket_url(url: str) -> str:
    return f"{url.replace('http', 'ws')}/debug/ws"


def reset_message(**options: object) -> str:
    return json.dumps({"type": "reset", "data": options})


def step_message(code: str) -> str:
    return json.dumps({"type": "step", "data": {"message": code}})
