"""What makes a bug valid, and how one is planted."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from sparring.server.code.changes import InvalidBug, check_form
from sparring.server.code.mutations import edits_of
from sparring.server.code.submissions import Unparsable, fenced, submitted_program
from sparring.server.functions.calls import REFERENCE_STEPS, results_of, run_version
from sparring.server.functions.checks import wrong_cases
from sparring.server.functions.compare import literal
from sparring.server.functions.grading import allowed_bytes, allowed_seconds
from sparring.server.functions.task import Case, Function, Unusable
from sparring.server.sandbox import Limits, Raised, Sandbox, Stopped

MIN_EXPOSED_SHARE = 0.05
MAX_WRECKED_SHARE = 0.5
MAX_COMMONEST_SHARE = 0.9


@dataclass(frozen=True)
class Bug:
    """`results` has one entry for each hidden case. `exposing` lists those that are wrong.

    `as_submitted` is what a solver's copy of the code is read as, where that may differ from it.
    """

    code: str
    family: str
    results: list[object]
    exposing: list[int]
    as_submitted: str = ""


def _commonest_share(results: list[object]) -> float:
    return max(Counter(map(literal, results)).values(), default=0) / max(len(results), 1)


def _check_effect(cases: list[Case], results: list[object], exposing: list[int]) -> None:
    # Two at the least: one to show to the solver, and one to hold back.
    if len(exposing) < max(2, MIN_EXPOSED_SHARE * len(cases)):
        raise InvalidBug(
            f"it changes the result on {len(exposing)} of {len(cases)} inputs, which is too few"
        )
    wrecked = [at for at in exposing if results[at] is None or isinstance(results[at], Raised)]
    if len(wrecked) > MAX_WRECKED_SHARE * len(cases):
        raise InvalidBug("it raises an error or returns nothing on most inputs")
    values = [result for result in results if not isinstance(result, Raised)]
    reference_share = _commonest_share([case.expected for case in cases])
    if _commonest_share(values) > max(MAX_COMMONEST_SHARE, reference_share):
        raise InvalidBug("it makes the function all but constant")


def judge_bug(function: Function, cases: list[Case], code: str, sandbox: Sandbox) -> Bug:
    """A proposer's bug. Raises InvalidBug."""
    code, change = check_form(function.code, code)
    inputs = [case.arguments for case in cases]
    limits = Limits(steps=4 * REFERENCE_STEPS, result_bytes=allowed_bytes(function, cases))
    run = run_version(function, code, inputs, sandbox, limits)
    if run.failure:
        raise InvalidBug(f"it {run.failure}")
    exposing = wrong_cases(function, cases, run.results, sandbox)
    _check_effect(cases, run.results, exposing)
    again = run_version(function, code, inputs[::-1], sandbox, seed=1)
    if again.failure or not all(map(function.agrees, run.results, again.results[::-1])):
        raise InvalidBug("its results are not repeatable plain values")
    return Bug(code, change.family, run.results, exposing)


def _results_as_a_fix(
    function: Function, cases: list[Case], code: str, sandbox: Sandbox
) -> list[object]:
    """Counting steps says which inputs are slow. They are wrong only if no fix could be so slow."""
    inputs = [case.arguments for case in cases]
    results = results_of(function, code, inputs, sandbox)
    if not any(isinstance(result, Stopped) for result in results):
        return results
    for_a_fix = Limits(cpu_seconds=allowed_seconds(function, cases, sandbox))
    limits = Limits(cpu_seconds=1.5 * for_a_fix.cutoff_seconds)
    run = run_version(function, code, inputs, sandbox, limits)
    return results if run.failure else run.results


def given_bug(function: Function, cases: list[Case], code: str, sandbox: Sandbox) -> Bug:
    """A bug from a task or the `bug` option, which need only change behaviour.

    Raises InvalidBug.
    """
    try:
        results = _results_as_a_fix(function, cases, code, sandbox)
    except Unusable as error:
        raise InvalidBug(str(error)) from None
    exposing = wrong_cases(function, cases, results, sandbox)
    if not exposing:
        raise InvalidBug("it gives the right result on every hidden input")
    try:
        family: str = check_form(function.code, code)[1].family
    except InvalidBug:
        family = "other"
    copy = submitted_program(fenced(code), code, function.entry_point)
    return Bug(code, family, results, exposing, copy)


def plant_bug(
    function: Function, cases: list[Case], sandbox: Sandbox, rng: Random, family: str | None = None
) -> Bug | None:
    """A valid bug, if any single edit gives one."""
    for edit in edits_of(function.code, rng):
        if family in (None, edit.change.family):
            with suppress(InvalidBug, SyntaxError):
                bug = judge_bug(function, cases, edit.apply(), sandbox)
                if family in (None, bug.family):
                    return bug
    return None


def own_bug(function: Function, cases: list[Case], sandbox: Sandbox) -> Bug:
    """The bug that the task came with. Raises Unusable."""
    try:
        code = submitted_program(fenced(function.stated.bug), function.code, function.entry_point)
        return given_bug(function, cases, code, sandbox)
    except (Unparsable, InvalidBug) as problem:
        raise Unusable(f"its bug is no good: {problem}") from None


def require_a_bug(function: Function, cases: list[Case], sandbox: Sandbox) -> None:
    """The game's demand on the bank."""
    if function.stated.bug:
        own_bug(function, cases, sandbox)
    elif plant_bug(function, cases, sandbox, Random(0)) is None:
        raise Unusable("no small edit of it makes a valid bug")
