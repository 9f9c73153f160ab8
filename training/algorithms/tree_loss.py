"""Log-probabilities of many sequences on a CPU, with each distinct token read once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from more_itertools import chunked

from sparring.client.inference.cpu import in_lanes, lanes
from sparring.client.inference.tree_attention import PrefixTree, reads_trees, tree_logits, tree_mode
from sparring.training import processes
from sparring.training.algorithms.settings import TrainerSettings
from sparring.training.algorithms.trajectories import TokenSequence

# A tree's activations take about 2 MB a token in a 135M model.
_LARGEST_TREE = 768
# Each tree's gradient is held until these have all ended, so that they are summed in one order.
_TREES_AT_ONCE = 16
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


class TreeBatch:
    """Each trained token is a node, with the summed weight of the sequences that pass through."""

    def __init__(self) -> None:
        self.tree = PrefixTree()
        self._totals: dict[int, tuple[float, int]] = {}

    def add(self, row: WeightedSequence) -> None:
        for node, is_trained in zip(
            self.tree.add(row.sequence.tokens), row.sequence.mask, strict=True
        ):
            if is_trained:
                weight, copies = self._totals.get(node, (0.0, 0))
                self._totals[node] = weight + row.weight * row.copies, copies + row.copies

    def drop_cancelled(self) -> bool:
        """Drops the nodes whose weights cancel, such as a token that a whole group wrote.

        Returns whether any node is left to train.
        """
        self._totals = {n: pair for n, pair in self._totals.items() if abs(pair[0]) > _NEGLIGIBLE}
        return bool(self._totals)

    @property
    def weights(self) -> torch.Tensor:
        return torch.tensor([weight for weight, _ in self._totals.values()])

    @property
    def copies(self) -> torch.Tensor:
        return torch.tensor([copies for _, copies in self._totals.values()])

    def log_probs(self, model: Any, temperature: float = 1.0) -> torch.Tensor:
        """One for each trained node, in the order of `weights`. It needs `tree_mode`."""
        tree = self.tree
        parents = [tree.parents[node] for node in self._totals]
        rows = {parent: row for row, parent in enumerate(dict.fromkeys(parents))}
        logits = tree_logits(model, tree, range(len(tree)), list(rows)).float()
        log_probs = torch.log_softmax(logits if temperature == 1 else logits / temperature, -1)
        return log_probs[[rows[p] for p in parents], [tree.tokens[node] for node in self._totals]]


def tree_batches(rows: Iterable[WeightedSequence]) -> list[TreeBatch]:
    """A tree for each family of sequences that share a long prefix, the largest first.

    With only one lane to fill, small families share a tree, so the weights are read less often.
    """
    smallest = _LARGEST_TREE // 3 if lanes() == 1 else 0
    batches: list[TreeBatch] = []
    previous: tuple[int, ...] = ()
    for row in sorted(rows):
        tokens = row.sequence.tokens
        half = min(len(tokens) // 2 + 1, row.sequence.mask.index(True))
        largest = _LARGEST_TREE if tokens[:half] == previous[:half] else smallest
        if not batches or len(batches[-1].tree) > largest:
            batches.append(TreeBatch())
        batches[-1].add(row)
        previous = tokens
    return sorted(batches, key=lambda batch: -len(batch.tree))


def backward(
    model: Any, trees: Sequence[TreeBatch], loss_of: Callable[[TreeBatch], torch.Tensor]
) -> torch.Tensor:
    """Sets the adapter's gradient to that of the trees' summed loss, and returns that loss."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    total = torch.zeros(())

    def differentiate(tree: TreeBatch) -> tuple[torch.Tensor, Sequence[torch.Tensor]]:
        loss = loss_of(tree)
        return loss.detach(), torch.autograd.grad(loss, weights, materialize_grads=True)

    # With no tree the gradient is zero, as in TRL. None would skip Adam's update.
    gradients = [torch.zeros_like(weight) for weight in weights]
    # Two long sequences at once would double the memory, and one keeps every core busy.
    is_long = any(len(batch.tree) > 1.5 * _LARGEST_TREE for batch in trees)
    with tree_mode(model):
        for some in chunked(trees, 1 if is_long else _TREES_AT_ONCE):
            for loss, parts in in_lanes(differentiate, some):
                torch._foreach_add_(gradients, list(parts))
                total += loss
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient
    return total
