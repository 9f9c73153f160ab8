"""Evolves the prompt with the `gepa` library, which reflects on transcripts and their rewards."""

import logging
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from sparring.client.policies.base import Failure, Request
from sparring.client.policies.specs import PolicySpec, make_policies
from sparring.client.tasks import Reset
from sparring.errors import SparringError
from sparring.models import Episode
from sparring.training.prompts.arena import FAILED_REWARD, OPTION, Arena, Trial
from sparring.training.prompts.report import conversation

# The library's own template is longer than a small model's whole reply.
_TEMPLATE = (
    "An agent had these instructions:\n```\n<curr_param>\n```\n"
    "Here is how it did:\n```\n<side_info>\n```\n"
    "Write better instructions, of at most {max_chars} characters, between ``` marks."
)
_log = logging.getLogger(__name__)


class GepaWriter:
    """It is the library's adapter, its reflecting model, its stopper and its logger."""

    propose_new_texts = None

    def __init__(self, arena: Arena, base_url: str | None) -> None:
        self._arena, settings = arena, arena.settings
        # An endpoint's own limit holds, which leaves a reasoning model tokens to think with.
        budget = settings.writer_tokens if settings.writer.startswith("hf:") else None
        spec = {arena.role: PolicySpec(settings.writer, temperature=1.0, max_tokens=budget)}
        (self._writer,) = make_policies(
            arena.space, arena.game, spec, base_url, settings.seed
        ).values()
        self._trials: list[Trial] = []
        self._error: str | None = None

    def evaluate(
        self, batch: list[Reset], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch[Episode, Episode | None]:
        arena = self._arena
        if batch == arena.validation:
            trial = arena.validate(candidate[OPTION], arena.step + bool(self._trials))
        else:
            (trial,) = arena.compare([candidate[OPTION]], batch)
            self._trials.append(trial)
        if trial.failure:
            return EvaluationBatch([None] * len(batch), [FAILED_REWARD] * len(batch), [])
        # The library needs a score for each. The others' mean moves no comparison.
        scores = [episode.returns.get(arena.role, trial.reward) for episode in trial.episodes]
        return EvaluationBatch(list(trial.episodes), scores, trial.episodes)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        def feedback(episode: Episode) -> dict[str, str]:
            parts = [turn.breakdown.get(self._arena.role, {}) for turn in episode.turns]
            rewards = ", ".join(f"{name} {value:+.2f}" for p in parts for name, value in p.items())
            outcome = f"Outcome: {episode.outcome}. Reward: {rewards or 'none'}."
            return {
                "Conversation": conversation(episode, self._arena.game.training.marked_turn),
                "Feedback": outcome,
            }

        return {OPTION: [feedback(e) for e in eval_batch.trajectories if e.scored]}

    def _reflect(self, prompt: Any) -> str:
        return str(self._arena.journal.once(self._arena.step, lambda: self._write(prompt)))

    def _write(self, prompt: Any) -> str:
        arena = self._arena
        if arena.settings.writer.startswith("hf:"):
            import torch

            # It then samples alike, whether or not the run was resumed before this step.
            torch.manual_seed(Random(f"{arena.settings.seed} {arena.step}").getrandbits(32))
        nowhere = Episode(game=arena.game.name, task_id="", options={"max_turns": 1})
        messages = [{"role": "user", "content": prompt}]
        request = Request(arena.role, messages, arena.settings.writer_tokens, nowhere)
        (reply,) = self._writer.generate([request])
        if isinstance(reply, Failure):
            self._error = reply.reason  # The library would swallow it, and go on spending.
            raise SparringError(reply.reason)
        self._error = None
        return reply.text

    def _should_stop(self, gepa_state: Any) -> bool:
        """Called before each step, so the one before it is recorded here."""
        arena, settings = self._arena, self._arena.settings
        if self._error:
            raise SparringError(f"the writer failed: {self._error}")
        if self._trials:
            arena.record_step(self._trials, self._trials[-1])
            self._trials = []
        cost = 2 * settings.customers + settings.validation_episodes
        return arena.step >= settings.steps or not arena.affords(cost)

    def log(self, message: str) -> None:
        _log.debug(message)

    def optimise(self) -> None:
        arena = self._arena
        adapter: Any = self
        optimize(
            {OPTION: arena.start},
            arena.training,
            arena.validation,
            adapter,
            reflection_lm=self._reflect,
            reflection_prompt_template=_TEMPLATE.format(max_chars=arena.max_chars),
            reflection_minibatch_size=arena.settings.customers,
            skip_perfect_score=False,
            stop_callbacks=self._should_stop,
            logger=self,
            seed=arena.settings.seed,
        )
