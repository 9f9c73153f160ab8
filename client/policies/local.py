"""A transformers model in this process, with one LoRA adapter for each role."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from filecmp import cmp
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from peft import PeftConfig, PeftModel
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from sparring.client.policies.adapter_files import adapter_folder
from sparring.client.policies.base import Reply, Request
from sparring.client.policies.decoding import sample
from sparring.client.policies.loading import load_tokenizer, loading
from sparring.errors import UsageError
from sparring.models import Episode, Message

_log = logging.getLogger(__name__)


def best_dtype(device: str) -> torch.dtype:
    """A T4 only emulates bf16, so it gets fp16."""
    if device == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16


def _in_four_bits(device: str) -> dict[str, Any]:
    if not find_spec("bitsandbytes"):
        raise UsageError("--load-in-4bit needs its package: pip install bitsandbytes")
    config = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=best_dtype(device)
    )
    place = "cpu" if device == "cpu" else torch.cuda.current_device()
    return {"quantization_config": config, "device_map": {"": place}}


def _kept_trainable(model: Any) -> Any:
    """On a CPU with AVX-512 BF16, bitsandbytes repacks the weights at the first evaluation.

    The kernel that it uses from then on passes no gradient back, so training would go wrong.
    """
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return model


def load_model(name: str, device: str | None = None, four_bit: bool = False) -> tuple[Any, Any]:
    """The model and its tokenizer, from the Hub or a folder."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    more = _in_four_bits(device) if four_bit else {}
    tokenizer = load_tokenizer(name)
    with loading(f"the model {name!r}"):
        model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=best_dtype(device), **more)
    return _kept_trainable(model) if four_bit else model.to(device), tokenizer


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
            if isinstance(model, PeftModel):
                model.load_adapter(folder, adapter_name=role)
            else:
                model = PeftModel.from_pretrained(model, folder, adapter_name=role)
        except (RuntimeError, ValueError):
            raise UsageError(
                f"the adapter {location!r} was made for {made_for}, and does not fit this model"
            ) from None
    return model


def prompt_ids(tokenizer: Any, messages: list[Message]) -> list[int]:
    return list(tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"])


@dataclass
class LocalPolicy:
    """`adapters` lists the roles that have one of their own name. The others play the bare model.

    With `adapters=None`, the model plays as it stands.
    """

    model: Any
    tokenizer: Any
    temperature: float = 0.0
    max_tokens: int | None = None
    adapters: Sequence[str] | None = None
    batch_size: int = 64
    # For each role, and each episode that may go on: the episode, its last prompt and that cache.
    _read: dict[str, dict[int, tuple[Episode, tuple[int, ...], Any]]] = field(
        default_factory=dict, init=False, repr=False
    )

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
        return {
            self.tokenizer.eos_token_id,
            *(configured if isinstance(configured, list) else [configured]),
        }

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        return self.complete(requests, [prompt_ids(self.tokenizer, r.messages) for r in requests])

    def complete(self, requests: Sequence[Request], prompts: Sequence[list[int]]) -> list[Reply]:
        """Reply to each request from these very tokens."""
        role = requests[0].role
        # Weights may change between episodes, so a cache serves only the episode that made it.
        in_play = {id(request.episode) for request in requests}
        earlier = {key: old for key, old in self._read.pop(role, {}).items() if key in in_play}
        read = self._read[role] = {}
        # Prompts of like length share a batch, which keeps its cache small.
        order = sorted(range(len(prompts)), key=lambda at: len(prompts[at]))
        completions: dict[int, list[int]] = {}
        with self._playing_as(role):
            for start in range(0, len(order), self.batch_size):
                batch = order[start : start + self.batch_size]
                keys = [id(requests[at].episode) for at in batch]
                memory = dict(earlier.pop(key)[1:] for key in keys if key in earlier)
                sampled = sample(
                    self.model,
                    [prompts[at] for at in batch],
                    self.max_tokens or requests[0].max_tokens,
                    self.temperature,
                    self.stop_ids(),
                    memory,
                )
                completions.update(zip(batch, sampled, strict=True))
                for at, key in zip(batch, keys, strict=True):
                    episode, prompt = requests[at].episode, tuple(prompts[at])
                    if episode and episode.options.get("max_turns") != 1:
                        read[key] = episode, prompt, memory[prompt]
        return [
            Reply(
                self.tokenizer.decode(completions[at], skip_special_tokens=True),
                prompt,
                completions[at],
            )
            for at, prompt in enumerate(prompts)
        ]
