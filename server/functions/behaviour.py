"""A function's split follows from what it does, so a renamed or rewritten copy cannot leak."""

from functools import lru_cache
from random import Random
from typing import Any

from sparring.server.functions.compare import literal
from sparring.server.functions.inputs import shapes
from sparring.server.functions.inputs.arguments import parameter_samples
from sparring.server.functions.inputs.cases import survey
from sparring.server.functions.task import Arguments, Function, digest
from sparring.server.sandbox import Raised, Sandbox

_PROBES = 64
_SCALARS: dict[type, list[Any]] = {
    float: [2.5, 11.0],
    bool: [True],
    str: ["the quick brown fox", "Level", "a1 B22, c-3!", " e_o.t "],
}

# A type with the types inside it, such as (list, (int,)).
_Signature = tuple[Any, ...]


def _signature(samples: list[Any]) -> _Signature:
    kinds = {type(sample) for sample in samples} - {type(None)}
    kind = min(kinds, key=lambda kind: kind.__name__, default=int)
    alike: list[Any] = [sample for sample in samples if type(sample) is kind]
    if kind is dict:
        keys = [key for sample in alike for key in sample]
        return (dict, _signature(keys), _signature([v for d in alike for v in d.values()]))
    if kind in (list, tuple, set, frozenset):
        return (kind, _signature([item for sample in alike for item in sample]))
    return (kind,)


def _standard_samples(signature: _Signature, nested: bool) -> list[Any]:
    kind, *inner = signature
    parts = [_standard_samples(part, True) for part in inner]
    if kind is dict:
        return [dict(zip(*parts, strict=False))]
    if parts:
        return [kind(parts[0]), kind(parts[0][:2])]
    # Lone integers stay positive: functions that agree on their domain often differ outside it.
    return _SCALARS.get(kind, [4, -3, 9, 0, 7] if nested else [4, 17, 30])


@lru_cache(maxsize=256)
def _probes(signatures: tuple[_Signature, ...]) -> list[Arguments]:
    rng = Random("behaviour")
    draws = [shapes.infer(_standard_samples(signature, False), ()) for signature in signatures]
    return [tuple(draw(rng) for draw in draws) for _ in range(_PROBES)]


def fingerprint(function: Function, sandbox: Sandbox) -> str:
    """A hash of the results on standard inputs, which depend on the argument types alone."""
    probes = _probes(tuple(map(_signature, parameter_samples(function))))
    cases = [c for c in survey(function, probes, sandbox) if not isinstance(c.expected, Raised)]
    return digest(*(literal((case.arguments, case.expected), canonical=True) for case in cases))
