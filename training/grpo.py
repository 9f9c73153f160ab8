"""GRPO with TRL. Each rollout is a one-move episode, and its reward comes from the server."""

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer

from sparring.client.policies.base import Reply, Request
from sparring.client.policies.local import LocalPolicy
from sparring.client.rollout import play_episodes
from sparring.client.space import Space
from sparring.errors import SparringError
from sparring.models import Episode
from sparring.training.settings import Settings
from sparring.training.trainers import last_token_logits, run_trainer, trainer_arguments


@dataclass
class Rollouts:
    """TRL's `rollout_func`. Its prompts are reset options as JSON, repeated for each group."""

    space: Space
    settings: Settings
    policy: LocalPolicy
    episodes: list[Episode] = field(default_factory=list)
    _replies: dict[int, Reply] = field(default_factory=dict)

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        """The policy's replies, with a note kept of the tokens that each episode sampled."""
        replies = self.policy.generate(requests)
        self._replies.update(zip((id(r.episode) for r in requests), replies, strict=True))
        return replies

    def __call__(self, prompts: list[str], trainer: Any) -> dict[str, Any]:
        game, role = self.settings.game, self.settings.role
        self._replies = {}
        self.episodes = play_episodes(
            self.space, game, list(map(json.loads, prompts)), {role: self}
        )
        if not any(episode.scored for episode in self.episodes):
            raise SparringError(f"no rollout of a GRPO step was scored: {self.episodes[0].error}")
        # TRL needs tokens even for an episode that never began. With no reward, they are ignored.
        stop = [self.policy.tokenizer.eos_token_id]
        replies = [
            self._replies.get(id(episode), Reply("", stop, stop)) for episode in self.episodes
        ]
        return {
            "prompt_ids": [reply.prompt_ids for reply in replies],
            "completion_ids": [reply.token_ids for reply in replies],
            "logprobs": None,
            "episode_return": [episode.returns.get(role) for episode in self.episodes],
        }

    def metrics(self) -> dict[str, Any]:
        role, size = self.settings.role, self.settings.group_size
        scored = [episode for episode in self.episodes if episode.scored]
        returns = [episode.returns[role] for episode in scored]
        groups = [
            [episode.returns[role] for episode in self.episodes[at : at + size] if episode.scored]
            for at in range(0, len(self.episodes), size)
        ]
        return {
            "mean_reward": fmean(returns),
            "min_reward": min(returns),
            "max_reward": max(returns),
            "success_rate": fmean(episode.success[role] for episode in scored),
            "equal_reward_groups": fmean(len(set(group)) <= 1 for group in groups),
            "group_rewards": [fmean(group) for group in groups if group],
            "unscored": len(self.episodes) - len(scored),
        }


def server_reward(episode_return: list[float | None], **_: Any) -> list[float | None]:
    """None leaves an unscored episode out of its group.

    A multiple of a power of two averages exactly. Without that, a group of equal rewards has
    rounding errors for advantages, which Adam scales up into a step.
    """
    return [None if paid is None else round(paid * 2**14) / 2**14 for paid in episode_return]


class OneSequenceGRPOTrainer(GRPOTrainer):
    """TRL's loss, for a micro-batch of one sequence, without the work that cannot change it."""

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        # With no KL term, a rollout that earned just its group's mean has no gradient.
        if self.beta == 0 and not inputs["advantages"].any():
            return torch.zeros((), device=inputs["advantages"].device, requires_grad=True)
        return super().compute_loss(model, inputs, *args, **kwargs)

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: Any,
        attention_mask: Any,
        logits_to_keep: int,
        *_: Any,
        **__: Any,
    ) -> Any:
        logits = last_token_logits(model, input_ids, attention_mask, logits_to_keep)
        log_probs = torch.log_softmax(logits.float() / self.temperature, -1)
        chosen = log_probs.gather(-1, input_ids[:, -logits_to_keep:, None])[..., 0]
        return chosen, torch.special.entr(log_probs.detach().exp()).sum(-1), None


def reinforce(
    model: Any,
    tokenizer: Any,
    space: Space,
    resets: Sequence[dict[str, Any]],
    settings: Settings,
    report: Callable[[int, dict[str, Any], list[Episode]], None],
) -> None:
    """`resets` has one entry for each group."""
    rollouts = Rollouts(space, settings, LocalPolicy(model, tokenizer, settings.temperature))
    batch = settings.groups_per_step * settings.group_size
    prompts = [{"prompt": json.dumps({**options, "max_turns": 1})} for options in resets]
    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are using 'rollout_func'")
        config = GRPOConfig(
            **trainer_arguments(settings, model, batch, scratch),
            max_steps=settings.grpo_steps,
            learning_rate=settings.grpo_learning_rate,
            num_generations=settings.group_size,
            temperature=settings.temperature,
            max_completion_length=space.game(settings.game).reply_tokens[settings.role],
            # Scaling by the group would make a crumb of partial credit count as much as a success.
            scale_rewards="none",
            shuffle_dataset=False,
        )
        kind = OneSequenceGRPOTrainer if settings.micro_batch == 1 else GRPOTrainer
        trainer = kind(
            model,
            server_reward,
            config,
            train_dataset=Dataset.from_list(prompts),
            processing_class=tokenizer,
            rollout_func=rollouts,
        )
        run_trainer(
            trainer,
            lambda step, logs: report(
                step, {**rollouts.metrics(), "grad_norm": logs["grad_norm"]}, rollouts.episodes
            ),
        )
