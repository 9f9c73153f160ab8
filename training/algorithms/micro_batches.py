"""Pads a GRPO step's rows into the tensors that TRL's loss takes."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from more_itertools import chunked
from torch.nn.utils.rnn import pad_sequence

from sparring.training import processes
from sparring.training.algorithms.trajectories import TokenSequence
from sparring.training.algorithms.tree_loss import WeightedSequence

# It adds nothing to the gradient, but makes a backward pass happen. Without one, fp16's gradient
# scaler fails, and the other processes wait for ever.
_FILLER = WeightedSequence(TokenSequence((0, 0), (False, True)), 0.0, copies=0)


def _tensors(rows: list[WeightedSequence]) -> dict[str, torch.Tensor]:
    prompts, completions, loss_weights = [], [], []
    for row in rows:
        tokens, mask = torch.tensor(row.sequence.tokens), torch.tensor(row.sequence.mask)
        start = row.sequence.mask.index(True)
        prompts.append(tokens[:start])
        completions.append(tokens[start:])
        loss_weights.append(mask[start:] * row.copies)
    left: dict[str, Any] = {"batch_first": True, "padding_side": "left"}
    return {
        "prompt_ids": pad_sequence(prompts, **left),
        "prompt_mask": pad_sequence(list(map(torch.ones_like, prompts)), **left),
        "completion_ids": pad_sequence(completions, batch_first=True),
        "completion_mask": pad_sequence(list(map(torch.ones_like, completions)), batch_first=True),
        # TRL multiplies each token's loss by this.
        "tool_mask": pad_sequence(loss_weights, batch_first=True),
        "advantages": torch.tensor([row.weight for row in rows]),
    }


def micro_batches(
    rows: Sequence[WeightedSequence], tokens: int, size: int, device: torch.device
) -> Iterator[dict[str, torch.Tensor]]:
    """This process's share. Every process gets as many as the others, and at least one."""
    parts = list(chunked(sorted(rows, key=lambda row: len(row.sequence.tokens)), size))
    while not parts or len(parts) % processes.count():
        parts.append([_FILLER])
    for part in parts[processes.rank() :: processes.count()]:
        tensors = _tensors(part) | {"num_items_in_batch": torch.tensor(tokens)}
        yield {name: tensor.to(device) for name, tensor in tensors.items()}
