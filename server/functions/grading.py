"""Runs a submission on a function's hidden inputs, in a time that is scaled to the reference's."""

from weakref import WeakKeyDictionary

from sparring.server.functions.task import Case, Function
from sparring.server.sandbox import Limits, Run, Sandbox
from sparring.server.sandbox.runner import OUT_OF_TIME

# An endless loop costs all of its limit. At a whole second, one in a hundred would take most of
# the machine.
LEAST_CPU_SECONDS, MOST_CPU_SECONDS = 0.05, 1.0
TIMES_THE_REFERENCE = 100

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


def _measure(function: Function, cases: list[Case], sandbox: Sandbox) -> float:
    program = function.code + "\n" + _TIMED.format(entry_point=function.entry_point)
    run = sandbox.run(program, "_sparring_timed", [([case.arguments for case in cases],)])
    if run.failure or not isinstance(seconds := run.results[0], float):
        return MOST_CPU_SECONDS
    return min(max(TIMES_THE_REFERENCE * seconds, LEAST_CPU_SECONDS), MOST_CPU_SECONDS)


def run_submission(
    function: Function, cases: list[Case], code: str, entry_point: str, sandbox: Sandbox
) -> Run:
    """The reference is timed only once a submission has run out of the least time."""
    inputs, seconds = [case.arguments for case in cases], _allowed.get(function, LEAST_CPU_SECONDS)
    run = sandbox.run(code, entry_point, inputs, Limits(cpu_seconds=seconds))
    if run.failure == OUT_OF_TIME:
        # Another thread may have timed the reference while this submission ran.
        if function not in _allowed:
            _allowed[function] = _measure(function, cases, sandbox)
        if _allowed[function] > seconds:
            return run_submission(function, cases, code, entry_point, sandbox)
    return run
