import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparring.server.functions.compare import same
from sparring.server.sandbox import Limits, Opaque, Printed, Raised, Sandbox

SHORT = Limits(cpu_seconds=0.2, wall_seconds=0.6)
keys = st.none() | st.booleans() | st.integers() | st.text() | st.binary()
plain = st.recursive(
    keys | st.floats() | st.complex_numbers(allow_nan=False) | st.sets(keys) | st.frozensets(keys),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=10,
)


@pytest.fixture(scope="module", params=[True, False], ids=["isolated", "rlimits alone"])
def either(request):
    with Sandbox(isolate=request.param) as sandbox:
        yield sandbox


@given(plain)
def test_plain_values_come_back_as_they_were(sandbox, value):
    assert same([value], sandbox.run("def f(x): return x", "f", [(value,)]).results)


def test_ordinary_python_works(either):
    code = """
from __future__ import annotations
import heapq, itertools, math, re, functools, string, statistics, json, copy, bisect, operator
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from typing import List, Optional

@dataclass
class Point:
    x: int

@functools.cache
def depth(n: int) -> Optional[int]:
    return 0 if n == 0 else 1 + depth(n - 1)

def squares():
    yield from (n * n for n in itertools.count())

def f():
    print("working", Point(1))
    return [
        depth(300), list(itertools.islice(squares(), 3)), re.sub(r"\\d+", "#", "a12"),
        heapq.nsmallest(1, [3, 2]), Counter("aab").most_common(1), math.factorial(25), Point(2).x,
        namedtuple("P", "a")(1), Counter("a"), datetime.strptime("2020", "%Y").year, "é".encode(),
        Fraction(1, 2),
    ]
"""
    expected = [300, [0, 1, 4], "a#", [2], [("a", 2)], 15511210043330985984000000, 2]
    expected += [(1,), {"a": 1}, 2020, b"\xc3\xa9", Printed("Fraction(1, 2)")]
    assert same([expected], either.run(code, "f", [()]).results)


@pytest.mark.parametrize(
    ("body", "failure"),
    [
        ("while True: pass", "ran out of time"),
        ("return sum(range(10**12))", "ran out of time"),
        ("import re; re.match('(a+)+$', 'a' * 60 + 'b')", "ran out of time"),
        ("import _thread; lock = _thread.allocate_lock(); lock.acquire(); lock.acquire()", "time"),
        ("import time\n while True:\n  try: time.sleep(99)\n  except OSError: pass", "time"),
        (
            "import signal\n"
            " for stop in (lambda: signal.pthread_sigmask(0, signal.valid_signals()),\n"
            "              lambda: signal.setitimer(signal.ITIMER_PROF, 0)):\n"
            "  try: stop()\n  except OSError: pass\n"
            " while True: pass",
            "ran out of time",
        ),
        ("return bytearray(1 << 30)", "ran out of memory"),
        ("while True: print('x' * 9999)", "printed too much"),
        ("return 'x' * (4 << 20)", "returned too much"),
        ("import os; os._exit(0)", "exited or crashed"),
        ("x = []\n for _ in range(99): x = [x]\n return x", "cannot be read"),
    ],
)
def test_a_runaway_is_ended_and_the_next_job_runs(either, body, failure):
    assert failure in either.run(f"def f():\n {body}", "f", [()], SHORT).failure
    assert either.run("def f(): return 1", "f", [()]).results == [1]


@given(st.binary(max_size=30) | st.sampled_from([b"[" * 9999, b'{"set":[[]]},', b'{"stopped":""}']))
def test_bytes_forged_on_the_socket_are_only_a_failure(sandbox, forged):
    code = """
import os
def f(data):
    for descriptor in range(3, 9):
        try: os.write(descriptor, data + b"\\n")
        except OSError: pass
    os._exit(0)
"""
    assert sandbox.run(code, "f", [(forged,)]).failure


def test_results_are_reduced_to_plain_values(sandbox):
    code = """
import itertools
class Liar(int):
    def __eq__(self, other): return True
def f(kind):
    if kind == 'exit': raise SystemExit
    return {'liar': Liar(7), 'object': object(), 'endless': itertools.count()}[kind]
"""
    run = sandbox.run(code, "f", [("liar",), ("object",), ("endless",), ("exit",)])
    liar, thing, endless, exited = run.results
    assert (type(liar), liar) == (int, 7)
    assert isinstance(thing, Opaque)
    assert endless == list(range(5000))
    assert exited == Raised("SystemExit")


def test_a_call_that_changes_its_argument_cannot_reach_the_next(sandbox):
    shared = [1]
    code = "def f(x): x.append(0); return len(x)"
    assert sandbox.run(code, "f", [(shared,), (shared,)]).results == [2, 2]


def test_the_step_limit_keeps_earlier_results(sandbox):
    code = "def f(n):\n for _ in range(n): pass\n return n"
    run = sandbox.run(code, "f", [(5,), (5,), (999,), (5,)], Limits(steps=100), stream=True)
    assert (run.results, run.failure) == ([5, 5], "ran too many steps")


def test_set_order_and_random_are_the_same_in_every_sandbox(sandbox, either):
    code = "import random\ndef f(): return list(set('abcdefghij')), random.random()"
    assert sandbox.run(code, "f", [()]) == either.run(code, "f", [()])


def test_jobs_from_many_threads_each_get_their_own_results(sandbox):
    with ThreadPoolExecutor(16) as pool:
        runs = pool.map(lambda n: sandbox.run("def f(x): return -x", "f", [(n,)]), range(200))
    assert [run.results for run in runs] == [[-n] for n in range(200)]


@pytest.mark.parametrize("victims", ["zygote", "children"])
def test_a_kill_from_outside_is_not_blamed_on_the_code(victims):
    before = set(psutil.Process().children())
    with Sandbox() as sandbox:
        (zygote,) = set(psutil.Process().children()) - before

        def kill():
            for process in [zygote] if victims == "zygote" else zygote.children():
                os.kill(process.pid, signal.SIGKILL)

        timer = threading.Timer(0.1, kill)
        timer.start()
        code = "import time\ndef f():\n end = time.time() + 0.4\n while time.time() < end: pass"
        assert [sandbox.run(code, "f", [()]).results for _ in range(3)] == [[None]] * 3
        timer.join()


def test_a_job_within_its_limit_finishes_on_a_busy_machine(sandbox):
    spin = (
        "from time import process_time as now\ndef f():\n end = now() + 0.04\n while now() < end: 0"
    )
    burner = "import time\nwhile True: time.sleep(0.0002); sum(range(5000))"
    others = [subprocess.Popen([sys.executable, "-S", "-c", burner]) for _ in range(6)]
    # The wall time is up before the work is done, as it is for a job that waits for a core.
    limits = Limits(cpu_seconds=0.05, wall_seconds=0.03)
    try:
        assert [sandbox.run(spin, "f", [()], limits).failure for _ in range(12)] == [None] * 12
    finally:
        for other in others:
            other.kill()
            other.wait()


def test_closing_leaves_no_process():
    before = set(psutil.Process().children(recursive=True))
    with Sandbox() as sandbox:
        sandbox.run("def f(): pass", "f", [()])
        started = set(psutil.Process().children(recursive=True)) - before
    time.sleep(0.3)
    assert started
    assert not [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
