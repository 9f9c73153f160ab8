"""Calls a function, or a version of it, in the sandbox, and sees what it does to its arguments."""

from collections.abc import Sequence

from sparring.server.functions.compare import Changed
from sparring.server.functions.task import Arguments, Function, Unusable
from sparring.server.sandbox import Limits, Run, Sandbox, Stopped
from sparring.server.sandbox.wire import NOT_LOADED, TOO_MANY_STEPS

REFERENCE_STEPS = 5_000

_MAX_CUT_OFF = 60
_MAX_SLOW_RUNS = 2
_DEFAULT_LIMITS = Limits()
_SURVEY_LIMITS = Limits(steps=REFERENCE_STEPS)
_WATCHER = """
def _sparring_watched(*arguments):
    return {entry_point}(*arguments), tuple([arguments[at] for at in {positions}])
"""


def _watched(function: Function, code: str, entry_point: str) -> tuple[str, str]:
    """The program to run, and the name to call in it."""
    if not (positions := function.contract.changed_arguments):
        return code, entry_point
    return code + _WATCHER.format(entry_point=entry_point, positions=positions), "_sparring_watched"


def _as_changed(result: object) -> object:
    match result:
        case tuple((value, tuple(arguments))):
            return Changed(value, arguments)
    return result


def _results(function: Function, raw: list[object]) -> list[object]:
    return list(map(_as_changed, raw)) if function.contract.changed_arguments else raw


def run_version(
    function: Function,
    code: str,
    inputs: Sequence[Arguments],
    sandbox: Sandbox,
    limits: Limits = _DEFAULT_LIMITS,
    *,
    entry_point: str | None = None,
    seed: int = 0,
    stream: bool = False,
) -> Run:
    """One job, whose results are in the form that `function` is graded in."""
    program, name = _watched(function, code, entry_point or function.entry_point)
    run = sandbox.run(program, name, inputs, limits, seed=seed, stream=stream)
    return Run(_results(function, run.results), run.failure)


def run_each(
    code: str, entry_point: str, inputs: Sequence[Arguments], sandbox: Sandbox
) -> list[object]:
    """A result for every input. One that runs too long gives Stopped, and the others still run."""
    results: list[object] = []
    slow_runs = 0
    for _ in range(_MAX_CUT_OFF):
        run = sandbox.run(code, entry_point, inputs[len(results) :], _SURVEY_LIMITS, stream=True)
        if run.failure and run.failure.startswith(NOT_LOADED):
            raise Unusable(f"it {run.failure}")
        results += [*run.results, Stopped(run.failure or "")]
        slow_runs += run.failure != TOO_MANY_STEPS
        if len(results) >= len(inputs) or slow_runs > _MAX_SLOW_RUNS:
            break
    return (results + results[-1:] * len(inputs))[: len(inputs)]


def results_of(
    function: Function,
    code: str,
    inputs: Sequence[Arguments],
    sandbox: Sandbox,
    entry_point: str | None = None,
) -> list[object]:
    """`run_each`, in the form that `function` is graded in."""
    program, name = _watched(function, code, entry_point or function.entry_point)
    return _results(function, run_each(program, name, inputs, sandbox))


def returned(result: object) -> object:
    """A result, less the arguments that came with it."""
    return result.result if isinstance(result, Changed) else result
