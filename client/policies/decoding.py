"""Batched sampling that wastes little on a CPU.

`model.generate` reads each copy of a prompt again, pays for padding, copies its whole cache for
each token, and keeps finished rows in the batch to the last. This does none of those.
"""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

# Prompts that the model has read, each with its cache.
Memory = dict[tuple[int, ...], Any]


class _RoomyLayer(DynamicLayer):
    """One layer's keys and values for many prompts, left-padded, with room to grow in place."""

    def __init__(self, prompts: Sequence[Any], room: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._rows, self._length = len(prompts), max(layer.keys.shape[2] for layer in prompts)
        _, heads, _, size = prompts[0].keys.shape
        self._store = prompts[0].keys.new_zeros(2, self._rows, heads, self._length + room, size)
        for row, layer in enumerate(prompts):
            start = self._length - layer.keys.shape[2]
            self._store[:, row, :, start : self._length] = torch.cat([layer.keys, layer.values])
        self.is_initialized = True
        self._expose()

    def _expose(self) -> None:
        self.keys, self.values = self._store[:, : self._rows, :, : self._length]

    def update(self, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> Any:
        self._store[:, : self._rows, :, self._length] = torch.stack([key_states, value_states])[
            ..., 0, :
        ]
        self._length += 1
        self._expose()
        return self.keys, self.values

    def batch_select_indices(self, indices: Any) -> None:
        """Copies only the rows that move, which must each come from past the new end."""
        for row, source in enumerate(indices):
            if source != row:
                self._store[:, row] = self._store[:, source]
        self._rows = len(indices)
        self._expose()


def _resumed(prompt: tuple[int, ...], memory: Memory) -> tuple[int, Any]:
    """The longest remembered prompt that this one continues: its length, and a cache of it."""
    known = [old for old in memory if len(old) < len(prompt) and prompt[: len(old)] == old]
    cache = DynamicCache()
    if not known:
        return 0, cache
    longest = max(known, key=len)
    for index, layer in enumerate(memory[longest].layers):
        cache.update(layer.keys, layer.values, index)
    return len(longest), cache


def _read_prompts(
    model: Any, prompts: Sequence[tuple[int, ...]], room: int, memory: Memory
) -> tuple[torch.Tensor, Any]:
    """Each prompt's next-token logits, and one cache for all of them."""
    read = {}
    for prompt in dict.fromkeys(prompts):
        start, earlier = _resumed(prompt, memory)
        read[prompt] = model(
            input_ids=torch.tensor([prompt[start:]], device=model.device),
            cache=earlier,
            use_cache=True,
            logits_to_keep=1,
        )
    memory.clear()
    memory.update({prompt: output.cache for prompt, output in read.items()})
    outputs = [read[prompt] for prompt in prompts]
    cache = DynamicCache()
    cache.layers = [
        _RoomyLayer(layers, room)
        for layers in zip(*(output.cache.layers for output in outputs), strict=True)
    ]
    return torch.cat([output.logits[:, -1] for output in outputs]), cache


def _closing_gaps(going: list[int]) -> list[int]:
    """The rows that go on, with the last ones moved into the places of those that ended."""
    last = [row for row in going if row >= len(going)]
    return [row if row in going else last.pop() for row in range(len(going))]


@torch.no_grad()
def sample(
    model: Any,
    prompts: Sequence[Sequence[int]],
    max_tokens: int,
    temperature: float,
    stop_ids: Collection[int],
    memory: Memory | None = None,
) -> list[list[int]]:
    """Draw from the model's whole distribution, as GRPO assumes. Temperature 0 is greedy.

    A prompt that continues one in `memory` is read from there on, and then takes its place.
    """
    keys = [tuple(prompt) for prompt in prompts]
    logits, cache = _read_prompts(model, keys, max_tokens, {} if memory is None else memory)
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
        going = _closing_gaps([at for at, row in enumerate(rows) if row[-1] not in stop_ids])
        if not going or len(rows[0]) >= max_tokens:
            return completions
        if len(going) < len(rows):
            rows, tokens, mask = [rows[at] for at in going], tokens[going], mask[going]
            cache.batch_select_indices(going)
        positions = mask.sum(1, keepdim=True)
        mask = torch.nn.functional.pad(mask, (0, 1), value=True)
        logits = model(
            input_ids=tokens,
            attention_mask=mask,
            position_ids=positions,
            cache=cache,
            use_cache=True,
        ).logits[:, -1]
