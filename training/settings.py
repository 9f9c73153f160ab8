"""What a training run is told, and the presets that fill it in."""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from sparring.client.inference.chat_format import THINKING_TOKENS, budget_for_a_call
from sparring.errors import UsageError
from sparring.training.algorithms.settings import GrpoSettings, SftStepSettings

if TYPE_CHECKING:
    from sparring.models import GameInfo


class Preset(SftStepSettings, GrpoSettings):
    """The model and the sizes of a run, whatever its game."""

    model: str
    lora_rank: PositiveInt = 16
    eval_episodes: PositiveInt
    groups_per_step: PositiveInt
    group_size: int = Field(ge=2)
    # The first moves of a rollout that are greedy, and so the same in its whole group.
    greedy_moves: int = Field(default=0, ge=0)
    # The level of the built-in tasks to play when no filter is given.
    difficulty: str = "any"
    # The token budget on levels whose replies are short. An untrained model fills any budget.
    easy_reply_tokens: PositiveInt | None = None
    equal_sources: bool = True
    # SFT takes the teacher's shortest episodes, out of this many times as many.
    curriculum: PositiveInt = 1
    # With several roles:
    partner_sft_share: PositiveFloat = 1.0
    rounds: PositiveInt = 3
    trial_rollouts: int = Field(default=8, ge=2)
    control: bool = True
    # SFT takes no more of the teacher's episodes than this, and repeats them as needed.
    max_teacher_episodes: PositiveInt | None = None
    # Reset options under which the model plays better. SFT learns its wins there, in one move each.
    self_teaching: dict[str, Any] = Field(default={})
    # How many times GRPO is checked on validation tasks, and on at most how many.
    validations: int = Field(default=0, ge=0)
    validation_episodes: PositiveInt = 100
    # GRPO's steps between checkpoints. SFT takes ten times as many.
    checkpoint_every: PositiveInt | None = 1
    checkpoint_minutes: PositiveFloat | None = None
    # The whole run ends within this time.
    minutes: float | None = Field(default=None, gt=0, le=100_000)


PRESETS = {
    "cpu": Preset(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        device="cpu",
        micro_batch=1,
        eval_episodes=120,
        sft_steps=150,
        sft_batch=2,
        sft_learning_rate=7e-4,
        # After long SFT, the few steps that a CPU has time for teach nothing.
        grpo_steps=0,
        groups_per_step=2,
        group_size=8,
        grpo_learning_rate=1e-4,
        validations=1,
        validation_episodes=48,
    ),
    "cpu-grpo": Preset(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        device="cpu",
        micro_batch=1,
        eval_episodes=120,
        easy_reply_tokens=112,
        max_teacher_episodes=24,
        sft_steps=24,
        sft_batch=2,
        sft_learning_rate=7e-4,
        grpo_steps=240,
        groups_per_step=4,
        group_size=16,
        grpo_learning_rate=3e-4,
        hard_task_boost=True,
        validations=3,
        validation_episodes=64,
        checkpoint_every=10,
        minutes=18.5,
    ),
    # Trained for code and tool calls, and about twice as slow as the 135M model.
    "cpu-granite": Preset(
        model="ibm-granite/granite-4.0-350m",
        device="cpu",
        lora_rank=8,
        eval_episodes=64,
        sft_steps=70,
        sft_batch=2,
        sft_learning_rate=4e-4,
        grpo_steps=30,
        groups_per_step=4,
        group_size=8,
        grpo_learning_rate=1e-4,
        validations=1,
        validation_episodes=24,
        checkpoint_every=5,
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
        validations=4,
        # One takes 440 MB, and on Google Drive a deleted file still counts.
        checkpoint_every=None,
        checkpoint_minutes=20,
    ),
}


# With `minutes`, more steps than a run could take, and evaluations that leave time to train.
_GRPO_STEPS_A_MINUTE, _EVAL_EPISODES_A_MINUTE = 60, 10
# For a preset that relies on SFT, in a run that has none.
_GRPO_STEPS_WITHOUT_SFT = 30


