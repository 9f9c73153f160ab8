"""Reads a GRPO group's prompt once, where TRL would read it for each of the group's rollouts."""

from typing import Any

import torch
from transformers import DynamicCache


class SharedPrompts:
    """Each rollout's gradient stops at its prompt's keys and values, and gathers there.

    `finish_backward` then carries the sums through the prompts. The gradient is the same.
    """

    def __init__(self) -> None:
        self._read: dict[tuple[int, ...], tuple[list[torch.Tensor], list[torch.Tensor]]] = {}

    def _cache(self, model: Any, prompt: torch.Tensor) -> Any:
        key = tuple(prompt[0].tolist())
        if key not in self._read:
            layers = model(input_ids=prompt, use_cache=True, logits_to_keep=1).cache.layers
            states = [state for layer in layers for state in (layer.keys, layer.values)]
            self._read[key] = states, [state.detach().requires_grad_() for state in states]
        cache, stops = DynamicCache(), self._read[key][1]
        for index, (keys, values) in enumerate(zip(stops[::2], stops[1::2], strict=True)):
            cache.update(keys, values, index)
        return cache

    def logits(self, model: Any, input_ids: torch.Tensor, count: int) -> torch.Tensor:
        """Those that predict the last `count` tokens of one sequence, which has no padding."""
        cache = self._cache(model, input_ids[:, : -count - 1])
        own = input_ids[:, -count - 1 : -1]
        logits: torch.Tensor = model(input_ids=own, cache=cache, use_cache=True).logits
        return logits

    def finish_backward(self) -> None:
        while self._read:
            states, stops = self._read.popitem()[1]
            torch.autograd.backward(states, [stop.grad for stop in stops])
