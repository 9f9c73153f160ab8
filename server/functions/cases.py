"""A function's hidden inputs: drawn, run through the reference, and stratified by result."""

import ast
from collections.abc import Sequence
from random import Random

from more_itertools import interleave_longest

from sparring.server.functions import syntax
from sparring.server.functions.compare import literal
from sparring.server.functions.inputs import InputGenerator
from sparring.server.functions.task import Arguments, Case, Function, Unusable
from sparring.server.sandbox import Limits, Opaque, Raised, Sandbox, Stopped
from sparring.server.sandbox.wire import NOT_LOADED, TOO_MANY_STEPS

HIDDEN_INPUTS = 100
REFERENCE_STEPS = 5_000

_DRAWS = 200
_MAX_ROUNDS = 4
_MAX_RESULT_CHARS = 2_000
_MAX_CUT_OFF = 60
_MAX_SLOW_RUNS = 2
_SURVEY_LIMITS = Limits(steps=REFERENCE_STEPS)
_IO_ERRORS = ("PermissionError", "OSError", "FileNotFoundError", "EOFError")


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


def survey(function: Function, inputs: Sequence[Arguments], sandbox: Sandbox) -> list[Case]:
    """Run the reference, and leave out each input on which it runs too long or returns too much."""
    results = run_each(function.code, function.entry_point, inputs, sandbox)
    return [case for case in map(Case, inputs, results) if not isinstance(case.expected, Stopped)]


def _holds_object(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_object, value.items()))
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_holds_object, value))
    return isinstance(value, Opaque)


def _raised_on_purpose(function: Function) -> set[str]:
    return {
        name.id
        for node in ast.walk(syntax.parse(function.code))
        if isinstance(node, ast.Raise) and node.exc
        for name in ast.walk(node.exc)
        if isinstance(name, ast.Name)
    }


def _why_no_results(cases: list[Case]) -> str:
    if not cases:
        return "slow: it runs too long, or crashes, on every input"
    result = cases[0].expected
    if not isinstance(result, Raised):
        return "its results are too large to show"
    if result.name in _IO_ERRORS:
        return f"needs I/O: it raises {result.name} with no files, network or terminal"
    return f"it raises {result.name} on every input"


def hidden_cases(function: Function, sandbox: Sandbox) -> list[Case]:
    """The inputs that grade a task: its examples, then each distinct result in turn.

    An input on which the reference fails by accident is outside the function's domain.
    """
    generator = InputGenerator(function)
    rng = Random(function.hash)
    intended = _raised_on_purpose(function)
    given = {literal(arguments) for arguments in function.examples}
    tried: set[str] = set()
    surveyed: list[Case] = []
    examples: list[Case] = []
    by_result: dict[str, list[Case]] = {}
    for _ in range(_MAX_ROUNDS):
        drawn = {
            literal(arguments): arguments for arguments in generator.draw_distinct(rng, _DRAWS)
        }
        fresh = [arguments for text, arguments in drawn.items() if text not in tried]
        tried.update(drawn)
        cases = survey(function, fresh, sandbox)
        surveyed += cases
        for case in cases:
            if _holds_object(case.expected):
                raise Unusable(f"it returns {literal(case.expected):.60}, which is no plain value")
            accident = isinstance(case.expected, Raised) and case.expected.name not in intended
            result = literal(case.expected, canonical=True)
            if not accident and len(result) <= _MAX_RESULT_CHARS:
                by_result.setdefault(result, []).append(case)
                examples += [case] * (literal(case.arguments) in given)
        sizes = sorted(map(len, by_result.values()))
        varied = sum(sizes) >= HIDDEN_INPUTS and sum(sizes[:-1]) >= HIDDEN_INPUTS // 4
        if varied or len(cases) < len(fresh) / 2:
            break
    if not by_result:
        raise Unusable(_why_no_results(surveyed))
    if len(by_result) == 1:
        raise Unusable(f"constant: every input gives {next(iter(by_result)):.60}")

    examples = examples[:HIDDEN_INPUTS]
    taken = set(map(id, examples))
    others = [case for case in interleave_longest(*by_result.values()) if id(case) not in taken]
    return examples + others[: max(HIDDEN_INPUTS - len(examples), HIDDEN_INPUTS // 2)]
