"""Log-probabilities of many sequences on a CPU, with each distinct token read once."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from more_itertools import chunked, ilen, longest_common_prefix

from sparring.client.inference.cpu import in_lanes, lanes
from sparring.client.inference.tree_attention import (
    Activations,
    PrefixTree,
    reads_trees,
    tree_logits,
    tree_mode,
)
from sparring.training import processes
from sparring.training.algorithms.settings import TrainerSettings
from sparring.training.algorithms.trajectories import TokenSequence

# A tree's activations take about 2 MB a token in a 135M model.
_LARGEST_TREE = 768
# Each tree's gradient is held until these have all ended, so that they are summed in one order.
_TREES_AT_ONCE = 16
# A pass of its own for the start that all trees share must save at least so many tokens.
_LEAST_SAVING = 96
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True, order=True)
class WeightedSequence:
    """The loss has `weight` times the log-probability of its masked tokens, `copies` times over.

    `sampled` has the log-probabilities that another engine gave those tokens, if one sampled them.
    """

    sequence: TokenSequence
    weight: float
    copies: int = 1
    sampled: tuple[float, ...] = ()


def trains_on_trees(model: Any, settings: TrainerSettings) -> bool:
    """The backward pass is then our own, which no loss scaler or other process would see."""
    return settings.share_prompts and processes.count() == 1 and reads_trees(model)


class Trunk:
    """The start that all of a step's trees share, such as a system prompt, which is read once.

    The trees attend to `states`, which are cut off from the trunk's graph. Their gradients are
    summed, and go back through the trunk last.
    """

    def __init__(self, model: Any, tokens: Sequence[int], activations: Activations | None) -> None:
        tree, self.size = PrefixTree(), len(tokens)
        self._attached: list[torch.Tensor] = []
        tree_logits(model, tree, tree.add(tokens), [], self, activations)
        self.states = [states.detach().requires_grad_() for states in self._attached]

    def update(self, layer: int, nodes: torch.Tensor, states: torch.Tensor, size: int) -> Any:
        if len(self._attached) == layer:  # This is the trunk's own pass.
            self._attached.append(states[: self.size])
            return states
        return torch.cat([self.states[layer], states])

    def gradients(self, weights: list[Any], of_states: list[Any]) -> Sequence[torch.Tensor]:
        return torch.autograd.grad(self._attached, weights, of_states, materialize_grads=True)


class TreeBatch:
    """Each trained token has the summed weight of the sequences that write it after that node."""

    def __init__(self, activations: Activations | None = None) -> None:
        self.tree, self.activations = PrefixTree(), activations
        self.trunk: Trunk | None = None
        self._totals: dict[tuple[int, int], tuple[float, int]] = {}

    def add(self, row: WeightedSequence) -> None:
        tokens, mask = row.sequence.tokens, row.sequence.mask
        # Nothing follows the last token, so it need not be read.
        nodes = self.tree.add(tokens[:-1])
        for node, token, is_trained in zip(nodes, tokens[1:], mask[1:], strict=True):
            if is_trained:
                weight, copies = self._totals.get((node, token), (0.0, 0))
                self._totals[node, token] = weight + row.weight * row.copies, copies + row.copies

    def drop_cancelled(self) -> bool:
        """Drops the tokens whose weights cancel, such as one that a whole group wrote.

        Returns whether any is left to train.
        """
        self._totals = {n: pair for n, pair in self._totals.items() if abs(pair[0]) > _NEGLIGIBLE}
        return bool(self._totals)

    @property
    def weights(self) -> torch.Tensor:
        return torch.tensor([weight for weight, _ in self._totals.values()])

    @property
    def copies(self) -> torch.Tensor:
        return torch.tensor([copies for _, copies in self._totals.values()])

    @property
    def stem(self) -> list[int]:
        """The tokens that all of its sequences start with, and whose logits it does not need."""
        tree, first_wanted = self.tree, min(node for node, _ in self._totals)
        forks = (parent + 1 for node, parent in enumerate(tree.parents) if parent != node - 1)
        return tree.tokens[: min(first_wanted, *forks, len(tree))]

    def log_probs(self, model: Any, temperature: float = 1.0) -> torch.Tensor:
        """One for each trained token, in the order of `weights`. It needs `tree_mode`."""
        before, tokens = zip(*self._totals, strict=True)
        rows = {node: row for row, node in enumerate(dict.fromkeys(before))}
        nodes = range(self.trunk.size if self.trunk else 0, len(self.tree))
        # What the sampler computed is of no use to a reference policy, which has no gradients.
        activations = self.activations if torch.is_grad_enabled() else None
        logits = tree_logits(model, self.tree, nodes, list(rows), self.trunk, activations).float()
        log_probs = torch.log_softmax(logits if temperature == 1 else logits / temperature, -1)
        return log_probs[[rows[node] for node in before], list(tokens)]


def _shared_length(sequences: Iterable[Sequence[int]]) -> int:
    return ilen(longest_common_prefix(sequences))


def tree_batches(
    rows: Iterable[WeightedSequence], activations: Activations | None = None
) -> list[TreeBatch]:
    """Trees of a like size that fill the lanes, the largest first.

    A cut between two sequences repeats what they share, so a tree may grow by that much instead.
    """
    ordered = sorted(rows)
    sequences = [row.sequence.tokens for row in ordered]
    trunk = _shared_length(sequences) if sequences else 0
    shared = [trunk, *map(_shared_length, pairwise(sequences))]
    total = sum(map(len, sequences)) - sum(shared)
    target = total / (lanes() * max(math.ceil(total / (lanes() * _LARGEST_TREE)), 1))
    batches: list[TreeBatch] = []
    for row, repeated in zip(ordered, shared, strict=False):
        added = len(row.sequence.tokens) - repeated
        if not batches or len(batches[-1].tree) + added / 2 > target + repeated:
            batches.append(TreeBatch(activations))
        batches[-1].add(row)
    return sorted(batches, key=lambda batch: -len(batch.tree))


def _trunk_of(model: Any, trees: Sequence[TreeBatch]) -> Trunk | None:
    tokens = list(longest_common_prefix(tree.stem for tree in trees)) if trees else []
    if len(tokens) * (len(trees) - 1) < _LEAST_SAVING:
        return None
    return Trunk(model, tokens, trees[0].activations)


def backward(
    model: Any, trees: Sequence[TreeBatch], loss_of: Callable[[TreeBatch], torch.Tensor]
) -> torch.Tensor:
    """Sets the adapter's gradient to that of the trees' summed loss, and returns that loss."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    total = torch.zeros(())
    with tree_mode(model):
        trunk = _trunk_of(model, trees)
        inputs = weights + (trunk.states if trunk else [])

        def differentiate(tree: TreeBatch) -> tuple[torch.Tensor, Sequence[torch.Tensor]]:
            tree.trunk = trunk
            loss = loss_of(tree)
            tree.trunk = None
            return loss.detach(), torch.autograd.grad(loss, inputs, materialize_grads=True)

        # With no tree the gradient is zero, as in TRL. None would skip Adam's update.
        gradients = [torch.zeros_like(one) for one in inputs]
        # Two long sequences at once would double the memory, and one keeps every core busy.
        longest = max((len(batch.tree) for batch in trees), default=0)
        is_long = longest - (trunk.size if trunk else 0) > 1.5 * _LARGEST_TREE
        for some in chunked(trees, 1 if is_long else _TREES_AT_ONCE):
            for loss, parts in in_lanes(differentiate, some):
                torch._foreach_add_(gradients, list(parts))
                total += loss
    gradients, of_states = gradients[: len(weights)], gradients[len(weights) :]
    if trunk:
        torch._foreach_add_(gradients, list(trunk.gradients(weights, of_states)))
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient
    return total
