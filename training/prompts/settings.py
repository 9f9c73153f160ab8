"""What a prompt-tuning run is told."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from sparring.training.settings import PRESETS

SMALL_MODEL = f"hf:{PRESETS['cpu'].model}"


class TuneSettings(BaseModel):
    """Each step tries `candidates` prompts (GEPA: a parent and its child) on `customers`.

    `max_episodes` caps all of the agent's episodes, those of validation and test included.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    method: Literal["grpo", "gepa"]
    game: str = "support"
    agent: str = SMALL_MODEL
    adapter: str | None = None
    writer: str = SMALL_MODEL
    start_prompt: str | None = None
    steps: int = Field(default=4, ge=0)
    candidates: int = Field(default=4, ge=2)
    customers: PositiveInt = 4
    validation_episodes: PositiveInt = 16
    test_episodes: PositiveInt = 30
    max_episodes: PositiveInt | None = None
    # Without it, an endpoint's own limit holds, and one reply that never ends stalls a whole batch.
    agent_tokens: PositiveInt | None = None
    writer_tokens: PositiveInt = 128
    learning_rate: PositiveFloat = 1e-4
    seed: int = Field(default=0, ge=0, lt=2**32)
    options: dict[str, Any] = {}
