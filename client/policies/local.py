"""A transformers model in this process, with one LoRA adapter for each role."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from filecmp import cmp
from functools import cached_property
from pathlib import Path
from typing import Any
from zlib import crc32

import torch
from more_itertools import chunked, flatten, map_reduce
from peft import PeftConfig, PeftModel
from transformers import AutoModelForCausalLM

from sparring.client.inference import four_bits
from sparring.client.inference.chat_format import (
    THINKING_TOKENS,
    ChatFormat,
    Tools,
    room_for_a_call,
)
from sparring.client.inference.packed import cpu_has_bf16, pack
from sparring.client.inference.sampling import Sampler, sampler_for
from sparring.client.inference.tree_attention import reads_trees
from sparring.client.inference.tree_sampling import Completion
from sparring.client.policies.adapter_files import adapter_folder
from sparring.client.policies.base import Reply, Request, StopReason
from sparring.client.policies.loading import load_tokenizer, loading
from sparring.errors import UsageError
from sparring.models import Episode

_BF16_MIN_WIDTH = 256
_log = logging.getLogger(__name__)


def best_dtype(device: str) -> torch.dtype:
    """A T4 only emulates bf16, so it gets fp16."""
    if device == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16


def _product_dtype(model: Any, name: str) -> torch.dtype:
    """For a CPU. A narrow model gains no speed from bf16, and so keeps its precision."""
    if name == "auto":
        is_wide = model.get_input_embeddings().embedding_dim >= _BF16_MIN_WIDTH
        return torch.bfloat16 if is_wide and cpu_has_bf16() else torch.float32
    if name == "float32" or (name == "bfloat16" and cpu_has_bf16()):
        return getattr(torch, name)  # type: ignore[no-any-return]
    raise UsageError(f"this processor has no fast {name}: use the dtype auto or float32")


def load_model(
    name: str, device: str | None = None, four_bit: bool = False, dtype: str | None = None
) -> tuple[Any, Any]:
    """The model and its tokenizer, from the Hub or a folder.

    `dtype` is `auto`, `float32`, `bfloat16` or `float16`. On a CPU the model stays in fp32, and
    giving one packs its weights for products of that type: only an adapter may be trained then.
    """
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    stored = best_dtype(device)
    if device != "cpu" and dtype not in (None, "auto"):
        if dtype == "bfloat16" and stored != torch.bfloat16:
            raise UsageError("this GPU has no bfloat16: use the dtype auto or float16")
        stored = getattr(torch, str(dtype))
    more = four_bits.loading_arguments(device, stored) if four_bit else {}
    tokenizer = load_tokenizer(name)
    with loading(f"the model {name!r}"):
        model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=stored, **more)
    if four_bit:
        return four_bits.kept_trainable(model), tokenizer
    if dtype and device == "cpu":
        pack(model, _product_dtype(model, dtype))
    return model.to(device), tokenizer


def _are_different(one: str, other: str) -> bool | None:
    """Whether two models differ, or None where a folder's name cannot tell."""
    if one.lower() == other.lower():
        return False
    files = [sorted(Path(name).glob("*.safetensors")) for name in (one, other)]
    if all(files):
        return len(files[0]) != len(files[1]) or not all(map(cmp, *files))
    on_hub = [name.count("/") == 1 and name[0] not in "./" for name in (one, other)]
    return True if all(on_hub) and not any(files) else None


def _check_base(location: str, made_for: str, name: str) -> None:
    """Models of one shape take each other's adapters with no error, and then play badly."""
    verdict = _are_different(made_for, name)
    if verdict:
        raise UsageError(
            f"the adapter {location!r} was made for {made_for}, not {name}: use hf:{made_for}"
        )
    if verdict is None:
        _log.warning("The adapter %s was made for %s: is %s the same?", location, made_for, name)


def load_adapters(model: Any, adapters: Mapping[str, str]) -> Any:
    """Add each role's adapter, under that role's name."""
    for role, location in adapters.items():
        folder = str(adapter_folder(location, role))
        with loading(f"the adapter {location!r}"):
            made_for = PeftConfig.from_pretrained(folder).base_model_name_or_path
        if made_for and model.name_or_path:
            _check_base(location, made_for, model.name_or_path)
        try:
            with four_bits.bitsandbytes_only_if_in_use():
                if isinstance(model, PeftModel):
                    model.load_adapter(folder, adapter_name=role)
                else:
                    model = PeftModel.from_pretrained(model, folder, adapter_name=role)
        except (RuntimeError, ValueError):
            raise UsageError(
                f"the adapter {location!r} was made for {made_for}, and does not fit this model"
            ) from None
    return model


