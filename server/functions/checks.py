"""Runs a task's own precondition and checker. Neither ever shares a process with a submission."""

import ast
import marshal
import textwrap
from collections.abc import Sequence

from sparring.server.code import syntax
from sparring.server.functions.calls import returned, run_each
from sparring.server.functions.compare import Changed, same
from sparring.server.functions.task import Arguments, Case, Function, Unusable
from sparring.server.sandbox import Limits, Raised, Sandbox

_CHECKER_LIMITS = Limits(cpu_seconds=0.5)
# A check that raises one of these is itself broken, where any other error is a refusal.
_MISTAKES = (Raised("NameError"), Raised("ModuleNotFoundError"))


def is_plain(value: object) -> bool:
    if isinstance(value, list | tuple | set | frozenset | dict):
        return all(map(is_plain, value.items() if isinstance(value, dict) else value))
    return value is None or isinstance(value, int | float | complex | str | bytes)


def _program(function: Function, body: str) -> str:
    """`body` sees the function's parameters by name, and `result` and `expected`."""
    definition = syntax.functions(syntax.parse(function.code).body)[function.entry_point]
    lines = [
        function.code,
        function.stated.helpers,
        "def _sparring_check(arguments, result=None, expected=None):",
        f"    def check({ast.unparse(definition.args)}):",
        textwrap.indent(body, " " * 8),
        "    return check(*arguments)",
    ]
    return "\n".join(lines)


def meeting_precondition(
    function: Function, inputs: Sequence[Arguments], sandbox: Sandbox
) -> list[Arguments]:
    """Raises Unusable if the precondition is broken."""
    if not function.stated.precondition:
        return list(inputs)
    program = _program(function, function.stated.precondition)
    results = run_each(program, "_sparring_check", [(arguments,) for arguments in inputs], sandbox)
    for mistake in _MISTAKES:
        if mistake in results:
            raise Unusable(f"its precondition raises {mistake.name}")
    # A contract may end early with a `return` of any value.
    pairs = zip(inputs, results, strict=True)
    return [arguments for arguments, result in pairs if is_plain(result)]


def _may_be_checked(expected: object, actual: object) -> bool:
    if isinstance(expected, Changed) and not (
        isinstance(actual, Changed) and same(expected.arguments, actual.arguments)
    ):
        return False
    return is_plain(returned(expected)) and is_plain(returned(actual))


def _verdicts(
    function: Function, answers: Sequence[tuple[Case, object]], sandbox: Sandbox
) -> list[object]:
    program = _program(function, f"return bool({function.stated.checker})")
    inputs = [(case.arguments, returned(got), returned(case.expected)) for case, got in answers]
    run = sandbox.run(program, "_sparring_check", inputs, _CHECKER_LIMITS, stream=True)
    return run.results + [False] * (len(inputs) - len(run.results))


def _are_identical(expected: list[object], results: list[object]) -> bool:
    """A quick test that most right answers pass. Unlike `==`, marshal tells True from 1."""
    try:
        return marshal.dumps(expected, 2) == marshal.dumps(results, 2)
    except ValueError:  # An exception, or another result that is no plain value.
        return False


def wrong_cases(
    function: Function, cases: list[Case], results: list[object], sandbox: Sandbox | None = None
) -> list[int]:
    """The positions of the wrong results. With a sandbox, the task's checker may accept others."""
    pairs = enumerate(zip(cases, results, strict=True))
    if _are_identical([case.expected for case in cases], results):
        return []
    differing = [at for at, (case, result) in pairs if not function.agrees(case.expected, result)]
    if not (function.stated.checker and sandbox and differing):
        return differing
    asked = [at for at in differing if _may_be_checked(cases[at].expected, results[at])]
    verdicts = _verdicts(function, [(cases[at], results[at]) for at in asked], sandbox)
    accepted = {at for at, verdict in zip(asked, verdicts, strict=True) if verdict is True}
    return [at for at in differing if at not in accepted]


def vet_checker(function: Function, cases: list[Case], sandbox: Sandbox) -> None:
    """Raises Unusable unless the checker accepts the reference."""
    answers = [(case, case.expected) for case in cases if is_plain(returned(case.expected))]
    for (case, _), verdict in zip(answers, _verdicts(function, answers, sandbox), strict=True):
        if verdict is not True:
            fault = f"raises {verdict.name} on" if isinstance(verdict, Raised) else "refuses"
            call = function.call_text(case.arguments)
            raise Unusable(f"its checker {fault} its own result for {call:.60}")
