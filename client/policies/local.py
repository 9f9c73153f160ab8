"""A transformers model in this process, with one LoRA adapter for each role."""

import logging
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from filecmp import cmp
from functools import cached_property
from pathlib import Path
from typing import Any
from zlib import crc32

import torch
from more_itertools import map_reduce
from peft import PeftConfig, PeftModel
from transformers import AutoModelForCausalLM

from sparring.client.inference import four_bits
from sparring.client.inference.chat_format import (
    THINKING_TOKENS,
    ChatFormat,
    Tools,
    budget_for_a_call,
)
from sparring.client.inference.cpu import cpu_has_bf16, pack
from sparring.client.inference.sampling import (
    Completion,
    Sampler,
    batches,
    sampler_for,
    tokens_that_fit,
)
from sparring.client.inference.tree_attention import Activations
from sparring.client.policies.base import Failure, Reply, Request, StopReason
from sparring.client.policies.loading import adapter_folder, load_tokenizer, loading
from sparring.errors import SparringError, UsageError
from sparring.models import Episode, Turn

_BF16_MIN_WIDTH = 256
_LIKELY_REPLIES = 16
_log = logging.getLogger(__name__)


def best_dtype(device: str) -> torch.dtype:
    """The fastest precision of a device. A T4 only emulates bf16, so it gets fp16."""
    if device == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16


def _product_dtype(model: Any, name: str) -> torch.dtype:
    """The precision of a CPU's products. A narrow model gains no speed from bf16."""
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
    A batch holds at most `batch_size` prompts and `batch_tokens` tokens: by default, what fits the
    device's memory.
    """

    model: Any
    tokenizer: Any
    temperature: float = 0.0
    max_tokens: int | None = None
    adapters: Sequence[str] | None = None
    batch_size: int = 64
    thinking: bool = False
    seed: int | None = None
    batch_tokens: int | None = None
    _activations: Activations | None = field(default=None, init=False, repr=False)
    _likely_replies: list[int] = field(default_factory=list, init=False, repr=False)
    # For each role: the episodes that may go on, and the sampler that has read their prompts.
    _in_play: dict[str, tuple[list[Episode], Sampler]] = field(
        default_factory=dict, init=False, repr=False
    )

    @cached_property
    def chat(self) -> ChatFormat:
        return ChatFormat(self.tokenizer, self.thinking)

    @property
    def context_tokens(self) -> int:
        """The most that the model can read and write in one chat."""
        config = self.model.config.get_text_config()
        return getattr(config, "max_position_embeddings", None) or sys.maxsize

    def expect(self, turns: Iterable[Turn]) -> None:
        """A CPU drafts from the commonest of these replies, which changes only its speed."""
        by_reply = sorted(map_reduce(turns, lambda turn: turn.reply).values(), key=len)
        common = (turn for turn, *_ in by_reply[-_LIKELY_REPLIES:])
        self._likely_replies = [
            t for one in common for t in self.chat.reply_ids(one.reply, one.tools)
        ]

    @contextmanager
    def keeping(self, activations: Activations | None) -> Iterator[None]:
        """Within it, a CPU adds its work on each token to `activations`, for a trainer to use."""
        self._activations = activations
        try:
            yield
        finally:
            self._activations = None
            self._in_play.clear()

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
        text = self.chat.reply_text(tokens, tools)
        return Reply(text, prompt, tokens, completion.log_probs, reason)

    def _sampler(self, role: str, episodes: list[Episode]) -> Sampler:
        """Weights may change between episodes, so a sampler serves only those that it began."""
        earlier, sampler = self._in_play.pop(role, ([], None))
        if not (sampler and {*map(id, episodes)} <= {*map(id, earlier)}):
            sampler = sampler_for(self.model, self._activations, self._likely_replies)
        if all(episode and episode.options.get("max_turns") != 1 for episode in episodes):
            self._in_play[role] = episodes, sampler
        return sampler

    def _sample_batch(
        self, requests: Sequence[Request], prompts: Sequence[list[int]], max_tokens: int
    ) -> list[Completion]:
        """If the memory runs out, the batch is halved, and so are those that follow."""
        with suppress(torch.OutOfMemoryError):
            sampler = self._sampler(requests[0].role, [request.episode for request in requests])
            return sampler.sample(prompts, max_tokens, self.temperature, self.stop_ids())
        # Not in an `except`, whose traceback would hold the failed batch's memory.
        tokens, half = max(map(len, prompts)) + max_tokens, len(prompts) // 2
        if not half:
            raise SparringError(f"a chat of {tokens:,} tokens does not fit the GPU's memory")
        self.batch_tokens = half * tokens
        first = self._sample_batch(requests[:half], prompts[:half], max_tokens)
        return first + self._sample_batch(requests[half:], prompts[half:], max_tokens)

    def _sample(
        self, requests: Sequence[Request], prompts: Sequence[list[int]], max_tokens: int
    ) -> list[Completion]:
        done: dict[int, Completion] = {}
        budget = self.batch_tokens or tokens_that_fit(self.model)
        for rows in batches(self.model, prompts, max_tokens, self.batch_size, budget):
            batch = [requests[at] for at in rows], [prompts[at] for at in rows]
            done.update(zip(rows, self._sample_batch(*batch, max_tokens), strict=True))
        return [done[at] for at in range(len(prompts))]

    def reply_tokens(self, request: Request) -> int:
        budget = budget_for_a_call(request.max_tokens) if request.tools else request.max_tokens
        return self.max_tokens or budget + (THINKING_TOKENS if self.thinking else 0)

    def generate(self, requests: Sequence[Request]) -> list[Reply | Failure]:
        """A reply is cut where the context ends, and a prompt that fills the context gets none."""
        prompts, context = self.prompts(requests), self.context_tokens
        if self.seed is not None:
            moves = [(r.episode.key, len(r.episode.turns)) for r in requests if r.episode]
            torch.manual_seed(crc32(repr((self.seed, moves)).encode()))
        wanted = self.reply_tokens(requests[0])
        by_budget = map_reduce(
            range(len(prompts)), lambda at: min(wanted, context - len(prompts[at]))
        )
        answers: dict[int, Reply | Failure] = {}
        with self._playing_as(requests[0].role):
            for budget, rows in by_budget.items():
                if budget < 1:
                    reason = (
                        f"the prompt has {context - budget:,} tokens, and the context {context:,}"
                    )
                    answers |= dict.fromkeys(rows, Failure(reason, context_full=True))
                    continue
                sampled = self._sample(
                    [requests[at] for at in rows], [prompts[at] for at in rows], budget
                )
                for at, completion in zip(rows, sampled, strict=True):
                    answers[at] = self.reply(prompts[at], completion, requests[at].tools)
        return [answers[at] for at in range(len(prompts))]
