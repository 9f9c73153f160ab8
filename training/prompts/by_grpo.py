"""Trains a prompt-writing model with GRPO. A group is several prompts on the same customers."""

from dataclasses import asdict
from typing import Any

from transformers import set_seed

from sparring.client.policies.base import Failure, Policy, Reply, Request
from sparring.client.policies.local import LocalPolicy, load_model
from sparring.errors import SparringError, UsageError
from sparring.models import Episode
from sparring.training.algorithms.adapters import RoleAdapters
from sparring.training.algorithms.grpo import train_grpo
from sparring.training.algorithms.settings import GrpoSettings
from sparring.training.algorithms.trajectories import Group, Trajectory
from sparring.training.prompts.arena import Arena, Trial

_WRITER, _LORA_RANK = "writer", 16
_BRIEF = (
    "Write a system prompt for an agent. Its job: {job} Its prompt so far: {start}\n"
    "Reply with the new prompt alone."
)
# From each half of the run, so that its middle has a prompt of its own to show.
_FINALISTS_PER_HALF = 2


class GrpoWriter:
    def __init__(self, arena: Arena) -> None:
        self._arena, settings = arena, arena.settings
        kind, _, name = settings.writer.partition(":")
        if kind != "hf":
            raise UsageError("--method grpo trains its writer, so --writer must be hf:MODEL")
        set_seed(settings.seed)
        model, tokenizer = load_model(name, dtype="auto")
        self._settings = GrpoSettings(
            device=model.device.type,
            seed=settings.seed,
            grpo_steps=settings.steps,
            grpo_learning_rate=settings.learning_rate,
        )
        self._adapters = RoleAdapters(model, tokenizer, _LORA_RANK, [_WRITER])
        self._trials: list[Trial] = []

    def _play(self, steps_taken: int, writer: Policy) -> list[Group]:
        arena, settings = self._arena, self._arena.settings
        brief = _BRIEF.format(job=arena.game.description, start=arena.start)
        nowhere = Episode(game=arena.game.name, task_id="", options={"max_turns": 1})
        messages = [{"role": "user", "content": brief}]
        request = Request(_WRITER, messages, settings.writer_tokens, nowhere)

        def write() -> list[dict[str, Any]]:
            written = writer.generate([request] * settings.candidates)
            if isinstance(written[0], Failure):
                raise SparringError(f"the writer failed: {written[0].reason}")
            return list(map(asdict, written))

        replies = [Reply(**reply) for reply in arena.journal.once(arena.step, write)]
        customers = arena.training[arena.step * settings.customers :][: settings.customers]
        self._trials = arena.compare([reply.text.strip() for reply in replies], customers)
        pairs = zip(replies, self._trials, strict=True)
        return [[Trajectory([reply], trial.reward) for reply, trial in pairs]]

    def optimise(self) -> None:
        arena, settings = self._arena, self._arena.settings
        arena.validate(arena.start, 0)

        def cost(steps: int) -> int:
            finalists = min(steps, 2 * _FINALISTS_PER_HALF) * settings.validation_episodes
            return steps * settings.candidates * settings.customers + finalists

        steps = next((n for n in range(settings.steps, 0, -1) if arena.affords(cost(n))), 0)
        if not steps:
            return
        winners: dict[int, Trial] = {}

        def record(step: int, metrics: dict[str, Any], groups: list[Group]) -> None:
            winners[step] = max(self._trials, key=lambda trial: trial.reward)
            arena.record_step(self._trials, winners[step])

        model, tokenizer = self._adapters.model, self._adapters.tokenizer
        writer = LocalPolicy(model, tokenizer, self._settings.temperature, settings.writer_tokens)
        train_grpo(
            writer, self._settings.model_copy(update={"grpo_steps": steps}), self._play, record
        )
        self._adapters.save(_WRITER, arena.folder.adapter(_WRITER))
        middle = (steps + 1) // 2
        for half in (range(1, middle + 1), range(middle + 1, steps + 1)):
            played = [step for step in half if not winners[step].failure]
            for step in sorted(played, key=lambda s: -winners[s].reward)[:_FINALISTS_PER_HALF]:
                arena.validate(winners[step].prompt, step)