@dataclass
class LocalPolicy:
    """`adapters` lists the roles that have one of their own name. The others play the bare model.

    With `adapters=None`, the model plays as it stands. With a `seed`, what is sampled for a batch
    does not depend on the batches before it, so a resumed evaluation equals an unbroken one.
    """

    model: Any
    tokenizer: Any
    temperature: float = 0.0
    max_tokens: int | None = None
    adapters: Sequence[str] | None = None
    batch_size: int = 64
    thinking: bool = False
    seed: int | None = None
    # For each role: the episodes that may go on, and the sampler that has read their prompts.
    _in_play: dict[str, tuple[list[Episode], Sampler]] = field(
        default_factory=dict, init=False, repr=False
    )

    @cached_property
    def chat(self) -> ChatFormat:
        return ChatFormat(self.tokenizer, self.thinking)

    @contextmanager
    def _playing_as(self, role: str) -> Iterator[None]:
        was_training = self.model.training
        self.model.eval()
        try:
            if not self.adapters:
                yield
            elif role in self.adapters:
                self.model.set_adapter(role)
                yield
            else:
                with self.model.disable_adapter():
                    yield
        finally:
            self.model.train(was_training)

    def stop_ids(self) -> set[int]:
        configured = self.model.generation_config.eos_token_id
        listed = configured if isinstance(configured, list) else [configured]
        return {self.chat.end_of_turn, self.tokenizer.eos_token_id, *listed} - {None}

    def prompts(self, requests: Sequence[Request]) -> list[list[int]]:
        # The rollouts of a group hold the very same list of messages.
        distinct = {id(request.messages): request for request in requests}
        encoded = {key: self.chat.prompt_ids(r.messages, r.tools) for key, r in distinct.items()}
        return [encoded[id(request.messages)] for request in requests]

    def reply(self, prompt: list[int], completion: Completion, tools: Tools = None) -> Reply:
        tokens = completion.tokens
        reason: StopReason = "stop" if tokens and tokens[-1] in self.stop_ids() else "length"
        text = self.chat.reply_text(tokens, tools, prompt)
        return Reply(text, prompt, tokens, completion.log_probs, reason)

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        return self.complete(requests, self.prompts(requests))

    def _batches(self, prompts: Sequence[list[int]]) -> list[list[int]]:
        """The prompts' indices, by length. In a tree, copies of a prompt take no more room."""
        order = sorted(range(len(prompts)), key=lambda at: len(prompts[at]))
        if not reads_trees(self.model):
            return list(chunked(order, self.batch_size))
        copies = map_reduce(order, lambda at: tuple(prompts[at])).values()
        return [list(flatten(batch)) for batch in chunked(copies, self.batch_size)]

    def _sampler(self, role: str, episodes: list[Episode]) -> Sampler:
        """Weights may change between episodes, so a sampler serves only those that it began."""
        earlier, sampler = self._in_play.pop(role, ([], None))
        if not (sampler and {*map(id, episodes)} <= {*map(id, earlier)}):
            sampler = sampler_for(self.model)
        if all(episode and episode.options.get("max_turns") != 1 for episode in episodes):
            self._in_play[role] = episodes, sampler
        return sampler

    def complete(self, requests: Sequence[Request], prompts: Sequence[list[int]]) -> list[Reply]:
        """Reply to each request from these very tokens."""
        role, tools, stop_ids = requests[0].role, requests[0].tools, self.stop_ids()
        room = room_for_a_call(requests[0].max_tokens) if tools else requests[0].max_tokens
        max_tokens = self.max_tokens or room + THINKING_TOKENS * self.thinking
        completions: dict[int, Completion] = {}
        if self.seed is not None:
            moves = [(r.episode.key, len(r.episode.turns)) for r in requests if r.episode]
            torch.manual_seed(crc32(repr((self.seed, moves)).encode()))
        with self._playing_as(role):
            for batch in self._batches(prompts):
                sampler = self._sampler(role, [requests[at].episode for at in batch])
                sampled = sampler.sample(
                    [prompts[at] for at in batch], max_tokens, self.temperature, stop_ids
                )
                completions.update(zip(batch, sampled, strict=True))
        return [self.reply(prompt, completions[at], tools) for at, prompt in enumerate(prompts)]
