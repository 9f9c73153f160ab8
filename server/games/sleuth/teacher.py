"""The teacher: it probes until the evidence singles out the answer, and only then gives it."""

import ast
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from math import ceil

from sparring.server.code import syntax
from sparring.server.code.submissions import fenced
from sparring.server.functions.calls import REFERENCE_STEPS, run_version
from sparring.server.functions.compare import literal, same, show
from sparring.server.functions.task import Arguments, Case
from sparring.server.games.sleuth.box import NAME, Box, parameter_names
from sparring.server.games.sleuth.moves import MAX_PROBE_CHARS
from sparring.server.games.sleuth.players import opening_inputs, probing
from sparring.server.games.sleuth.synthesis import FAILURES, compiled, explanations
from sparring.server.sandbox import Limits, Raised, Stopped

_MAX_NEAR_MISSES, _MAX_SIMPLER_ANSWERS, _MIN_TELLING = 12, 3, 4
_TRIAL_LIMITS = Limits(cpu_seconds=0.25, steps=REFERENCE_STEPS)


def _strip_hints(tree: ast.AST) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None


def _under_neutral_names(box: Box) -> str:
    module = syntax.parse(box.function.code)
    _strip_hints(module)
    definition = syntax.functions(module.body)[box.function.entry_point]
    parameters = syntax.parameters(definition)
    neutral = parameter_names(len(parameters))
    if [parameter.arg for parameter in parameters] != neutral:
        syntax.rename(module, {name: f"{name}2" for name in neutral})
        syntax.rename(definition, dict(zip((p.arg for p in parameters), neutral, strict=True)))
    syntax.rename(module, {NAME: f"{NAME}2", definition.name: NAME})
    return syntax.unparse(syntax.needed_by(module.body, NAME))


@lru_cache(maxsize=64)
def _solution(box: Box) -> str:
    """Renaming can go wrong, as with a keyword argument. The reference is then nested whole."""
    code, inputs = _under_neutral_names(box), [case.arguments for case in box.cases]
    run = run_version(box.function, code, inputs, box.sandbox, entry_point=NAME)
    expected = (case.expected for case in box.cases)
    if not run.failure and all(map(box.function.agrees, expected, run.results)):
        return code
    body = f"{box.function.code}\nreturn {box.function.entry_point}(*arguments)"
    return f"def {NAME}(*arguments):\n{textwrap.indent(body, '    ')}"


def _near_misses(code: str) -> Iterator[str]:
    """The code with one number off by one, or one letter replaced."""
    module = syntax.parse(code)
    for node in ast.walk(module):
        if isinstance(node, ast.Constant):
            value = node.value
            others: list[int | str] = [value - 1, value + 1] if type(value) is int else []
            if isinstance(value, str) and len(value) == 1:
                others.append("q")
            for node.value in others:
                yield syntax.unparse(module.body)
            node.value = value


@lru_cache(maxsize=64)
def _doubts(box: Box) -> tuple[dict[str, Case], list[set[str]]]:
    """Cases by input, shortest first, and for each near miss the inputs that rule it out."""
    pool = [*opening_inputs(box.signature), *(case.arguments for case in box.open + box.cases)]
    keyed = {literal(arguments): arguments for arguments in pool}
    inputs = {key: keyed[key] for key in sorted(keyed, key=len) if len(key) <= MAX_PROBE_CHARS}
    arguments = list(inputs.values())
    results = box.call(arguments)
    truth = list(map(show, results))
    rivals = [[max(truth, key=truth.count)] * len(truth)] if truth else []
    for code in islice(_near_misses(box.function.code), _MAX_NEAR_MISSES):
        run = run_version(box.function, code, arguments, box.sandbox, _TRIAL_LIMITS)
        rivals.append([] if run.failure else list(map(show, run.results)))
    return dict(zip(inputs, map(Case, arguments, results), strict=True)), [
        {key for key, right, other in zip(inputs, truth, rival, strict=False) if right != other}
        for rival in rivals
    ]


def _for_variety(truth: Mapping[str, Case], seen: Collection[str]) -> list[str]:
    """Inputs that bring the telling results up to a minimum. The commonest result tells little."""
    results = {key: show(case.expected) for key, case in truth.items()}
    counts = Counter(results.values())
    ((commonest, _),) = counts.most_common(1)
    shown = Counter(results[key] for key in seen if key in results)
    # Where there are few results, each needs several examples.
    each = ceil(_MIN_TELLING / min(len(counts), _MIN_TELLING))
    chosen = []
    for key, result in results.items():
        if sum(min(n, each) for one, n in shown.items() if one != commonest) >= _MIN_TELLING:
            break
        if key not in seen and shown[result] < each:
            shown[result] += 1
            chosen.append(key)
    return chosen


def _against_a_simpler_answer(truth: Mapping[str, Case], seen: Collection[str]) -> str | None:
    """An input on which the simplest explanation of what has been seen is wrong."""
    examples = [(case.arguments, case.expected) for key, case in truth.items() if key in seen]
    if (simplest := next(explanations(examples), None)) is None:
        return None
    rival = compiled(", ".join(parameter_names(len(examples[0][0]))), simplest)
    for key, case in truth.items():
        with suppress(*FAILURES):
            if key not in seen and not same(case.expected, rival(*case.arguments)):
                return key
    return None


def _probes(box: Box, known: Collection[str]) -> list[Arguments]:
    if not known and (opening := opening_inputs(box.signature)):
        return opening
    truth, doubts = _doubts(box)
    chosen: list[str] = []
    for telling in doubts:
        if telling and telling.isdisjoint([*known, *chosen]):
            chosen.append(next(key for key in truth if key in telling))
    plain = {k: c for k, c in truth.items() if not isinstance(c.expected, Raised | Stopped)}
    chosen += _for_variety(plain, {*known, *chosen}) if plain else []
    for _ in range(_MAX_SIMPLER_ANSWERS):
        if not (refuting := _against_a_simpler_answer(plain, {*known, *chosen})):
            break
        chosen.append(refuting)
    return [truth[key].arguments for key in chosen]


def reply(box: Box, known: Collection[str], probes_left: int) -> str:
    """`known` holds the literal of each input whose result has been shown."""
    if probes_left and (inputs := _probes(box, known)):
        return probing(inputs[:probes_left])
    return fenced(_solution(box))
