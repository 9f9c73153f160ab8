"""Stores shared prefixes once, as a tree, and runs a model on it. A node attends to its path."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import blake2b
from threading import Lock
from typing import Any, Protocol

import numpy as np
import psutil
import torch
from more_itertools import sliced, split_when
from transformers import AttentionInterface

from sparring.client.inference.cpu import layer_outputs, packed_layers, product_dtype

ROOT = -1


class PrefixTree:
    """A node is an index into the lists, and always comes after its parent.

    A node's digest stands for its whole path, and so is the same in every tree.
    """

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.positions: list[int] = []
        self.digests: list[bytes] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def child(self, node: int, token: int) -> int | None:
        return self._children.get((node, token))

    def add(self, tokens: Iterable[int], after: int = ROOT) -> list[int]:
        """The node of each token, in a sequence that continues from the node `after`."""
        nodes = []
        for token in tokens:
            node = self._children.setdefault((after, token), len(self))
            if node == len(self):
                self.tokens.append(token)
                self.parents.append(after)
                self.positions.append(0 if after == ROOT else self.positions[after] + 1)
                before = b"" if after == ROOT else self.digests[after]
                self.digests.append(blake2b(b"%b%d" % (before, token), digest_size=16).digest())
            nodes.append(node)
            after = node
        return nodes

    def path(self, node: int) -> list[int]:
        """The nodes from the start of the sequence to this one."""
        nodes = []
        while node != ROOT:
            nodes.append(node)
            node = self.parents[node]
        return nodes[::-1]

    def trunk_and_twigs(self, first: int) -> tuple[list[int], list[list[int]]]:
        """The nodes from `first` on: those that lead to several leaves, and each leaf's own."""
        leaves: dict[int, list[int] | None] = {}
        for node in reversed(range(first, len(self))):
            twig, parent = leaves.setdefault(node, []), self.parents[node]
            if twig is not None:
                twig.insert(0, node)
            leaves[parent] = None if parent in leaves else twig
        nodes = range(first, len(self))
        twigs = [twig for node in nodes if (twig := leaves[node]) and twig[0] == node]
        return [node for node in nodes if leaves[node] is None], twigs


