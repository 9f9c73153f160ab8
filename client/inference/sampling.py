"""Samples replies in batches that fit the memory: on a prefix tree, or with `generate`.

On a CPU each distinct token is read once: replies that agree so far are one branch of the tree. A
pass over few tokens costs nearly as much as one over many, so each pass also reads a draft of what
the branch will say next, copied from its earlier text or from likely replies, where such copies
have proved right. A draft changes no reply: every token is still drawn from the model.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np
import psutil
import torch
from more_itertools import flatten, ilen, longest_common_prefix, map_reduce, sliced
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList

from sparring.client.inference.cpu import in_lanes, lanes, product_dtype
from sparring.client.inference.tree_attention import (
    Activations,
    KeyValueCache,
    PrefixTree,
    reads_trees,
    tree_logits,
    tree_mode,
)

_PASS_ROWS = 256
# With fewer rows, a second thread costs more than it saves.
_MIN_ROWS_TO_SHARE = 24
_LONGEST_MATCH = 6
# What a pass costs before its first token, counted in tokens.
_PASS_COSTS = {torch.bfloat16: 30, torch.float32: 20}


@dataclass
class Completion:
    """`log_probs` are those of the sampled tokens, at the sampling temperature."""

    tokens: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)


class Drafter:
    """Copies what followed the longest earlier match of the last tokens, as far as that pays."""

    def __init__(self, pass_cost: int, likely_replies: Sequence[int] = ()) -> None:
        self._pass_cost, self._likely_replies = pass_cost, likely_replies
        # By the match's length: how often its next token was the right one, and how often tried.
        self._right = [length / 2 for length in range(_LONGEST_MATCH + 1)]
        self._tried = [length / 2 + 1 for length in range(_LONGEST_MATCH + 1)]
        self._guesses: dict[int, tuple[int, Sequence[int]]] = {}

    def draft(
        self, node: int, prompt: Sequence[int], said: Sequence[int], branches: int
    ) -> Sequence[int]:
        """A drafted token costs a row. If right, it saves one, and its share of a pass."""
        tokens = [*prompt, *self._likely_replies, *said]
        text = "".join(map(chr, tokens))
        ending = "".join(map(chr, [*prompt[-_LONGEST_MATCH:], *said]))
        for length in range(min(_LONGEST_MATCH, len(ending)), 0, -1):
            if (start := text.rfind(ending[-length:], 0, -1)) >= 0:
                self._guesses[node] = length, tokens[start + length :]
                break
        else:
            return []
        guess, chance = self._guesses[node][1], 1.0
        for size in range(len(guess)):
            matched = min(length + size, _LONGEST_MATCH)
            chance *= self._right[matched] / self._tried[matched]
            if chance * (branches + self._pass_cost) < branches:
                return guess[:size]
        return guess

    def learn(self, node: int, drawn: Sequence[int]) -> None:
        """`drawn` followed the node. A guess counts whether or not it was worth drafting."""
        length, guess = self._guesses.pop(node, (0, ()))
        for at, (guessed, token) in enumerate(zip(guess, drawn, strict=False)):
            matched = min(length + at, _LONGEST_MATCH)
            self._tried[matched] += 1
            if guessed != token:
                return
            self._right[matched] += 1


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

    def __init__(
        self, model: Any, activations: Activations | None = None, likely_replies: Sequence[int] = ()
    ) -> None:
        self._model, self._tree, self._cache = model, PrefixTree(), KeyValueCache()
        self._nodes_read, self._activations = 0, activations
        self._drafter = Drafter(_PASS_COSTS.get(product_dtype(model), 0), likely_replies)

    def _read(self, wanted: set[int], temperature: float) -> dict[int, "_Distribution"]:
        """Reads the new nodes. Returns what may follow each wanted node."""

        def read(nodes: Sequence[int]) -> dict[int, _Distribution]:
            found: dict[int, _Distribution] = {}
            for part in sliced(nodes, _PASS_ROWS):
                here = [node for node in part if node in wanted]
                logits = tree_logits(
                    self._model, self._tree, part, here, self._cache, self._activations
                ).float()
                found.update(zip(here, _distributions(logits, temperature), strict=True))
            return found

        trunk, twigs = self._tree.trunk_and_twigs(self._nodes_read)
        found = read([*sorted(node for node in wanted if node < self._nodes_read), *trunk])
        self._nodes_read = len(self._tree)
        for part in in_lanes(read, _shares(twigs)):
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
                    if said:
                        guess = self._drafter.draft(node, prompts[row], said, len(branches))
                        guess = guess[: max_tokens - len(said) - 1]
                        wanted.update(tree.add(takewhile(lambda t: t not in stop_ids, guess), node))
                after = self._read(wanted, temperature)
                for row, node in list(tips.items()):
                    completion = completions[row]
                    tip, before = node, len(completion.tokens)
                    while row in tips and node in after:
                        chance = 0.0 if chances is None else chances[row, len(completion.tokens)]
                        token, log_prob = after[node].draw(chance)
                        completion.tokens.append(token)
                        completion.log_probs.append(log_prob)
                        if token in stop_ids or len(completion.tokens) == max_tokens:
                            del tips[row]
                        else:
                            node = tips[row] = tree.add([token], node)[0]
                    self._drafter.learn(tip, completion.tokens[before:])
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


class _Draw(LogitsProcessor):
    """Draws each token itself, to keep its log-probability without keeping every logit."""

    def __init__(self, temperature: float) -> None:
        self._temperature = temperature
        self.log_probs: list[torch.Tensor] = []

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if not self._temperature:
            self.log_probs.append(scores.new_zeros(len(scores), 1))
            return scores
        log_probs = torch.log_softmax(scores.float() / self._temperature, -1)
        tokens = torch.multinomial(log_probs.exp(), 1)
        self.log_probs.append(log_probs.gather(-1, tokens))
        return torch.full_like(scores, -torch.inf).scatter(-1, tokens, 0.0)


class BatchSampler:
    """Samples with `generate`, which knows every architecture's cache."""

    def __init__(self, model: Any) -> None:
        self._model = model.get_base_model() if hasattr(model, "get_base_model") else model

    def sample(
        self,
        prompts: Sequence[Sequence[int]],
        max_tokens: int,
        temperature: float,
        stop_ids: Collection[int],
    ) -> list[Completion]:
        model, draw = self._model, _Draw(temperature)
        rows = [torch.tensor(prompt, device=model.device) for prompt in prompts]
        ids = pad_sequence(rows, batch_first=True, padding_side="left")
        mask = pad_sequence(list(map(torch.ones_like, rows)), batch_first=True, padding_side="left")
        # A model's own top-k or repetition penalty would change the distribution that GRPO assumes.
        own, model.generation_config = model.generation_config, GenerationConfig()
        try:
            output = model.generate(
                input_ids=ids,
                attention_mask=mask,
                max_new_tokens=max_tokens,
                eos_token_id=list(stop_ids) or None,
                pad_token_id=0,
                use_cache=True,
                logits_processor=LogitsProcessorList([draw]),
            )
        finally:
            model.generation_config = own
        completions = []
        for tokens, log_probs in zip(
            output[:, ids.shape[1] :].tolist(), torch.cat(draw.log_probs, 1).tolist(), strict=True
        ):
            end = next((at + 1 for at, t in enumerate(tokens) if t in stop_ids), len(tokens))
            completions.append(Completion(tokens[:end], log_probs[:end]))
        return completions


