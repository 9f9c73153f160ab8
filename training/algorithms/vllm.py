"""Hands GRPO's sampling to the vLLM engine that TRL's trainer holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from sparring.client.inference.sampling import Completion
from sparring.client.policies.base import Reply, Request
from sparring.client.policies.local import LocalPolicy
from sparring.errors import UsageError
from sparring.training.algorithms.settings import GrpoSettings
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
        raise UsageError("--vllm needs its package, and a GPU: pip install 'sparring[vllm]'")


def arguments(settings: GrpoSettings, policy: LocalPolicy) -> dict[str, Any]:
    if not settings.vllm:
        return {}
    return VLLM_ARGUMENTS | {
        "vllm_gpu_memory_utilization": settings.vllm_memory_share,
        "vllm_max_model_length": settings.vllm_context_tokens,
        "generation_kwargs": {"stop_token_ids": sorted(policy.stop_ids())},
    }


@dataclass(frozen=True)
class VllmPolicy:
    """`local` gives the chat format and the stop tokens, and `engine` samples."""

    engine: Any
    local: LocalPolicy

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        prompts = self.local.prompts(requests)
        _, written, log_probs, *_ = self.engine.generate(
            prompts=prompts, images=None, num_generations=1
        )
        # Each position has a list of log-probabilities, with the sampled token's alone in it.
        chosen = [[p[0] or 0.0 for p in row] for row in log_probs or [[]] * len(prompts)]
        return [
            self.local.reply(prompt, Completion(list(tokens), row), requests[0].tools)
            for prompt, tokens, row in zip(prompts, written, chosen, strict=True)
        ]
