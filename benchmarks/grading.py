"""How fast a submission is graded: in the sandbox, over the websocket, and by the peers.

The ways take turns on the same distinct submissions, so that no cache answers and each meets the
same noise. Each defines the function, calls it on its inputs and compares the results. The peers
fork this process, so it imports nothing large. Give it MBPP's file to grade those functions too.
"""

import copy
import json
import marshal
import multiprocessing
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, cycle, islice
from statistics import median
from typing import Any

import serving
from evalplus.eval import untrusted_check
from human_eval.execution import check_correctness
from websockets.sync.client import ClientConnection, connect

from sparring.server.functions.compare import same
from sparring.server.sandbox import Sandbox

ROUNDS, PER_ROUND = 15, 20
SANDBOX, STEP, FRESH = "sandbox", "whole step over the websocket", "fresh python"
TARGETS = [(FRESH, SANDBOX, 10), ("evalplus", SANDBOX, 6), ("human-eval", SANDBOX, 15)]
TARGETS.append((FRESH, STEP, 4))

_HARNESS = """
import sys, {0}
code, name, inputs = {0}.loads(sys.stdin.buffer.read())
exec(code)
sys.stdout.buffer.write({0}.dumps([eval(name)(*arguments) for arguments in inputs]))
"""


@dataclass(frozen=True)
class Job:
    task_id: str
    code: str
    entry_point: str
    inputs: list[Any]
    expected: list[Any]


def _results(job: Job) -> list[Any]:
    namespace: dict[str, Any] = {}
    exec(job.code, namespace)
    return [namespace[job.entry_point](*arguments) for arguments in job.inputs]


def in_fresh_python(form: Any, job: Job) -> bool:
    """Without site-packages, so that what happens to be installed does not slow it."""
    command = [sys.executable, "-I", "-S", "-c", _HARNESS.format(form.__name__)]
    given = form.dumps([job.code, job.entry_point, job.inputs])
    child = subprocess.run(command, input=given, capture_output=True, check=True)
    return same(job.expected, form.loads(child.stdout))


def by_evalplus(job: Job) -> bool:
    times = [0.01] * len(job.inputs)
    verdict = untrusted_check("", job.code, job.inputs, job.entry_point, job.expected, 0, times)
    return bool(verdict[0] == "pass")


def by_human_eval(job: Job) -> bool:
    test = f"def check(f):\n    assert [f(*a) for a in {job.inputs!r}] == {job.expected!r}"
    problem = {"task_id": job.task_id, "prompt": "", "test": test, "entry_point": job.entry_point}
    return bool(check_correctness(problem, job.code, 3.0)["passed"])


def over_websocket(socket: ClientConnection, job: Job) -> bool:
    socket.send(serving.step_message(job.code))
    return bool(json.loads(socket.recv())["data"]["observation"]["outcome"] == "fixed")


def measure(jobs: Iterator[Job], sandbox: Sandbox, socket: ClientConnection) -> dict[str, float]:
    """Median milliseconds. Submissions come back to back, so no child is forked in idle time."""
    ways: dict[str, Callable[[Job], bool]] = {
        FRESH: partial(in_fresh_python, pickle),
        "fresh python that imports nothing": partial(in_fresh_python, marshal),
        "evalplus": by_evalplus,
        "human-eval": by_human_eval,
        STEP: partial(over_websocket, socket),
        SANDBOX: lambda j: same(j.expected, sandbox.run(j.code, j.entry_point, j.inputs).results),
        "exec in process (unsafe)": lambda job: same(job.expected, _results(job)),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        batch = list(islice(jobs, PER_ROUND))
        for name, way in ways.items():
            for job in copy.deepcopy(batch):
                if name == STEP:
                    socket.send(serving.reset_message(task_id=job.task_id))
                    socket.recv()
                start = time.perf_counter()
                passed = way(job)
                times[name].append(1000 * (time.perf_counter() - start))
                if not passed:
                    sys.exit(f"{name} graded a right answer to {job.task_id} as wrong")
    return {name: median(samples) for name, samples in times.items()}


def _ten_lines() -> Iterator[Job]:
    job = Job(serving.TASK, serving.solution(), serving.TASK, serving.INPUTS, [])
    job = replace(job, expected=_results(job))
    while True:
        yield replace(job, code=serving.solution())


def _bank_jobs(source: str) -> list[Job]:
    """The functions that every way can grade: each result is a plain value, and none raises."""
    from sparring.server.games.registry import load_bank

    with Sandbox() as sandbox:
        bank = load_bank([source], sandbox)
    jobs = []
    for task_id in bank.listings:
        function, cases = bank.get(task_id)
        inputs, expected = [c.arguments for c in cases], [c.expected for c in cases]
        job = Job(task_id, function.code, function.entry_point, inputs, expected)
        try:
            is_plain = all(in_fresh_python(marshal, job) for _ in range(3))
        except subprocess.CalledProcessError:
            continue
        jobs += [job] * (is_plain and by_human_eval(job))
    return jobs


def report(title: str, medians: dict[str, float]) -> bool:
    print(title)
    for name, milliseconds in medians.items():
        print(f"  {name:36} {milliseconds:6.2f} ms {milliseconds / medians[SANDBOX]:6.2f}x")
    ratios = [(slow, fast, medians[slow] / medians[fast], aim) for slow, fast, aim in TARGETS]
    for slow, fast, ratio, aim in ratios:
        print(f"  {fast} against {slow}: {ratio:.1f} times. The target is {aim}.")
    return all(ratio >= aim for *_, ratio, aim in ratios)


def main(sources: list[str]) -> None:
    loads = {"Ten lines, on 100 inputs": _ten_lines()}
    for source in sources:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            jobs = pool.submit(_bank_jobs, source).result()
        loads[f"{len(jobs)} functions from a file"] = (
            replace(job, code=f"{job.code}\n# {number}")
            for number, job in zip(count(), cycle(jobs))
        )
    with (
        Sandbox() as sandbox,
        serving.server(*(f"--tasks={source}" for source in sources)) as (url, _),
        connect(serving.socket_url(url), proxy=None, ping_interval=None) as socket,
    ):
        if not sandbox.isolated:
            sys.exit("This system has no seccomp, and the figures are for isolation on.")
        met = [report(title, measure(jobs, sandbox, socket)) for title, jobs in loads.items()]
    sys.exit(not all(met))


if __name__ == "__main__":
    main(sys.argv[1:])
