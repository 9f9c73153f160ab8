"""Runs a submission on a function's hidden inputs, in a time that is scaled to the reference's."""

from dataclasses import dataclass
from functools import lru_cache
from random import Random
from threading import Lock
from weakref import WeakKeyDictionary

from more_itertools import chunked

from sparring.server.functions.calls import run_version
from sparring.server.functions.checks import wrong_cases
from sparring.server.functions.compare import show
from sparring.server.functions.inputs.arguments import InputGenerator
from sparring.server.functions.inputs.cases import HIDDEN_INPUTS, Domain
from sparring.server.functions.inputs.edge_cases import find_edge_cases
from sparring.server.functions.task import Case, Function
from sparring.server.sandbox import Limits, Run, Sandbox
from sparring.server.sandbox.runner import OUT_OF_TIME

# An endless loop costs all of its limit. At a whole second, one in a hundred would take most of
# the machine.
LEAST_CPU_SECONDS, MOST_CPU_SECONDS = 0.05, 1.0
TIMES_THE_REFERENCE = 100
RECHECK_TIMES = 100
LEAST_RESULT_BYTES = 48 << 10

_TIMES_THE_RESULTS, _MOST_RESULT_BYTES = 8, 1 << 20
_RECHECK_BATCH = 400
_TIMED = """
def _sparring_timed(inputs):
    from time import process_time
    start = process_time()
    for arguments in inputs:
        try:
            list(result) if hasattr(result := {entry_point}(*arguments), "__next__") else None
        except Exception:
            pass
    return process_time() - start
"""
_allowed: WeakKeyDictionary[Function, float] = WeakKeyDictionary()
_sizes: WeakKeyDictionary[Function, int] = WeakKeyDictionary()
_edge_cases: WeakKeyDictionary[Function, list[Case]] = WeakKeyDictionary()
_finding: "WeakKeyDictionary[Function, Lock]" = WeakKeyDictionary()


def _measure(function: Function, cases: list[Case], sandbox: Sandbox) -> float:
    program = function.code + "\n" + _TIMED.format(entry_point=function.entry_point)
    run = sandbox.run(program, "_sparring_timed", [([case.arguments for case in cases],)])
    if run.failure or not isinstance(seconds := run.results[0], float):
        return MOST_CPU_SECONDS
    return min(max(TIMES_THE_REFERENCE * seconds, LEAST_CPU_SECONDS), MOST_CPU_SECONDS)


def allowed_seconds(function: Function, cases: list[Case], sandbox: Sandbox) -> float:
    """The CPU time that a submission gets."""
    if function not in _allowed:
        _allowed[function] = _measure(function, cases, sandbox)
    return _allowed[function]


def allowed_bytes(function: Function, cases: list[Case]) -> int:
    """The size that a version's results may have. The server spends time on every byte."""
    if function not in _sizes:
        size = len(ascii([case.expected for case in cases[:HIDDEN_INPUTS]]))
        _sizes[function] = min(LEAST_RESULT_BYTES + _TIMES_THE_RESULTS * size, _MOST_RESULT_BYTES)
    return _sizes[function]


def run_submission(
    function: Function, cases: list[Case], code: str, entry_point: str, sandbox: Sandbox
) -> Run:
    """The reference is timed only once a submission has run out of the least time."""
    inputs, seconds = [case.arguments for case in cases], _allowed.get(function, LEAST_CPU_SECONDS)
    limits = Limits(cpu_seconds=seconds, result_bytes=allowed_bytes(function, cases))
    run = run_version(function, code, inputs, sandbox, limits, entry_point=entry_point)
    if run.failure == OUT_OF_TIME and allowed_seconds(function, cases, sandbox) > seconds:
        return run_submission(function, cases, code, entry_point, sandbox)
    return run


@dataclass(frozen=True)
class Grade:
    """`wrong` are positions among the hidden cases. A program may fail on edge cases alone."""

    run: Run
    wrong: list[int]
    passed: bool


def grade(
    function: Function, cases: list[Case], code: str, entry_point: str, sandbox: Sandbox
) -> Grade:
    """The edge cases are looked for only once a program other than the reference needs them."""
    edges = _edge_cases.get(function)
    graded = cases + (edges or [])
    run = run_submission(function, graded, code, entry_point, sandbox)
    if run.failure and edges:  # As if they had not been found yet, so that a replay says the same.
        run = run_submission(function, cases, code, entry_point, sandbox)
        wrong = [] if run.failure else wrong_cases(function, cases, run.results, sandbox)
        return Grade(run, wrong, passed=False)
    if run.failure:
        return Grade(run, [], passed=False)
    wrong = wrong_cases(function, graded, run.results, sandbox)
    if not wrong and edges is None and code != function.code:
        with _finding.setdefault(function, Lock()):  # A group's replies arrive all at once.
            if function not in _edge_cases:
                _edge_cases[function] = find_edge_cases(function, cases, sandbox)
        if _edge_cases[function]:
            return grade(function, cases, code, entry_point, sandbox)
    hidden = [at for at in wrong if at < len(cases)]
    return Grade(Run(run.results[: len(cases)]), hidden, passed=not wrong)


def passes_control(function: Function, cases: list[Case], sandbox: Sandbox) -> bool:
    """Before a submission is blamed for failing, this makes sure that the reference still runs."""
    run = run_version(function, function.code, [case.arguments for case in cases], sandbox)
    return not (run.failure or wrong_cases(function, cases, run.results))


@lru_cache(maxsize=8)
def _many_cases(function: Function, sandbox: Sandbox) -> list[list[Case]]:
    """Batches of inputs that grading never drew."""
    drawn = InputGenerator(function).draw_distinct(Random("recheck"), RECHECK_TIMES * HIDDEN_INPUTS)
    domain = Domain(function, sandbox)
    return [domain.cases_for(batch) for batch in chunked(drawn, _RECHECK_BATCH)]


def counterexample(function: Function, code: str, entry_point: str, sandbox: Sandbox) -> str | None:
    """A call that the code gets wrong, from 100 times the inputs that grade it."""
    for cases in _many_cases(function, sandbox):
        inputs = [case.arguments for case in cases]
        run = run_version(function, code, inputs, sandbox, entry_point=entry_point, stream=True)
        finished = cases[: len(run.results)]
        for at in wrong_cases(function, finished, run.results, sandbox):
            call, right = function.call_text(inputs[at]), show(cases[at].expected)
            return f"{call} gives {show(run.results[at])}, expected {right}"
        if run.failure and len(finished) < len(cases):
            return f"{function.call_text(inputs[len(finished)])} {run.failure}"
    return None