# In these, tokens meet only in attention, and its only variation is a sliding window.
# A test compares each one with the model's own forward pass.
MODEL_TYPES = frozenset(
    {"gemma3_text", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3"}
)
# Granite 4's type allows Mamba layers and experts, but its dense models have neither.
DENSE_GRANITE_TYPE = "granitemoehybrid"

_NAME = "sparring_tree"
_BLOCK_ROWS = 96
_MIN_CACHE = 1024
# oneDNN compiles a kernel for each number of rows and keys, so few different numbers are used.
_KEY_MULTIPLE = 32
# What a call of attention costs, and what it costs to fetch a key, in products of a row and a key.
_BLOCK_COST, _KEY_COST = 650, 7


def reads_trees(model: Any) -> bool:
    """Whether the fast path can run this model. A GPU is better served by plain batches."""
    config = model.config
    is_dense_granite = (
        config.model_type == DENSE_GRANITE_TYPE
        and not config.num_local_experts
        and all(kind in ("attention", "full_attention") for kind in config.layer_types)
    )
    return model.device.type == "cpu" and (config.model_type in MODEL_TYPES or is_dense_granite)


class EarlierNodes(Protocol):
    """Supplies the keys and values of the ancestors that a pass does not read."""

    def update(self, layer: int, nodes: torch.Tensor, states: torch.Tensor, size: int) -> Any:
        """Given a layer's states for the rows, returns them for all of the tree's `size` nodes."""


class KeyValueCache:
    """Each layer's keys and values, for every node that has been read."""

    def __init__(self) -> None:
        self._layers: dict[int, torch.Tensor] = {}
        self._growing = Lock()

    def update(self, layer: int, nodes: torch.Tensor, states: torch.Tensor, size: int) -> Any:
        with self._growing:
            stored = self._layers.get(layer, states[:0])
            if len(stored) < size:
                grown = states.new_empty(max(2 * size, _MIN_CACHE), *states.shape[1:])
                grown[: len(stored)] = stored
                stored = self._layers[layer] = grown
        return stored.index_copy_(0, nodes, states[: len(nodes)])


class Activations:
    """The linear layers' outputs for the nodes that were sampled, so that training can reuse them.

    They hold only while the weights stay the same. Past a share of the memory, no more are kept.
    """

    def __init__(self) -> None:
        self._rows: dict[bytes, torch.Tensor] = {}
        self._widths: list[int] = []
        self._bytes_left = psutil.virtual_memory().total // 8

    def keep(self, digests: Sequence[bytes], outputs: list[torch.Tensor]) -> None:
        if outputs and self._bytes_left > 0:
            joined = torch.cat(outputs, 1)
            self._bytes_left -= joined.nbytes
            self._widths = [output.shape[1] for output in outputs]
            self._rows.update(zip(digests, joined, strict=True))

    def recall(self, digests: Sequence[bytes]) -> list[torch.Tensor] | None:
        if not all(digest in self._rows for digest in digests):
            return None
        return list(torch.stack([self._rows[digest] for digest in digests]).split(self._widths, 1))


@dataclass(frozen=True)
class _Run:
    """Rows that each continue the one before. They are the end of `path`."""

    rows: int
    path: list[int]


class _Block:
    """Neighbouring rows with much the same ancestors, which share one call of attention."""

    def __init__(self, runs: list[_Run], ancestors: set[int]) -> None:
        keys = np.sort(np.fromiter(ancestors, np.int64))
        self.keys = torch.from_numpy(np.pad(keys, (0, -len(keys) % _KEY_MULTIPLE), "edge"))
        parts = []
        for run in runs:
            positions = np.arange(len(run.path))
            back = positions[-run.rows :, None] - positions
            # How far back each key is from each row. A key that is no ancestor is infinitely far.
            distances = np.full((run.rows, len(self.keys)), np.inf, np.float32)
            distances[:, keys.searchsorted(run.path)] = np.where(back < 0, np.inf, back)
            parts.append(distances)
        self._distances = torch.from_numpy(np.concatenate(parts))
        self.rows = len(self._distances)
        self._masks: dict[int | None, torch.Tensor] = {}

    def mask(self, window: int | None, copies: int, dtype: torch.dtype) -> torch.Tensor:
        if window not in self._masks:
            is_seen = self._distances < (window or torch.inf)
            self._masks[window] = torch.where(is_seen, 0.0, -torch.inf).to(dtype).repeat(copies, 1)
        return self._masks[window]


def _attention_cost(rows: int, keys: int) -> int:
    return _BLOCK_COST + (_KEY_COST + rows) * keys


def _blocks(tree: PrefixTree, nodes: Sequence[int]) -> Iterator[_Block]:
    """A run joins the block before it if that is cheaper, though each row then meets more keys."""
    runs: list[_Run] = []
    rows, ancestors = 0, set[int]()
    for chain in split_when(nodes, lambda before, node: tree.parents[node] != before):
        for part in sliced(chain, _BLOCK_ROWS):
            run = _Run(len(part), tree.path(part[-1]))
            joined = ancestors.union(run.path)
            apart = _attention_cost(rows, len(ancestors)) + _attention_cost(run.rows, len(run.path))
            together = _attention_cost(rows + run.rows, len(joined))
            if runs and (together > apart or rows + run.rows > _BLOCK_ROWS):
                yield _Block(runs, ancestors)
                runs, rows, joined = [], 0, set(run.path)
            runs.append(run)
            rows, ancestors = rows + run.rows, joined
    yield _Block(runs, ancestors)


@dataclass
class _Pass:
    tree: PrefixTree
    nodes: torch.Tensor
    cache: EarlierNodes | None
    dtype: torch.dtype
    blocks: list[_Block] = field(repr=False)


def _attention(
    module: Any, query: Any, key: Any, value: Any, _mask: Any, *, tree_pass: _Pass, **options: Any
) -> tuple[torch.Tensor, None]:
    """An attention function for transformers. Its tensors are [1, heads, rows, head size]."""
    states = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], 1)
    states = states.to(tree_pass.dtype)
    if tree_pass.cache:
        size = len(tree_pass.tree)
        states = tree_pass.cache.update(module.layer_idx, tree_pass.nodes, states, size)
    # The query heads that share a key head become more rows of it, so its keys are read once.
    queries = query[0].to(tree_pass.dtype).unflatten(0, (key.shape[1], -1))
    sharing, blocks, results = queries.shape[1], tree_pass.blocks, []
    for block, rows in zip(blocks, queries.split([b.rows for b in blocks], 2), strict=True):
        keys, values = states.index_select(0, block.keys).permute(1, 2, 0, 3).contiguous()
        mask = block.mask(options.get("sliding_window"), sharing, tree_pass.dtype)
        # torch's fused attention gains nothing from bf16 on a CPU, and plain products do.
        scores = torch.baddbmm(mask, rows.flatten(1, 2), keys.mT, alpha=options["scaling"])
        results.append((scores.softmax(-1) @ values).unflatten(1, (sharing, -1)))
    return torch.cat(results, 2).flatten(0, 1).transpose(0, 1)[None].to(query.dtype), None


AttentionInterface.register(_NAME, _attention)


@contextmanager
def tree_mode(model: Any) -> Iterator[None]:
    """Within it, the model can be given to `tree_logits`, and to nothing else."""
    usual = model.config._attn_implementation
    model.config._attn_implementation = _NAME
    try:
        with packed_layers(model):
            yield
    finally:
        model.config._attn_implementation = usual


def _padded(items: Sequence[int]) -> list[int]:
    multiple = 2 if len(items) <= 16 else 4 if len(items) <= 64 else 8
    return [*items, *list(items[-1:]) * (-len(items) % multiple)]


def tree_logits(
    model: Any,
    tree: PrefixTree,
    nodes: Sequence[int],
    wanted: Sequence[int],
    cache: EarlierNodes | None = None,
    activations: Activations | None = None,
) -> torch.Tensor:
    """Reads `nodes`, and returns the next-token logits after each of those that are `wanted`.

    Their ancestors must be among them or in the cache. With no cache, they are the whole tree.
    A pass without gradients adds to `activations`, and one with gradients uses them.
    """
    rows, row_of = _padded(nodes), {node: row for row, node in enumerate(nodes)}
    blocks, digests = list(_blocks(tree, rows)), [tree.digests[node] for node in rows]
    outputs: list[torch.Tensor] | None = None
    if activations:
        outputs = activations.recall(digests) if torch.is_grad_enabled() else []
    with layer_outputs(outputs):
        logits: torch.Tensor = model(
            input_ids=torch.tensor([[tree.tokens[node] for node in rows]]),
            position_ids=torch.tensor([[tree.positions[node] for node in rows]]),
            logits_to_keep=torch.tensor([row_of[n] for n in _padded(wanted)], dtype=torch.long),
            use_cache=False,
            tree_pass=_Pass(tree, torch.tensor(nodes), cache, product_dtype(model), blocks),
        ).logits
    if activations and outputs:
        activations.keep(digests, outputs)
    return logits.squeeze(0)[: len(wanted)]
