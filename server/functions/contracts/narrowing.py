"""Takes out of a function's domain the inputs on which the reference answers by accident.

Examples can share a relation by chance, and each input that goes is one on which wrong code could
hide. So a relation that the description does not state is dropped if the reference shows that it
was written for the other inputs too.
"""

import ast
import re
from dataclasses import replace
from itertools import islice
from random import Random

from sparring.server.code import syntax
from sparring.server.functions.calls import results_of, returned
from sparring.server.functions.checks import wrong_cases
from sparring.server.functions.compare import literal, show
from sparring.server.functions.contracts import variants
from sparring.server.functions.contracts.evidence import Reliance
from sparring.server.functions.contracts.relations import shared_relations
from sparring.server.functions.inputs.arguments import InputGenerator
from sparring.server.functions.inputs.cases import raised_on_purpose, survey
from sparring.server.functions.task import Case, Function, Relation
from sparring.server.sandbox import Limits, Raised, Sandbox

_MAX_SIMPLIFICATIONS = 150
_SAYS_HOW_TIES_BREAK = (
    r"\b(first|last|earlie\w+|late(r|st)|(left|right)-?most|stabl\w+|original order"
    r"|(lowest|smallest|highest|largest) (index|position)|(?<!no )(?<!never )(?<!without )ties?)\b"
)
_PLAIN_TYPES = (int, float, complex, str, bytes, list, tuple, set, frozenset, dict)
# Whether some version gives the reference's results inside the relation, and others outside it.
# All of them share one job, since most are wrong on the first input.
_NEEDED_OUTSIDE = """
import sys
from copy import deepcopy
class TooLong(BaseException):
    pass
def result(function, arguments):
    left = 5000
    def count(*_):
        nonlocal left
        if (left := left - 1) < 0:
            raise TooLong
        return count
    arguments = deepcopy(arguments)
    sys.settrace(count)
    try:
        value = function(*arguments)
        return list(value) if hasattr(value, "__next__") else value
    except (Exception, TooLong) as error:
        return type(error)
    finally:
        sys.settrace(None)
def load(code, entry_point):
    exec(code, names := {})
    return names[entry_point]
def is_needed_outside(code, versions, entry_point, inside, outside):
    reference = load(code, entry_point)
    inside, outside = ([(a, result(reference, a)) for a in side] for side in (inside, outside))
    for version in versions:
        try:
            simpler = load(version, entry_point)
        except Exception:
            continue
        if all(result(simpler, arguments) == right for arguments, right in inside):
            if any(result(simpler, arguments) != right for arguments, right in outside):
                return True
    return False
"""


def _is_spoken_of(function: Function, fallback: str, cases: list[Case]) -> bool:
    """Whether an example or the description tells a solver of a value, such as -1."""
    said = rf"(?<![\w-]){re.escape(fallback)}(?!\w)|\b(otherwise|not (found|present|in))\b"
    shown = {show(case.expected) for case in _examples_among(function, cases)}
    return fallback in shown or bool(re.search(said, function.description, re.IGNORECASE))


def _handles_the_rest(
    function: Function,
    relation: Relation,
    outside: list[Case],
    cases: list[Case],
    sandbox: Sandbox,
) -> bool:
    """Whether the reference ignores the relation, or has an answer or code for its absence."""
    generator, rng = InputGenerator(function), Random(0)
    moved = [generator.moved_inside(case.arguments, [relation], rng) for case in outside]
    twins = {literal(case.arguments): case for case in survey(function, moved, sandbox)}
    pairs = [
        (case, twin)
        for case, arguments in zip(outside, moved, strict=True)
        if relation.holds(arguments) and (twin := twins.get(literal(arguments)))
    ]
    if pairs and all(function.agrees(twin.expected, case.expected) for case, twin in pairs):
        return True
    if len(fallbacks := {show(case.expected) for case in outside}) == 1:
        return _is_spoken_of(function, fallbacks.pop(), cases)
    inside = [case for case in [*cases, *twins.values()] if relation.holds(case.arguments)]
    job = (
        function.code,
        list(islice(variants.simplifications(function.code), _MAX_SIMPLIFICATIONS)),
        function.entry_point,
        [case.arguments for case in inside if not isinstance(case.expected, Raised)],
        [case.arguments for case in outside],
    )
    run = sandbox.run(_NEEDED_OUTSIDE, "is_needed_outside", [job], Limits(cpu_seconds=2))
    return run.results != [False]


