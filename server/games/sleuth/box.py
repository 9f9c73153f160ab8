"""A function as a black box: its bare signature, and the inputs that may be shown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from string import ascii_lowercase
from typing import Any

from more_itertools import interleave_longest, map_reduce

from sparring.server.functions.calls import REFERENCE_STEPS, run_version
from sparring.server.functions.compare import literal, show
from sparring.server.functions.grading import passes_control
from sparring.server.functions.inputs.arguments import InputGenerator
from sparring.server.functions.inputs.cases import Domain
from sparring.server.functions.task import Arguments, Case, Function
from sparring.server.games.core.base import Unscored
from sparring.server.sandbox import Limits, Raised, Sandbox, Stopped
from sparring.server.sandbox.wire import NOT_LOADED

NAME = "f"
PROBE_BUDGET = 24

_DRAWS = 300
_MIN_OPEN = 12
_SHORT_LINE = 48
_MAX_KEPT, _MAX_KEPT_CHARS = 600, 200
_PROBE_LIMITS = Limits(cpu_seconds=0.25, steps=4 * REFERENCE_STEPS, result_bytes=64 << 10)


def parameter_names(count: int) -> list[str]:
    letters = ascii_lowercase.replace(NAME, "")
    return [letters[at] if at < len(letters) else f"a{at}" for at in range(count)]


def _type_of(values: Sequence[Any]) -> str:
    """Read from the inputs, since a hint may be absent, or may give the answer away."""
    names = []
    for kind in sorted({type(value) for value in values}, key=lambda kind: kind.__name__):
        alike: list[Any] = [value for value in values if type(value) is kind]
        name = "None" if alike[0] is None else kind.__name__
        if kind in (list, tuple, set, frozenset, dict) and any(alike):
            inner = _type_of([item for value in alike for item in value])
            if kind is dict:
                inner += ", " + _type_of([item for value in alike for item in value.values()])
            name += f"[{inner}, ...]" if kind is tuple else f"[{inner}]"
        names.append(name)
    return " | ".join(names)


def by_result_in_turn(cases: Iterable[Case]) -> list[Case]:
    """One of each result, then another of each, so that a rare result comes early."""
    return list(interleave_longest(*map_reduce(cases, lambda case: show(case.expected)).values()))


def _held_back(shuffled: list[Case]) -> list[Case]:
    """Half of the cases with the commonest result, and half of the rest, so that no table wins."""
    results = [show(case.expected) for case in shuffled]
    commonest = max(results, key=results.count)
    common = [case for case in shuffled if show(case.expected) == commonest]
    rare = [case for case in shuffled if show(case.expected) != commonest]
    if len(rare) <= PROBE_BUDGET:  # Blind probes are the likeliest to find the short ones.
        rare.sort(key=lambda case: len(literal(case.arguments)))
    return common[len(common) // 2 :] + rare[len(rare) // 2 :]


@dataclass(frozen=True, eq=False)
class Box:
    """`cases` grade a submission. `open` are inputs that anyone may see, and `hidden` are not.

    `held_back` are the hidden ones that are not even shown as counterexamples.
    """

    function: Function
    cases: list[Case]
    open: list[Case]
    hidden: list[Case]
    held_back: list[Case]
    types: list[str]
    sandbox: Sandbox

    @classmethod
    def around(cls, function: Function, cases: list[Case], sandbox: Sandbox) -> "Box":
        graded = {literal(case.arguments) for case in cases}
        drawn = InputGenerator(function).draw_distinct(Random(f"open {function.hash}"), _DRAWS)
        meant = {case.expected for case in cases if isinstance(case.expected, Raised)}
        fresh = [arguments for arguments in drawn if literal(arguments) not in graded]
        others = [
            case
            for case in Domain(function, sandbox).cases_for(fresh)
            if not isinstance(case.expected, Raised) or case.expected in meant
        ]
        # Where the graded inputs took a small domain whole, or every rare result, some are opened.
        is_varied = len({show(case.expected) for case in others}) > 1
        lacking = max(_MIN_OPEN - len(others), 0 if is_varied else 4)
        shuffled = Random(function.hash).sample(cases, len(cases))
        held_back = _held_back(shuffled)
        kept = set(map(id, held_back))
        given_up = by_result_in_turn(case for case in shuffled if id(case) not in kept)[:lacking]
        hidden = [case for case in cases if not any(case is other for other in given_up)]
        columns = zip(*(case.arguments for case in cases), strict=True)
        return cls(
            function,
            cases,
            others + given_up,
            hidden,
            held_back,
            list(map(_type_of, columns)),
            sandbox,
        )

    @property
    def signature(self) -> str:
        names = parameter_names(len(self.types))
        return f"def {NAME}({', '.join(map('{}: {}'.format, names, self.types))})"

    @cached_property
    def _line_lengths(self) -> dict[int, int]:
        return {id(case): len(literal(case.arguments) + show(case.expected)) for case in self.open}

    @cached_property
    def _probed(self) -> dict[str, object]:
        """Results so far, by input. The episodes of a group ask much the same."""
        return {}

    def sample(self, count: int, seed: int) -> list[Case]:
        """Open inputs with varied results. Short ones come first: a prompt pays for each token."""
        if not count:
            return []
        shuffled = Random(f"probes {self.function.hash} {seed}").sample(self.open, len(self.open))
        lengths = self._line_lengths
        longest = max(_SHORT_LINE, sorted(lengths.values())[len(lengths) // 2])
        short = by_result_in_turn(case for case in shuffled if lengths[id(case)] <= longest)
        return [*short, *(case for case in shuffled if lengths[id(case)] > longest)][:count]

    def call(self, inputs: Sequence[Arguments]) -> list[object]:
        """The reference's result for each input, or Stopped where it has none."""
        keys = list(map(literal, inputs))
        new = {key: one for key, one in zip(keys, inputs, strict=True) if key not in self._probed}
        found = dict(zip(new, self._run(list(new.values())), strict=True))
        results = [found[key] if key in found else self._probed[key] for key in keys]
        for key, result in found.items():
            is_small = len(key) + len(literal(result)) <= _MAX_KEPT_CHARS
            if is_small and len(self._probed) < _MAX_KEPT and not isinstance(result, Stopped):
                self._probed[key] = result
        return results

    def _run(self, inputs: Sequence[Arguments]) -> list[object]:
        function = self.function
        results: list[object] = []
        while rest := inputs[len(results) :]:
            run = run_version(
                function, function.code, rest, self.sandbox, _PROBE_LIMITS, stream=True
            )
            if run.failure and run.failure.startswith(NOT_LOADED):
                raise Unscored("the reference could not be loaded")
            results += run.results
            if len(run.results) < len(rest):
                self.check_reference()
                results.append(Stopped("gives no result within the limits"))
        return results

    def check_reference(self) -> None:
        """Before a player is blamed for a failure, make sure that the reference still runs."""
        if not passes_control(self.function, self.cases, self.sandbox):
            raise Unscored("the reference failed its control run")
