"""The rare inputs that tell a function from its near misses, which its hidden inputs do not.

Grading on thousands of inputs would be slow. So thousands are drawn once, and for each small
edit of the reference that the hidden inputs let pass, the first that shows it wrong is kept.
"""

from random import Random

from sparring.server.code.mutations import argument_edits, edits_of
from sparring.server.functions.calls import REFERENCE_STEPS, run_version
from sparring.server.functions.checks import meeting_precondition
from sparring.server.functions.compare import literal
from sparring.server.functions.inputs.arguments import InputGenerator
from sparring.server.functions.inputs.cases import Domain
from sparring.server.functions.task import Case, Function, Unusable
from sparring.server.sandbox import Limits, Sandbox

_DRAWS, _BATCH = 4_000, 500
_MAX_EDITS, _MAX_CUTS, _MAX_NEAR_MISSES = 150, 20, 24
# Some edits change nothing, and would be run on every batch.
_MAX_RUNS = 32
_CUTS = ("abs({})", "{}[:6]")
# Counting steps makes an endless loop end at the same input on every machine.
_LIMITS = Limits(steps=4 * REFERENCE_STEPS)


def _first_wrong(function: Function, code: str, cases: list[Case], sandbox: Sandbox) -> Case | None:
    inputs = [case.arguments for case in cases]
    results = run_version(function, code, inputs, sandbox, _LIMITS, stream=True).results
    for at, case in enumerate(cases):
        if at == len(results) or not function.agrees(case.expected, results[at]):
            return case
    return None


def _near_misses(function: Function, cases: list[Case], sandbox: Sandbox) -> list[str]:
    rng = Random(function.hash)
    edits = edits_of(function.code, rng)[:_MAX_EDITS]
    edits += argument_edits(function.code, _CUTS, rng)[:_MAX_CUTS]
    codes = dict.fromkeys(edit.apply() for edit in edits)
    # Most edits are wrong on one of the first few inputs.
    passing = [code for code in codes if not _first_wrong(function, code, cases[:10], sandbox)]
    return [code for code in passing if not _first_wrong(function, code, cases[10:], sandbox)]


def find_edge_cases(function: Function, cases: list[Case], sandbox: Sandbox) -> list[Case]:
    misses = _near_misses(function, cases, sandbox)[:_MAX_NEAR_MISSES]
    if not misses:
        return []
    generator, rng = InputGenerator(function), Random(f"edges {function.hash}")
    seen = {literal(case.arguments) for case in cases}
    domain, runs = Domain(function, sandbox), 0
    found: list[Case] = []
    for _ in range(_DRAWS // _BATCH):
        drawn = {literal(one): one for one in generator.draw_distinct(rng, _BATCH)}
        fresh = [arguments for text, arguments in drawn.items() if text not in seen]
        seen.update(drawn)
        try:
            batch = meeting_precondition(function, fresh, sandbox)
            pool = domain.cases_for(batch)
        except Unusable:  # On some rare input, the task's precondition is itself broken.
            continue
        runs += len(misses)
        wrong = {code: _first_wrong(function, code, pool, sandbox) for code in misses}
        found += {id(case): case for case in wrong.values() if case}.values()
        misses = [code for code, case in wrong.items() if not case]
        is_slow = len(domain.surveyed) < 0.98 * len(batch)
        domain.surveyed.clear()
        if not (misses and fresh) or is_slow or runs >= _MAX_RUNS:
            break
    return found