def _examples_among(function: Function, cases: list[Case]) -> list[Case]:
    given = set(map(literal, (*function.examples, *function.stated.inputs)))
    return [case for case in cases if literal(case.arguments) in given]


def _bounds_the_domain(
    function: Function, relation: Relation, cases: list[Case], sandbox: Sandbox
) -> bool:
    outside = [case for case in cases if not relation.holds(case.arguments)]
    errors = {case.expected.name for case in outside if isinstance(case.expected, Raised)}
    if errors & raised_on_purpose(function):
        return False
    if relation.is_described:
        return True
    answered = [case for case in outside if not isinstance(case.expected, Raised)]
    if not answered:
        return bool(outside)
    return not _handles_the_rest(function, relation, answered, cases, sandbox)


def _tie_breakers(function: Function, cases: list[Case], sandbox: Sandbox) -> tuple[str, ...]:
    """Kept if no example has a tie, nothing says how ties break, and only some inputs have one."""
    examples = set(map(id, _examples_among(function, cases)))
    if not examples or re.search(_SAYS_HOW_TIES_BREAK, function.description.lower()):
        return ()
    breakers, inputs = variants.tie_breakers(function.code), [case.arguments for case in cases]
    tied = {
        id(cases[at])
        for code in breakers
        for at in wrong_cases(function, cases, results_of(function, code, inputs, sandbox))
    }
    return tuple(breakers) if 0 < len(tied) < 0.8 * len(cases) and not tied & examples else ()


def _result_types(function: Function, cases: list[Case]) -> tuple[tuple[type, ...], str]:
    """The types that are meant, if others occur too, and a note that says so."""
    shown = {type(returned(case.expected)) for case in _examples_among(function, cases)} - {Raised}
    others = {type(returned(case.expected)) for case in cases} - shown - {Raised}
    module = syntax.parse(function.code)
    says_none = None in syntax.constants(module) or any(
        isinstance(node, ast.Return) and node.value is None for node in ast.walk(module)
    )
    if says_none or re.search(r"\b(None|nothing|Optional)\b", function.description + function.code):
        others.discard(type(None))
        shown.add(type(None))
    if shown == {bool} and others and others <= {int, type(None)}:
        return (bool,), "a result that is not True or False is an accident"
    if shown and type(None) in others and shown | others <= {*_PLAIN_TYPES, bool, type(None)}:
        return _PLAIN_TYPES, "a result of None is an accident"
    return (), ""


def narrowed(function: Function, names: list[str], cases: list[Case], sandbox: Sandbox) -> Function:
    """`cases` are the examples, and the reference's results on inputs of their kinds."""
    examples = [*function.examples, *function.stated.inputs]
    reliance = Reliance.of(syntax.parse(function.code))
    relations = tuple(
        relation
        for relation in shared_relations(examples, names, function.description, reliance)
        if _bounds_the_domain(function, relation, cases, sandbox)
    )
    answered = [case for case in cases if not isinstance(case.expected, Raised)]
    breakers = _tie_breakers(function, answered, sandbox)
    types, note_on_types = _result_types(function, cases)
    notes = [relation.text for relation in relations]
    notes += filter(None, ["there are no ties" * bool(breakers), note_on_types])
    contract = replace(
        function.contract,
        relations=relations,
        tie_breakers=breakers,
        result_types=types,
        notes=(*notes, *function.contract.notes),
    )
    return replace(function, contract=contract)
