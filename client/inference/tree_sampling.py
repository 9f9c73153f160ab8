"""Samples many replies on a CPU, reading each distinct token once.

Replies that agree so far are one branch of a prefix tree. A pass over few tokens costs nearly as
much as one over many, so each pass also reads a draft of what the branch will say next, copied from
its earlier text. A draft changes no reply: every token is still drawn from the model.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from more_itertools import sliced

from sparring.client.inference.threads import in_parallel, lanes
from sparring.client.inference.tree_attention import (
    KeyValueCache,
    PrefixTree,
    tree_logits,
    tree_mode,
)

_PASS_ROWS = 256
# With fewer rows, a second thread costs more than it saves.
_MIN_ROWS_TO_SHARE = 24
_LONGEST_MATCH = 6
# What a pass costs before its first token, counted in tokens.
_PASS_COST = 30


@dataclass
class Completion:
    """`log_probs` are those of the sampled tokens, at the sampling temperature."""

    tokens: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)


def draft(tokens: Sequence[int], branches: int) -> Sequence[int]:
    """What followed the longest earlier copy of the last tokens. A longer match earns more."""
    text = "".join(map(chr, tokens))
    for length in range(min(_LONGEST_MATCH, len(text) - 1), 0, -1):
        if (start := text.rfind(text[-length:], 0, -1)) >= 0:
            size = round(length**0.5 * (_PASS_COST / branches) ** 0.5)
            return tokens[start + length :][:size]
    return []


def _shares(twigs: list[list[int]]) -> list[list[int]]:
    """The twigs' nodes, in order, as a like number for each thread."""
    total, taken = sum(map(len, twigs)), 0
    shares: list[list[int]] = [[] for _ in range(lanes() if total >= _MIN_ROWS_TO_SHARE else 1)]
    for twig in twigs:
        shares[(taken + len(twig) // 2) * len(shares) // total] += twig
        taken += len(twig)
    return list(filter(None, shares))


class TreeSampler:
    """It keeps all that it has read, so use one only while the model's weights stay the same."""

    def __init__(self, model: Any) -> None:
        self._model, self._tree, self._cache = model, PrefixTree(), KeyValueCache()
        self._nodes_read = 0

    def _read(self, wanted: set[int], temperature: float) -> dict[int, "_Distribution"]:
        """Reads the new nodes. Returns what may follow each wanted node."""

        def read(nodes: Sequence[int]) -> dict[int, _Distribution]:
            found: dict[int, _Distribution] = {}
            for part in sliced(nodes, _PASS_ROWS):
                here = [node for node in part if node in wanted]
                logits = tree_logits(self._model, self._tree, part, here, self._cache).float()
                found.update(zip(here, _distributions(logits, temperature), strict=True))
            return found

        trunk, twigs = self._tree.trunk_and_twigs(self._nodes_read)
        found = read([*sorted(node for node in wanted if node < self._nodes_read), *trunk])
        self._nodes_read = len(self._tree)
        for part in in_parallel(read, _shares(twigs)):
            found |= part
        return found

    @torch.inference_mode()
    def sample(
        self,
        prompts: Sequence[Sequence[int]],
        max_tokens: int,
        temperature: float,
        stop_ids: Collection[int],
    ) -> list[Completion]:
        """Draws from the model's whole distribution, as GRPO assumes. Temperature 0 is greedy."""
        tree, completions = self._tree, [Completion() for _ in prompts]
        # Each token has its own random number, so a reply does not depend on the drafts.
        chances = torch.rand(len(prompts), max_tokens).numpy() if temperature else None
        tips = {row: tree.add(prompt)[-1] for row, prompt in enumerate(prompts)}
        with tree_mode(self._model):
            while tips:
                branches = {node: row for row, node in tips.items()}
                wanted = set(branches)
                for node, row in branches.items():
                    said = completions[row].tokens
                    guess = draft([*prompts[row], *said], len(branches)) if said else []
                    wanted.update(tree.add(guess[: max_tokens - len(said) - 1], node))
                after = self._read(wanted, temperature)
                for row, node in list(tips.items()):
                    completion = completions[row]
                    while row in tips and node in after:
                        chance = 0.0 if chances is None else chances[row, len(completion.tokens)]
                        token, log_prob = after[node].draw(chance)
                        completion.tokens.append(token)
                        completion.log_probs.append(log_prob)
                        if token in stop_ids or len(completion.tokens) == max_tokens:
                            del tips[row]
                        else:
                            node = tips[row] = tree.add([token], node)[0]
        return completions


class _Distribution:
    """One node's next token. The likeliest is tried first, since most draws end there."""

    def __init__(self, likeliest: int, probabilities: Any | None) -> None:
        self._likeliest, self._probabilities = likeliest, probabilities
        self._others: Any = None

    def draw(self, chance: float) -> tuple[int, float]:
        if self._probabilities is None:
            return self._likeliest, 0.0
        token, top = self._likeliest, float(self._probabilities[self._likeliest])
        if chance >= top:
            if self._others is None:
                others = self._probabilities.astype(np.float64)
                others[token] = 0
                self._others = others.cumsum()
            share = (chance - top) / (1 - top)
            token = int(self._others.searchsorted(share * self._others[-1], "right"))
        return token, float(np.log(self._probabilities[token]))


def _distributions(logits: torch.Tensor, temperature: float) -> list[_Distribution]:
    likeliest = logits.numpy().argmax(-1).tolist()
    if not temperature:
        return [_Distribution(token, None) for token in likeliest]
    probabilities = torch.softmax(logits.div_(temperature), -1).numpy()
    return list(map(_Distribution, likeliest, probabilities))
