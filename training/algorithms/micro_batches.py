"""Pads a GRPO step's rows into the tensors that TRL's loss takes."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from sparring.training import processes
from sparring.training.algorithms.settings import TrainerSettings
from sparring.training.algorithms.trajectories import TokenSequence
from sparring.training.algorithms.tree_loss import WeightedSequence

# It adds nothing to the gradient, but makes a backward pass happen. Without one, fp16's gradient
# scaler fails, and the other processes wait for ever.
_FILLER = WeightedSequence(TokenSequence((0, 0), (False, True)), 0.0, copies=0)


def _tensors(rows: list[WeightedSequence]) -> dict[str, torch.Tensor]:
    prompts, completions, loss_weights, sampled = [], [], [], []
    for row in rows:
        tokens, mask = torch.tensor(row.sequence.tokens), torch.tensor(row.sequence.mask)
        start = row.sequence.mask.index(True)
        prompts.append(tokens[:start])
        completions.append(tokens[start:])
        loss_weights.append(mask[start:] * row.copies)
        sampled.append(torch.zeros(len(tokens) - start))
        if row.sampled:
            sampled[-1][mask[start:]] = torch.tensor(row.sampled)
    left: dict[str, Any] = {"batch_first": True, "padding_side": "left"}
    return {
        "prompt_ids": pad_sequence(prompts, **left),
        "prompt_mask": pad_sequence(list(map(torch.ones_like, prompts)), **left),
        "completion_ids": pad_sequence(completions, batch_first=True),
        "completion_mask": pad_sequence(list(map(torch.ones_like, completions)), batch_first=True),
        # TRL multiplies each token's loss by this.
        "tool_mask": pad_sequence(loss_weights, batch_first=True),
        "sampling_per_token_logps": pad_sequence(sampled, batch_first=True),
        "advantages": torch.tensor([row.weight for row in rows]),
    }


def _padded_tokens(rows: list[WeightedSequence]) -> int:
    """Prompts are padded on the left and completions on the right, each to the longest."""
    prompts = [row.sequence.mask.index(True) for row in rows]
    completions = [len(row.sequence.tokens) - n for row, n in zip(rows, prompts, strict=True)]
    return len(rows) * (max(prompts) + max(completions))


def _parts(
    rows: Sequence[WeightedSequence], sizes: TrainerSettings
) -> list[list[WeightedSequence]]:
    parts: list[list[WeightedSequence]] = []
    for row in sorted(rows, key=lambda row: len(row.sequence.tokens)):
        is_open = parts and len(parts[-1]) < sizes.micro_batch
        if is_open and _padded_tokens([*parts[-1], row]) <= sizes.micro_batch_tokens:
            parts[-1].append(row)
        else:
            parts.append([row])
    return parts


def micro_batches(
    rows: Sequence[WeightedSequence], tokens: int, sizes: TrainerSettings, device: torch.device
) -> Iterator[dict[str, torch.Tensor]]:
    """This process's share. Every process gets as many as the others, and at least one."""
    parts = _parts(rows, sizes)
    while not parts or len(parts) % processes.count():
        parts.append([_FILLER])
    for part in parts[processes.rank() :: processes.count()]:
        tensors = _tensors(part) | {"num_items_in_batch": torch.tensor(tokens)}
        yield {name: tensor.to(device) for name, tensor in tensors.items()}
