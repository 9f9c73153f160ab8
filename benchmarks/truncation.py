"""Lowers a LoRA adapter's rank, and keeps what it can of each layer's output on real text."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from peft.tuners.lora import Linear


def _second_moments(model: Any, texts: Iterable[Sequence[int]]) -> dict[str, torch.Tensor]:
    """For each adapted layer, of the output of its first matrix."""
    moments: dict[str, torch.Tensor] = {}

    def add(name: str, _layer: object, _inputs: object, output: torch.Tensor) -> None:
        rows = output.flatten(0, -2).double()
        moments[name] = rows.T @ rows + moments.get(name, 0)

    hooks = [
        layer.lora_A["default"].register_forward_hook(partial(add, name))
        for name, layer in model.named_modules()
        if isinstance(layer, Linear)
    ]
    for tokens in texts:
        model(input_ids=torch.tensor([tokens]), logits_to_keep=1)
    for hook in hooks:
        hook.remove()
    return moments


@torch.no_grad()
def truncated(model: Any, texts: Iterable[Sequence[int]], rank: int) -> dict[str, torch.Tensor]:
    """The weights, as PEFT stores them. Each layer keeps its output's main directions."""
    weights = {}
    for name, moment in _second_moments(model, texts).items():
        layer = model.get_submodule(name)
        down, up = (part["default"].weight.double() for part in (layer.lora_A, layer.lora_B))
        values, vectors = torch.linalg.eigh(moment)
        spread = up @ vectors * values.clamp(min=0).sqrt()
        directions = torch.linalg.svd(spread, full_matrices=False).U[:, :rank]
        weights[f"{name}.lora_A.weight"] = directions.T @ up @ down
        weights[f"{name}.lora_B.weight"] = directions
    return weights