def preset_values(name: str, game: "GameInfo", mode: str, role: str) -> dict[str, Any]:
    """The preset, with what the game changes in it for all runs, for this mode and this role."""
    if name not in PRESETS:
        raise UsageError(f"unknown preset {name!r}: use {', '.join(PRESETS)}")
    values = PRESETS[name].model_dump()
    if values["easy_reply_tokens"] and game.training.short_levels:
        values["difficulty"] = game.training.short_levels[-1]  # Its budget is made for those.
    for key in (name, f"{name}/{mode}", f"{name}/{role}"):
        values |= game.presets.get(key, {})
    if values["minutes"] and values["device"] == "cpu":
        from sparring.client.inference.cpu import cpu_has_bf16  # It loads torch.

        values["minutes"] *= 1 if cpu_has_bf16() else 1.5
    if not (game.has_teacher or values["self_teaching"]):
        values["sft_steps"] = 0
    return values


def _fitted(values: dict[str, Any], minutes: float, role: str) -> dict[str, Any]:
    """One role's GRPO goes on for as long as there is time."""
    episodes = min(values["eval_episodes"], math.ceil(minutes * _EVAL_EPISODES_A_MINUTE))
    steps = values["grpo_steps"] if role == "all" else math.ceil(minutes * _GRPO_STEPS_A_MINUTE)
    return values | {"eval_episodes": episodes, "grpo_steps": steps}


class Settings(Preset):
    """`options` are reset options for every episode. `role` is the one that is trained, or `all`.

    `rollouts` gives the size of a GRPO group by difficulty, in place of `group_size`. `sources`
    narrows training and evaluation, and `include` training alone.
    """

    game: str
    role: str
    preset: str | None = None
    eval_split: Literal["validation", "test"] = "test"
    options: dict[str, Any] = Field(default={})
    mode: Literal["one-step", "multi-turn"] | None = None
    rollouts: dict[str, Annotated[int, Field(ge=2, le=1024)]] = Field(default={})
    sources: list[str] = Field(default=[])
    include: list[str] = Field(default=[])
    load_in_4bit: bool = False
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    thinking: bool = False
    # In place of the token budget that the game gives a reply.
    max_reply_tokens: PositiveInt | None = None

    @classmethod
    def from_preset(cls, name: str, game: "GameInfo", /, **changes: Any) -> "Settings":
        """What `sparring train` would use. A group is sized by difficulty unless it is given."""
        game = game.under(changes.get("options") or {})
        role = changes.get("role") or game.default_role
        for_role = game.presets.get(name, {}) | game.presets.get(f"{name}/{role}", {})
        mode = changes.get("mode") or for_role.get("mode") or next(iter(game.training_modes))
        values = preset_values(name, game, mode, role)
        has_one_size = "group_size" in changes or name in ("cpu-grpo", "cpu-granite")
        values.setdefault("rollouts", {} if has_one_size else game.training.group_sizes)
        if changes.keys() & {"model", "sft_steps", "grpo_steps"}:
            values["minutes"] = None  # The preset's limit must not cut short what was asked for.
        chosen = changes | {"game": game.name, "role": role, "mode": mode, "preset": name}
        options = values.get("options", {}) | changes.get("options", {})
        chosen["options"] = options
        if changes.get("thinking") or options.get("tools"):
            values["max_reply_tokens"] = None  # The preset's budget is for a plain reply.
        settings = cls.model_validate(values | chosen)
        if not (settings.sft_steps or values["grpo_steps"]):
            values["grpo_steps"] = _GRPO_STEPS_WITHOUT_SFT
            settings = cls.model_validate(values | chosen)
        if settings.minutes and "minutes" in changes:
            return cls.model_validate(_fitted(values, settings.minutes, role) | chosen)
        return settings

    def reply_tokens(self, declared: int, short_levels: Collection[str] = ()) -> int:
        """The token budget of a reply for which the game declares `declared`."""
        if self.max_reply_tokens:
            return self.max_reply_tokens
        budget = declared
        if self.easy_reply_tokens and self.options.get("difficulty") in short_levels:
            budget = min(budget, self.easy_reply_tokens)
        if self.options.get("tools"):
            budget = budget_for_a_call(budget)
        return budget + THINKING_TOKENS if self.thinking else budget