Sampler = TreeSampler | BatchSampler


def sampler_for(
    model: Any, activations: Activations | None = None, likely_replies: Sequence[int] = ()
) -> Sampler:
    if reads_trees(model):
        return TreeSampler(model, activations, likely_replies)
    return BatchSampler(model)


def tokens_that_fit(model: Any) -> int:
    """How many tokens a batch may hold, from the model's widths and the device's memory.

    It goes by the whole memory and not by what is free, so that a run's batches repeat.
    """
    config = model.config.get_text_config()
    width, heads = config.hidden_size, getattr(config, "num_attention_heads", 1)
    head_size = getattr(config, "head_dim", None) or width // heads
    cached = (
        2 * config.num_hidden_layers * head_size * getattr(config, "num_key_value_heads", heads)
    )
    size = model.dtype.itemsize
    if reads_trees(model):  # It reads a few rows at a time, and its cache doubles as it grows.
        bytes_per_token = 2 * cached * size
    else:  # One layer's activations are alive at a time, and an adapter's are in fp32.
        inner = getattr(config, "intermediate_size", None) or 4 * width
        bytes_per_token = cached * size + (inner + width) * (2 * size + 12)
    if model.device.type == "cuda":
        total = torch.cuda.get_device_properties(model.device).total_memory
        memory = (total - model.get_memory_footprint()) // 2
    else:
        memory = psutil.virtual_memory().total // 4
    return max(int(memory // bytes_per_token), 1)


def batches(
    model: Any, prompts: Sequence[Sequence[int]], reply_tokens: int, max_rows: int, max_tokens: int
) -> list[list[int]]:
    """The prompts' indices, by length, in batches of at most `max_tokens` with their replies.

    A padded batch pays for its longest prompt in every row. A tree pays once for a shared start,
    and copies of a prompt count as one row. A prompt over the limit goes alone.
    """
    order, is_tree = (
        sorted(range(len(prompts)), key=lambda at: len(prompts[at])),
        reads_trees(model),
    )
    rows = map_reduce(order, lambda at: tuple(prompts[at]) if is_tree else at).values()
    found: list[list[list[int]]] = []
    tokens = 0
    for copies in rows:
        prompt, batch = prompts[copies[0]], found[-1] if found else []
        alone = len(prompt) + len(copies) * reply_tokens
        if is_tree and batch:
            tokens += alone - ilen(longest_common_prefix([prompt, prompts[batch[-1][0]]]))
        else:
            tokens = alone * (len(batch) + 1)
        if batch and len(batch) < max_rows and tokens <= max_tokens:
            batch.append(copies)
        else:
            found.append([copies])
            tokens = alone
    return [list(flatten(batch)) for batch in found]
