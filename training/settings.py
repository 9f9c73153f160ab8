"""What a training run is told, and the presets that fill it in."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

if TYPE_CHECKING:
    from sparring.models import GameInfo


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
    kl_weight: float = Field(default=0.0, ge=0)
    sampler: Literal["fixed", "adaptive"] = "fixed"
    # Which built-in tasks to play when no filter is given.
    difficulty: Literal["any", "easy", "medium", "hard"] = "any"
    # Where only easy tasks are played, replies are cut here. An untrained model fills any room.
    easy_reply_tokens: PositiveInt | None = None
    equal_sources: bool = True
    # The warm-up takes the teacher's shortest episodes, out of this many times as many.
    curriculum: PositiveInt = 1
    # With several roles:
    partner_sft_share: PositiveFloat = 1.0
    rounds: PositiveInt = 3
    trial_rollouts: int = Field(default=8, ge=2)
    control: bool = True


ROLLOUTS = {"easy": 8, "medium": 16, "hard": 24}


PRESETS = {
    "cpu": Preset(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        device="cpu",
        micro_batch=1,
        eval_episodes=120,
        sft_steps=150,
        sft_batch=2,
        sft_learning_rate=7e-4,
        # Enough to exercise it. On a CPU, more steps cost minutes and add nothing reliable.
        grpo_steps=2,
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


# What a preset changes for a game, in one mode or with all of its roles, to fit the time.
_CPU_CHANGES: dict[tuple[str, ...], dict[str, Any]] = {
    ("debug", "all"): {
        "difficulty": "easy",
        "easy_reply_tokens": 112,
        "eval_episodes": 100,
        "sft_steps": 80,
        "partner_sft_share": 0.5,
        "trial_rollouts": 4,
    },
    ("sleuth",): {
        "difficulty": "easy",
        "easy_reply_tokens": 80,
        "equal_sources": False,
        "curriculum": 2,
        "sft_steps": 260,
    },
    ("sleuth", "multi-turn"): {"eval_episodes": 100, "sft_steps": 120},
    ("migrate",): {
        "difficulty": "easy",
        "easy_reply_tokens": 112,
        "eval_episodes": 100,
        "sft_steps": 70,
    },
    ("support",): {"eval_episodes": 100, "sft_steps": 240},
    ("migrate", "all"): {"partner_sft_share": 2, "grpo_steps": 1, "rounds": 1},
}


def preset_for(name: str, game: str, mode: str, role: str) -> dict[str, Any]:
    values = PRESETS[name].model_dump()
    for key in [(game,), (game, mode), (game, role)] if name == "cpu" else ():
        values |= _CPU_CHANGES.get(key, {})
    return values


class Settings(Preset):
    """`options` are reset options for every episode. `role` is the seat that is trained, or `all`.

    `rollouts` gives the size of a GRPO group by difficulty, in place of `group_size`. `sources`
    narrows training and evaluation, and `include` training alone.
    """

    game: str
    role: str
    seed: int = Field(0, ge=0, lt=2**32)
    eval_split: Literal["validation", "test"] = "test"
    options: dict[str, Any] = {}
    mode: Literal["one-step", "multi-turn"] | None = None
    rollouts: dict[str, Annotated[int, Field(ge=2, le=1024)]] = {}
    sources: list[str] = []
    include: list[str] = []
    share_prompts: bool = True
    vllm: bool = False
    load_in_4bit: bool = False

    @classmethod
    def from_preset(cls, name: str, game: "GameInfo", /, **changes: Any) -> "Settings":
        """What `sparring train` would use. A group is sized by difficulty unless it is given."""
        role = changes.get("role") or game.default_role
        mode = changes.get("mode") or next(iter(game.training_modes))
        values = preset_for(name, game.name, mode, role)
        values["rollouts"] = {} if "group_size" in changes else ROLLOUTS
        return cls.model_validate(
            values | changes | {"game": game.name, "role": role, "mode": mode}
        )

    def reply_tokens(self, declared: int) -> int:
        is_easy = self.options.get("difficulty") == "easy"
        return min(declared, self.easy_reply_tokens or declared) if is_easy else declared
