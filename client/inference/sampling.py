"""Chooses how a model is sampled, and samples any model that the fast path cannot run."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList

from sparring.client.inference.tree_attention import reads_trees
from sparring.client.inference.tree_sampling import Completion, TreeSampler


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


def sampler_for(model: Any) -> Sampler:
    return TreeSampler(model) if reads_trees(model) else BatchSampler(model)
