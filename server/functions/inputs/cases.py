"""A function's hidden inputs: drawn, run through the reference, and stratified by result."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

from more_itertools import interleave_longest

from sparring.server.code import syntax
from sparring.server.functions.calls import results_of, returned
from sparring.server.functions.checks import meeting_precondition, wrong_cases
from sparring.server.functions.compare import Changed, literal, show
from sparring.server.functions.inputs.arguments import InputGenerator
from sparring.server.functions.task import Arguments, Case, Dispute, Function, Unusable
from sparring.server.sandbox import Opaque, Raised, Sandbox, Stopped

HIDDEN_INPUTS = 100

_DRAWS = 200
_MAX_ROUNDS = 4
# Draws for each one that is kept, where a precondition may refuse most of them.
_DRAWS_FOR_A_PRECONDITION = 5
_MAX_RESULT_CHARS = 2_000
_MAX_STATED_RESULT_CHARS = 200_000
_IO_ERRORS = ("PermissionError", "OSError", "FileNotFoundError", "EOFError")


def survey(function: Function, inputs: Sequence[Arguments], sandbox: Sandbox) -> list[Case]:
    """Run the reference, and leave out each input on which it runs too long or returns too much."""
    results = results_of(function, function.code, inputs, sandbox)
    return [case for case in map(Case, inputs, results) if not isinstance(case.expected, Stopped)]


def _holds_object(value: object) -> bool:
    if isinstance(value, Changed):
        return _holds_object((value.result, value.arguments))
    if isinstance(value, dict):
        return any(map(_holds_object, value.items()))
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_holds_object, value))
    return isinstance(value, Opaque)


def raised_on_purpose(function: Function) -> set[str]:
    return {
        name.id
        for node in ast.walk(syntax.parse(function.code))
        if isinstance(node, ast.Raise) and node.exc
        for name in ast.walk(node.exc)
        if isinstance(name, ast.Name)
    }


@dataclass
class Domain:
    """Sorts inputs into those that may be graded and those that may not.

    The lists grow with each call of `cases_for`. `objects` are results that cannot be compared.
    """

    function: Function
    sandbox: Sandbox
    surveyed: list[Case] = field(default_factory=list)
    disputes: list[Dispute] = field(default_factory=list)
    objects: list[object] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._intended = raised_on_purpose(self.function)

    def _is_meant(self, result: object) -> bool:
        if isinstance(result, Raised):
            return result.name in self._intended
        types = self.function.contract.result_types
        return not types or isinstance(returned(result), types)

    def _differences(self, code: str, cases: list[Case]) -> dict[int, object]:
        """Where a version of the function gives another answer, and what that is."""
        function, sandbox = self.function, self.sandbox
        results = results_of(function, code, [case.arguments for case in cases], sandbox)
        wrong = wrong_cases(function, cases, results, sandbox)
        return {at: results[at] for at in wrong if not isinstance(results[at], Stopped)}

    def _undisputed(self, cases: list[Case]) -> list[Case]:
        function = self.function
        disputed: dict[int, object] = {}
        for solution in function.stated.solutions:
            try:
                disputed |= self._differences(solution, cases)
            except Unusable as error:
                raise Unusable(f"one of its other solutions is no good: {error}") from None
        self.disputes += [
            Dispute(function.call_text(cases[at].arguments), show(cases[at].expected), show(other))
            for at, other in disputed.items()
        ]
        for variant in function.contract.tie_breakers:
            disputed |= self._differences(variant, cases)
        return [case for at, case in enumerate(cases) if at not in disputed]

    def cases_for(self, inputs: Sequence[Arguments]) -> list[Case]:
        """An input on which the reference fails by accident is outside the function's domain."""
        function, sandbox = self.function, self.sandbox
        cases = survey(function, meeting_precondition(function, inputs, sandbox), sandbox)
        self.surveyed += cases
        meant = [case for case in cases if self._is_meant(case.expected)]
        self.objects += [case.expected for case in meant if _holds_object(case.expected)][:1]
        plain = [case for case in meant if not _holds_object(case.expected)]
        return self._undisputed([c for c in plain if len(_result_key(c)) <= _MAX_RESULT_CHARS])

    def why_empty(self) -> str:
        if self.disputes:
            return "its other solutions differ from it on every input"
        if not self.surveyed and self.function.stated.precondition:
            return "no input that was drawn meets its precondition: add examples that do"
        if not self.surveyed:
            return "slow: it runs too long, or crashes, on every input"
        result = self.surveyed[0].expected
        if not isinstance(result, Raised):
            return "its results are too large to show"
        if result.name in _IO_ERRORS:
            return f"needs I/O: it raises {result.name} with no files, network or terminal"
        return f"it raises {result.name} on every input"


def _result_key(case: Case) -> str:
    """Six digits would not tell one Unix time from the next."""
    result = case.expected
    return f"{result + 0.0:.12e}" if type(result) is float else literal(result, canonical=True)


def _stated_cases(domain: Domain) -> list[Case]:
    """As many as leave room in a job's output."""
    if not domain.function.stated.inputs:
        return []
    cases, size = [], 0
    for case in domain.cases_for(domain.function.stated.inputs):
        if (size := size + len(literal(case.expected))) > _MAX_STATED_RESULT_CHARS:
            break
        cases.append(case)
    return cases


def _drawn_by_result(domain: Domain, tried: set[str]) -> dict[str, list[Case]]:
    function = domain.function
    generator, rng = InputGenerator(function), Random(function.hash)
    draws = _DRAWS * (_DRAWS_FOR_A_PRECONDITION if function.stated.precondition else 1)
    by_result: dict[str, list[Case]] = {}
    for _ in range(_MAX_ROUNDS):
        drawn = {literal(arguments): arguments for arguments in generator.draw_distinct(rng, draws)}
        fresh = [arguments for text, arguments in drawn.items() if text not in tried]
        fresh = meeting_precondition(function, fresh, domain.sandbox)[: 2 * _DRAWS]
        tried.update(drawn)
        before = len(domain.surveyed)
        for case in domain.cases_for(fresh):
            by_result.setdefault(_result_key(case), []).append(case)
        sizes = sorted(map(len, by_result.values()))
        varied = sum(sizes) >= HIDDEN_INPUTS and sum(sizes[:-1]) >= HIDDEN_INPUTS // 4
        if varied or len(domain.surveyed) - before < len(fresh) / 2:
            break
    return by_result


def draw_cases(domain: Domain) -> list[Case]:
    """The inputs that grade a task: its examples, each distinct result in turn, and those stated.

    Raises Unusable.
    """
    function, stated = domain.function, _stated_cases(domain)
    by_result = _drawn_by_result(domain, set(map(literal, function.stated.inputs)))
    results = {*by_result, *map(_result_key, stated)}
    if domain.objects:
        raise Unusable(f"it returns {literal(domain.objects[0]):.60}, which is no plain value")
    if not results:
        raise Unusable(domain.why_empty())
    if len(results) == 1:
        raise Unusable(f"constant: every input gives {results.pop():.60}")

    drawn = list(interleave_longest(*by_result.values()))
    by_input = {literal(case.arguments): case for case in drawn}
    given = dict.fromkeys(map(literal, function.examples))
    examples = [by_input[text] for text in given if text in by_input][:HIDDEN_INPUTS]
    taken = set(map(id, examples))
    others = [case for case in drawn if id(case) not in taken]
    return examples + others[: max(HIDDEN_INPUTS - len(examples), HIDDEN_INPUTS // 2)] + stated


def hidden_cases(function: Function, sandbox: Sandbox) -> list[Case]:
    return draw_cases(Domain(function, sandbox))
