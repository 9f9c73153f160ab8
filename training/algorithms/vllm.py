"""Hands GRPO's sampling to the vLLM engine that TRL's trainer holds and keeps in step."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from sparring.client.policies.base import Reply
from sparring.errors import UsageError
from sparring.training.settings import Settings

# The correction needs vLLM's log-probability for each token, and the environment's have none.
VLLM_ARGUMENTS: dict[str, Any] = {
    "use_vllm": True,
    "vllm_mode": "colocate",
    "vllm_importance_sampling_correction": False,
}


def check_vllm(settings: Settings) -> None:
    if settings.role == "all":
        raise UsageError("--vllm trains one role at a time: each phase would start another engine")
    if settings.load_in_4bit:
        raise UsageError("--vllm cannot be used with --load-in-4bit: it would sample other weights")
    if not find_spec("vllm"):
        raise UsageError("--vllm needs its package, and a GPU: pip install 'trl[vllm]'")


def complete(engine: Any, tokenizer: Any, prompts: Sequence[list[int]]) -> list[Reply]:
    completions = engine.generate(prompts=list(prompts), images=None, num_generations=1)[1]
    return [
        Reply(tokenizer.decode(tokens, skip_special_tokens=True), prompt, list(tokens))
        for prompt, tokens in zip(prompts, completions, strict=True)
    ]
