"""The released sampling function, as an adapter over the present samplers."""

from collections.abc import Collection, Sequence
from typing import Any

from sparring.client.inference.sampling import sampler_for

Memory = dict[tuple[int, ...], Any]


def sample(
    model: Any,
    prompts: Sequence[Sequence[int]],
    max_tokens: int,
    temperature: float,
    stop_ids: Collection[int],
    memory: Memory | None = None,
) -> list[list[int]]:
    """`memory` keeps the sampler, which knows the prompts that it has read."""
    sampler = next(iter(memory.values())) if memory else sampler_for(model)
    if memory is not None:
        memory.clear()
        memory.update(dict.fromkeys(map(tuple, prompts), sampler))
    return [one.tokens for one in sampler.sample(prompts, max_tokens, temperature, stop_ids)]
