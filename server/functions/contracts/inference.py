"""Works out a function's contract: what it states, and what its examples and its code show."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import Any

from sparring.server.code import syntax
from sparring.server.functions.calls import returned, run_each
from sparring.server.functions.checks import meeting_precondition
from sparring.server.functions.compare import Tolerance
from sparring.server.functions.contracts import variants
from sparring.server.functions.contracts.narrowing import narrowed
from sparring.server.functions.inputs.arguments import InputGenerator, length_relations
from sparring.server.functions.inputs.cases import survey
from sparring.server.functions.task import Arguments, Case, Contract, Draft, Function
from sparring.server.sandbox import Sandbox

_DRAWS = 80
_SAYS_IN_PLACE = r"in[- ]place|mutat|modif(y|ies) "
_SAYS_REORDERS = r"\b(sort|revers|shuffl|rotat|swap|reorder|rearrang|heapif|mov|partition)"
_SAYS_ADDS_OR_REMOVES = r"\b(append|push|pop|insert|remove|delete|clear|extend|update|add \w+ to)"
_SAYS_ANY_ORDER = (
    r"\b(any|arbitrary|no (particular|set|fixed)) order\b"
    r"|\border( \w+){0,4} (does not|doesn't|is not|isn't) (matter|important|specified|defined)"
    r"|\border( \w+){0,4} is (free|arbitrary|unimportant|irrelevant|unspecified)"
)
# "The numbers may come in any order" is about the input.
_ABOUT_THE_INPUT = r"\b(comes?|arrives?|appears?|given|passed|supplied) in any order"
_SAYS_SORTED_RESULT = r"\b(sort|ascending|descending|increasing|decreasing|alphabetical)"
# Gives whether the result is None, and what the call did to each argument.
_EFFECTS = """
def _sparring_effects(*arguments):
    from copy import deepcopy
    before = deepcopy(arguments)
    result = {entry_point}(*arguments)
    list(result) if hasattr(result, "__next__") else None
    def effect(old, new):
        if repr(old) == repr(new):
            return "none"
        is_list = isinstance(old, list)
        reordered = is_list and sorted(map(repr, old)) == sorted(map(repr, new))
        if reordered and result is not None:
            return "reordered"
        return "given back" if repr(result) == repr(new) else "changed"
    return result is None, list(map(effect, before, arguments))
"""


def _definition(function: Function) -> ast.FunctionDef:
    return syntax.functions(syntax.parse(function.code).body)[function.entry_point]


def _changed_arguments(
    draft: Draft, function: Function, inputs: list[Arguments], sandbox: Sandbox
) -> tuple[int, ...]:
    """A change counts, unless it is plainly scratch work that the description does not ask for.

    That is a mere reordering. Where the task has its own tests, which look at results alone, it is
    also a change that the result shows anyway, or that the description has no word for.
    """
    stated = function.stated.changes_arguments
    if stated is False or not any(map(_is_mutable, inputs)):
        return ()
    program = function.code + _EFFECTS.format(entry_point=function.entry_point)
    results = run_each(program, "_sparring_effects", inputs, sandbox)
    reports = [report for report in results if isinstance(report, tuple)]
    words = f"{function.entry_point.replace('_', ' ')} {function.description}".lower()
    is_asked = stated or re.search(_SAYS_IN_PLACE, words) or all(none for none, _ in reports)
    counted = ["changed", "given back", "reordered"]
    if draft.checks and not is_asked:
        counted = ["changed"] if re.search(_SAYS_ADDS_OR_REMOVES, words) else []
    elif not (is_asked or re.search(_SAYS_REORDERS, words)):
        counted.remove("reordered")
    changed = {at for _, all_of in reports for at, one in enumerate(all_of) if one in counted}
    return tuple(sorted(at for at in changed if at < min(map(len, inputs))))


def _is_mutable(value: object) -> bool:
    return isinstance(value, list | dict | set) or (
        isinstance(value, tuple) and any(map(_is_mutable, value))
    )


def _why_any_order(function: Function) -> str | None:
    text = function.description.lower()
    if re.search(_SAYS_ANY_ORDER, re.sub(_ABOUT_THE_INPUT, "", text)):
        asks_for_sorting = re.search(_SAYS_SORTED_RESULT, re.sub(r"(an?|the|two) sorted", "", text))
        return None if asks_for_sorting else "as its description says"
    if variants.returns_in_set_order(_definition(function)):
        return "since it comes from a set"
    return None


def _floats_in(value: Any) -> Iterator[float]:
    if isinstance(value, list | tuple | set | frozenset | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _floats_in(item)
    elif type(value) is float:
        yield value


def _noise(cases: list[Case]) -> float:
    """Where every result is tiny, so is what may stand for zero."""
    sizes = (abs(number) for case in cases for number in _floats_in(returned(case.expected)))
    return Tolerance.noise * min(max(sizes, default=1.0) or 1.0, 1.0)


def _comparison(draft: Draft, function: Function) -> Contract:
    stated, notes = function.stated, []
    tolerance = Tolerance(stated.tolerance, stated.relative_tolerance)
    if draft.test_tolerance.is_stated and not tolerance.is_stated:
        tolerance = draft.test_tolerance
        kind = "relative" if tolerance.relative else "absolute"
        size = tolerance.relative or tolerance.absolute
        notes.append(f"its tests allow a {kind} error of {size:g}".replace("a abs", "an abs"))
    any_order = bool(stated.any_order)
    if function.unordered:
        notes.append("the result is in any order, as in its tests")
    elif draft.infer and stated.any_order is None and (why := _why_any_order(function)):
        any_order = True
        notes.append(f"the result is in any order, {why}")
    return Contract(any_order=any_order, tolerance=tolerance, notes=tuple(notes))


def _length_notes(function: Function, names: list[str]) -> Iterator[str]:
    examples = [*function.examples, *function.stated.inputs]
    for at, other in length_relations(examples):
        if max(at, other) >= len(names):
            continue
        if type(examples[0][at]) is int:
            yield f"{names[at]} == len({names[other]})"
        elif at < other:
            yield f"len({names[at]}) == len({names[other]})"


def with_contract(draft: Draft, function: Function, sandbox: Sandbox) -> Function:
    """Raises Unusable if no input can be drawn."""
    names = [parameter.arg for parameter in syntax.parameters(_definition(function))]
    rng, draws = Random(f"contract {function.hash}"), _DRAWS if draft.infer else _DRAWS // 5
    drawn = InputGenerator(function).draw_distinct(rng, draws)
    inputs = meeting_precondition(function, [*drawn, *function.stated.inputs[:draws]], sandbox)
    changed = _changed_arguments(draft, function, inputs, sandbox)
    contract = _comparison(draft, function)
    notes = [*contract.notes, *_length_notes(function, names)]
    notes += [f"its change to {names[at]} is graded" for at in changed if at < len(names)]
    contract = replace(contract, changed_arguments=changed, notes=tuple(notes))
    function = replace(function, contract=contract)
    if not draft.infer:
        return function
    cases = survey(function, inputs, sandbox)
    contract = replace(contract, tolerance=replace(contract.tolerance, noise=_noise(cases)))
    function = replace(function, contract=contract)
    return function if function.stated.only_inputs else narrowed(function, names, cases, sandbox)
