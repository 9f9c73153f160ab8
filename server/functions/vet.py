"""Turns a draft into a playable function, or says why it cannot be one."""

import ast
from contextlib import suppress
from dataclasses import dataclass, field, replace

from sparring.server.code import syntax
from sparring.server.functions.behaviour import fingerprint
from sparring.server.functions.calls import returned, run_version
from sparring.server.functions.checks import is_plain, meeting_precondition, vet_checker
from sparring.server.functions.compare import literal
from sparring.server.functions.contracts.inference import with_contract
from sparring.server.functions.inputs.arguments import NoInputs
from sparring.server.functions.inputs.cases import Domain, draw_cases
from sparring.server.functions.task import (
    Arguments,
    Case,
    Contract,
    Difficulty,
    Dispute,
    Draft,
    Function,
    Unusable,
)
from sparring.server.sandbox import Limits, Raised, Sandbox

MAX_CODE_CHARS = 10_000
MAX_EXAMPLES = 100

_MIN_CASES = 4
# A domain that inference has narrowed to fewer inputs than this is too easy to learn by heart.
_MIN_NARROWED_CASES = 30
_EASY_NODES, _MEDIUM_NODES = 15, 30
# A quarter of the most CPU time that a submission gets, so that a right answer can be slower.
_CONTROL_LIMITS = Limits(cpu_seconds=Limits.cpu_seconds / 4)

# Runs beside the task's code. It evaluates one example call's arguments, or one of its checks.
_EXAMINER = """
def _sparring_examine(entry_point, text, is_check):
    if is_check:
        return exec(text, globals())
    import inspect
    def record(*args, **kwargs):
        bound = inspect.signature(globals()[entry_point]).bind(*args, **kwargs)
        bound.apply_defaults()
        return None if kwargs.keys() & bound.kwargs.keys() else bound.args
    return eval(text, {**globals(), "_sparring_record": record})
"""


@dataclass(frozen=True)
class Vetted:
    function: Function
    cases: list[Case]
    behaviour: str
    difficulty: Difficulty
    disputes: list[Dispute] = field(default_factory=list)


def _call_jobs(draft: Draft) -> list[tuple[str, str, bool]]:
    calls = [call.replace(draft.entry_point, "_sparring_record", 1) for call in draft.calls]
    return [(draft.entry_point, call, False) for call in calls[:MAX_EXAMPLES]]


def _why_no_example_serves(draft: Draft, code: str, sandbox: Sandbox) -> str | None:
    """None if it loads and simply has no examples, so that to add some would help."""
    program = "\n".join([code, draft.test_setup, _EXAMINER])
    run = sandbox.run(program, "_sparring_examine", _call_jobs(draft)[:1])
    if run.failure:
        return f"it {run.failure}"
    match run.results:
        case []:
            return "its doctests never call it directly by its name" if draft.has_doctests else None
        case [Raised(name="NameError")]:
            why = "use names that are set outside the call"
        case [Raised(name=error)]:
            why = f"have arguments that raise {error}"
        case [None]:
            why = "pass arguments that can only be given by keyword"
        case _:
            why = "pass functions, iterators or other objects that are not plain values"
    return f"no way to draw inputs: its examples {why}, as in {draft.calls[0]:.60}"


def _examples(draft: Draft, code: str, sandbox: Sandbox) -> tuple[Arguments, ...]:
    """Evaluate the example calls' arguments, which are task code too, and run the task's checks."""
    jobs = _call_jobs(draft)
    call_count = len(jobs)
    jobs += [(draft.entry_point, check, True) for check in draft.checks]
    if not jobs:
        return draft.inputs[:MAX_EXAMPLES]
    program = "\n".join([code, draft.test_setup, _EXAMINER])
    run = sandbox.run(program, "_sparring_examine", jobs, stream=True)
    if Raised("AssertionError") in run.results[call_count:]:
        raise Unusable("it fails its own tests")
    found = [result for result in run.results[:call_count] if isinstance(result, tuple)]
    return (*draft.inputs, *filter(is_plain, found))[:MAX_EXAMPLES]


