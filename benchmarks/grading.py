"""How fast a submission is graded in the sandbox, against a fresh `python` process.

The ways take turns on the same distinct submissions, so that no cache answers and each meets
the same noise. Each defines the function, calls it on 100 inputs and compares the results.
"""

import json
import marshal
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from random import Random
from statistics import median
from typing import Any

from sparring.server.functions.compare import same
from sparring.server.sandbox import Sandbox

ROUNDS = 15
SUBMISSIONS_PER_ROUND = 20
TARGET = 7

SOLUTION = """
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
HARNESS = """
import sys, {0}
code, inputs = {0}.loads(sys.stdin.buffer.read())
exec(code)
print([longest_rise(*arguments) for arguments in inputs])
"""

Inputs = list[list[list[int]]]


def in_process(code: str, inputs: Inputs) -> Any:
    namespace: dict[str, Any] = {}
    exec(code, namespace)
    return [namespace["longest_rise"](*arguments) for arguments in inputs]


def in_fresh_python(code: str, inputs: Inputs) -> Any:
    """Without site-packages, so that what happens to be installed does not slow it."""
    return _in_child(
        ["-I", "-S", "-c", HARNESS.format("json")], json.dumps([code, inputs]).encode()
    )


def in_stripped_python(code: str, inputs: Inputs) -> Any:
    """The quickest that an interpreter can start: marshal is built in, and json is not."""
    return _in_child(["-I", "-S", "-c", HARNESS.format("marshal")], marshal.dumps([code, inputs]))


def _in_child(arguments: list[str], job: bytes) -> Any:
    command = [sys.executable, *arguments]
    return json.loads(subprocess.run(command, input=job, capture_output=True, check=True).stdout)


def in_sandbox(sandbox: Sandbox, code: str, inputs: Inputs) -> Any:
    return sandbox.run(code, "longest_rise", inputs).results


def measure(ways: dict[str, Callable[[str, Inputs], Any]]) -> dict[str, float]:
    """Median milliseconds. Submissions come back to back, so no child is forked in idle time."""
    rng = Random(0)
    inputs = [[[rng.randint(0, 99) for _ in range(10)]] for _ in range(100)]
    expected = in_process(SOLUTION.format(start=-1), inputs)
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        batch = [
            SOLUTION.format(start=-rng.randint(1, 10**9)) for _ in range(SUBMISSIONS_PER_ROUND)
        ]
        for name, way in ways.items():
            for code in batch:
                start = time.perf_counter()
                passed = same(expected, way(code, inputs))
                times[name].append(1000 * (time.perf_counter() - start))
                if not passed:
                    sys.exit(f"{name} graded a right answer as wrong")
    return {name: median(samples) for name, samples in times.items()}


def main() -> None:
    with Sandbox() as sandbox:
        if not sandbox.isolated:
            sys.exit("This system has no seccomp, and the figure is for isolation on.")
        confined = f"sandbox ({', '.join(sandbox.protections)})"
        medians = measure(
            {
                "fresh python": in_fresh_python,
                "fresh python that imports nothing": in_stripped_python,
                confined: partial(in_sandbox, sandbox),
                "exec in process (unsafe)": in_process,
            }
        )
    for name, milliseconds in medians.items():
        print(f"{name:40} {milliseconds:6.2f} ms {milliseconds / medians[confined]:6.1f}x")
    ratio = medians["fresh python"] / medians[confined]
    print(f"The sandbox is {ratio:.1f} times as fast as a fresh python. The target is {TARGET}.")
    sys.exit(ratio < TARGET)


if __name__ == "__main__":
    main()
