"""Batched sampling that wastes little on a CPU.

`model.generate` reads each copy of a prompt again, pays for padding, and keeps finished rows in the
batch to the last. Here each distinct prompt is read once, and a row leaves when it ends.
"""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from transformers import DynamicCache


def _read_prompts(
    model: Any, prompts: Sequence[tuple[int, ...]]
) -> tuple[torch.Tensor, DynamicCache]:
    """Each prompt's next-token logits, and one left-padded cache for all of them."""
    read = {
        prompt: model(
            input_ids=torch.tensor([prompt], device=model.device),
            past_key_values=DynamicCache(),
            use_cache=True,
            logits_to_keep=1,
        )
        for prompt in dict.fromkeys(prompts)
    }
    width = max(map(len, prompts))

    def stacked(layer: int, kind: str) -> torch.Tensor:
        states = [getattr(read[prompt].past_key_values.layers[layer], kind) for prompt in prompts]
        return torch.cat(
            [torch.nn.functional.pad(s, (0, 0, width - s.shape[2], 0)) for s in states]
        )

    cache = DynamicCache()
    for layer in range(len(read[prompts[0]].past_key_values.layers)):
        cache.update(stacked(layer, "keys"), stacked(layer, "values"), layer)
    return torch.cat([read[prompt].logits[:, -1] for prompt in prompts]), cache


@torch.no_grad()
def sample(
    model: Any,
    prompts: Sequence[Sequence[int]],
    max_tokens: int,
    temperature: float,
    stop_ids: Collection[int],
) -> list[list[int]]:
    """Draw from the model's whole distribution, as GRPO assumes. Temperature 0 is greedy."""
    logits, cache = _read_prompts(model, [tuple(prompt) for prompt in prompts])
    lengths = torch.tensor([len(prompt) for prompt in prompts], device=model.device)
    mask = torch.arange(int(lengths.max()), 0, -1, device=model.device) <= lengths[:, None]
    completions: list[list[int]] = [[] for _ in prompts]
    rows = completions
    while True:
        if temperature > 0:
            tokens = torch.multinomial(torch.softmax(logits.float() / temperature, -1), 1)
        else:
            tokens = logits.argmax(-1, keepdim=True)
        for row, token in zip(rows, tokens[:, 0].tolist(), strict=True):
            row.append(token)
        going = [at for at, row in enumerate(rows) if row[-1] not in stop_ids]
        if not going or len(rows[0]) >= max_tokens:
            return completions
        if len(going) < len(rows):
            rows, tokens, mask = [rows[at] for at in going], tokens[going], mask[going]
            cache.batch_select_indices(torch.tensor(going, device=model.device))
        positions = mask.sum(1, keepdim=True)
        mask = torch.nn.functional.pad(mask, (0, 1), value=True)
        logits = model(
            input_ids=tokens,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=cache,
            use_cache=True,
        ).logits[:, -1]
