"""Log-probabilities of many sequences on a CPU, with each distinct token read once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from sparring.client.inference.prefix_tree import PrefixTree
from sparring.client.inference.tree_attention import reads_trees, tree_logits, tree_mode
from sparring.training import processes
from sparring.training.algorithms.trajectories import TokenSequence
from sparring.training.settings import Settings

# A tree is closed past the first size if the next sequence has little in common with it, and past
# the second whatever comes next. Its activations take about 2 MB a token in a 135M model.
_GOOD_SIZE, _LARGEST_SIZE = 256, 1280
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True, order=True)
class WeightedSequence:
    """The loss has `weight` times the log-probability of its masked tokens, `copies` times over."""

    sequence: TokenSequence
    weight: float
    copies: int = 1


def trains_on_trees(model: Any, settings: Settings) -> bool:
    """The backward pass is then our own, which no loss scaler or other process would see."""
    is_alone = processes.count() == 1 and not settings.vllm
    return settings.share_prompts and is_alone and reads_trees(model)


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

    def drop_cancelled(self) -> None:
        """Advantages sum to zero, so a token that the whole group wrote needs no logits."""
        self._totals = {n: pair for n, pair in self._totals.items() if abs(pair[0]) > _NEGLIGIBLE}

    def __len__(self) -> int:
        return len(self._totals)

    @property
    def weights(self) -> torch.Tensor:
        return torch.tensor([weight for weight, _ in self._totals.values()])

    @property
    def copies(self) -> torch.Tensor:
        return torch.tensor([copies for _, copies in self._totals.values()])

    def log_probs(self, model: Any, temperature: float = 1.0) -> torch.Tensor:
        """One for each trained node, in the order of `weights` and `copies`."""
        tree = self.tree
        parents = [tree.parents[node] for node in self._totals]
        rows = {parent: row for row, parent in enumerate(dict.fromkeys(parents))}
        with tree_mode(model):
            logits = tree_logits(model, tree, range(len(tree)), list(rows)).float()
        log_probs = torch.log_softmax(logits if temperature == 1 else logits / temperature, -1)
        return log_probs[[rows[p] for p in parents], [tree.tokens[node] for node in self._totals]]


def tree_batches(rows: Iterable[WeightedSequence]) -> Iterator[TreeBatch]:
    """Sorting brings together the sequences that share a prefix."""
    batch, previous = TreeBatch(), TokenSequence((), ())
    for row in sorted(rows):
        half = len(row.sequence.tokens) // 2
        is_related = row.sequence.tokens[:half] == previous.tokens[:half]
        if len(batch.tree) > (_LARGEST_SIZE if is_related else _GOOD_SIZE):
            yield batch
            batch = TreeBatch()
        batch.add(row)
        previous = row.sequence
    yield batch
