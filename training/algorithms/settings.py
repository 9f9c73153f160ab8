"""What SFT and GRPO are each told. A run's `Settings` holds both, so it serves as either."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt


class TrainerSettings(BaseModel):
    """One forward pass takes at most `micro_batch` sequences, and `micro_batch_tokens` tokens.

    A longer sequence goes alone. Both change memory and speed only.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    device: Literal["cpu", "cuda"]
    seed: int = Field(default=0, ge=0, lt=2**32)
    micro_batch: PositiveInt = 1
    micro_batch_tokens: PositiveInt = 8192
    # On a CPU, train on a prefix tree in place of TRL's padded batches.
    share_prompts: bool = True


class SftStepSettings(TrainerSettings):
    sft_steps: int = Field(ge=0)
    sft_batch: PositiveInt
    sft_learning_rate: PositiveFloat


class GrpoSettings(TrainerSettings):
    """grpo.py explains these. `role` is the one whose success is logged."""

    role: str = "assistant"
    grpo_steps: int = Field(ge=0)
    grpo_learning_rate: PositiveFloat
    temperature: PositiveFloat = 1.0
    kl_weight: float = Field(default=0.0, ge=0)
    hard_task_boost: bool = False
    wins_only: bool = False
    min_reward_gap: float = Field(default=0.0, ge=0)
    vllm: bool = False
    vllm_memory_share: float = Field(default=0.3, gt=0, lt=1)
    # By default, the model's whole context, or as much of it as that memory holds.
    vllm_context_tokens: PositiveInt | None = None
    # A `vllm serve` to sample from, in place of an engine on the training GPU.
    vllm_server_url: str | None = None
