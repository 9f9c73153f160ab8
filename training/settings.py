"""What a training run is told, and the presets that fill it in."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt


class Preset(BaseModel):
    """`micro_batch` is the sequences in one forward pass. It changes memory and speed only."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str
    device: Literal["cpu", "cuda"]
    lora_rank: PositiveInt = 16
    micro_batch: PositiveInt
    eval_episodes: PositiveInt
    sft_steps: int = Field(ge=0)
    sft_batch: PositiveInt
    sft_learning_rate: PositiveFloat
    grpo_steps: int = Field(ge=0)
    groups_per_step: PositiveInt
    group_size: int = Field(ge=2)
    grpo_learning_rate: PositiveFloat
    temperature: PositiveFloat = 1.0


PRESETS = {
    "cpu": Preset(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        device="cpu",
        micro_batch=1,
        eval_episodes=120,
        sft_steps=150,
        sft_batch=2,
        sft_learning_rate=7e-4,
        grpo_steps=10,
        groups_per_step=2,
        group_size=8,
        grpo_learning_rate=1e-4,
    ),
    # Apache-licensed, strong at code for its size, and 3 GB in fp16.
    "gpu": Preset(
        model="Qwen/Qwen2.5-Coder-1.5B-Instruct",
        device="cuda",
        micro_batch=4,
        eval_episodes=300,
        sft_steps=60,
        sft_batch=16,
        sft_learning_rate=2e-4,
        grpo_steps=100,
        groups_per_step=4,
        group_size=8,
        grpo_learning_rate=2e-5,
    ),
}


class Settings(Preset):
    """`options` are reset options for every episode. `role` is the seat that is trained."""

    game: str
    role: str
    seed: int = Field(0, ge=0, lt=2**32)
    eval_split: Literal["validation", "test"] = "test"
    options: dict[str, Any] = {}
