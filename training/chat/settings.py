"""What fine-tuning on a file is told."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from sparring.training.chat.validate import DEFAULT_MAX_LENGTH
from sparring.training.settings import PRESETS


class SftSettings(BaseModel):
    """`steps`, if given, overrides `epochs`. `role` names the adapter.

    Left out, `role` is the one that the rows name, and the others follow the machine.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    data: str
    model: str = PRESETS["cpu"].model
    role: str | None = Field(default=None, pattern=r"^\w[\w-]{0,63}$")
    steps: PositiveInt | None = None
    epochs: PositiveFloat = 1.0
    batch_size: PositiveInt = 2
    learning_rate: PositiveFloat = 5e-4
    max_length: int = Field(default=DEFAULT_MAX_LENGTH, ge=2)
    held_out: float = Field(default=0.05, ge=0, lt=1)
    lora_rank: PositiveInt = 16
    micro_batch: PositiveInt | None = None
    load_in_4bit: bool = False
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: Literal["cpu", "cuda"] | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