def prepare(draft: Draft, sandbox: Sandbox) -> Function:
    """Put the code in standard form, and work out the examples."""
    try:
        module = syntax.parse(draft.code)
        if draft.entry_point not in syntax.functions(module.body):
            raise Unusable(f"its code defines no function named {draft.entry_point!r}")
        syntax.strip_docstrings(module)
        code = syntax.unparse(syntax.needed_by(module.body, draft.entry_point))
    except SyntaxError as error:
        raise Unusable(f"its code does not parse: {error}") from None
    if len(code) > MAX_CODE_CHARS:
        raise Unusable(f"its code is longer than {MAX_CODE_CHARS:,} characters")
    examples = _examples(draft, code, sandbox)
    return Function(
        draft.entry_point, code, draft.description, examples, draft.unordered, draft.stated
    )


def _check_repeatable(function: Function, cases: list[Case], sandbox: Sandbox) -> None:
    """Another seed and another order expose both randomness and state kept between calls."""
    backwards = cases[::-1]
    inputs = [case.arguments for case in backwards]
    run = run_version(function, function.code, inputs, sandbox, _CONTROL_LIMITS, seed=1)
    if run.failure:
        raise Unusable(f"slow: on its own inputs it {run.failure}")
    if not all(map(function.agrees, (case.expected for case in backwards), run.results)):
        raise Unusable("random: the same input gives different results")


def _difficulty(function: Function) -> Difficulty:
    bodies = [node.body for node in syntax.functions(syntax.parse(function.code).body).values()]
    nodes = [node for body in bodies for statement in body for node in ast.walk(statement)]
    size = sum(isinstance(node, ast.expr | ast.stmt) for node in nodes)
    return "easy" if size <= _EASY_NODES else "medium" if size <= _MEDIUM_NODES else "hard"


def _check_examples(function: Function, sandbox: Sandbox) -> None:
    if function.stated.only_inputs and not (function.examples or function.stated.inputs):
        raise Unusable("it asks for only its own inputs, and gives none")
    met = set(map(literal, meeting_precondition(function, function.examples, sandbox)))
    for arguments in function.examples:
        if literal(arguments) not in met:
            call = function.call_text(arguments)
            raise Unusable(f"its precondition refuses its own example {call:.60}")


def _behaviour(function: Function, cases: list[Case], sandbox: Sandbox) -> str:
    """By results alone where they vary, so that no rule of grading can move a task's split."""
    varies = len({literal(returned(case.expected)) for case in cases}) > 1
    return fingerprint(replace(function, contract=Contract()) if varies else function, sandbox)


def _vetted(draft: Draft, function: Function, sandbox: Sandbox) -> Vetted:
    domain = Domain(function, sandbox)
    cases = draw_cases(domain)
    _check_repeatable(function, cases, sandbox)
    if len(cases) < _MIN_CASES:
        raise Unusable(f"only {len(cases)} inputs were found on which it gives a result in time")
    if function.stated.checker:
        vet_checker(function, cases, sandbox)
    difficulty = draft.difficulty or _difficulty(function)
    behaviour = _behaviour(function, cases, sandbox)
    return Vetted(function, cases, behaviour, difficulty, domain.disputes)


def vet(draft: Draft, sandbox: Sandbox) -> Vetted:
    """Raises Unusable. Inference gives way where it would leave too little to grade."""
    function = prepare(draft, sandbox)
    _check_examples(function, sandbox)
    try:
        function = with_contract(draft, function, sandbox)
    except NoInputs as error:
        cause = None if function.examples else _why_no_example_serves(draft, function.code, sandbox)
        raise Unusable(cause or str(error)) from None
    if not function.contract.narrows:
        return _vetted(draft, function, sandbox)
    is_described = any(relation.is_described for relation in function.contract.relations)
    with suppress(Unusable):
        vetted = _vetted(draft, function, sandbox)
        if is_described or len(vetted.cases) >= _MIN_NARROWED_CASES:
            return vetted
    return vet(replace(draft, infer=False), sandbox)
