"""Plays a GRPO step's episodes, and gives TRL their tokens and their rewards."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from statistics import fmean
from typing import Any

from sparring.client.policies.base import Policy, Reply, Request
from sparring.client.policies.local import LocalPolicy
from sparring.client.rollout import play_episodes
from sparring.client.space import Space
from sparring.errors import SparringError
from sparring.models import Episode
from sparring.training import processes
from sparring.training.algorithms import vllm
from sparring.training.algorithms.samplers import FixedSampler, Reset
from sparring.training.algorithms.trajectories import Transcript
from sparring.training.settings import Settings

# Gives the factor by which each episode's return is scaled, or None to leave it out.
Scaling = Callable[[list[Episode]], list[float | None]]


@dataclass
class Rollouts:
    """TRL's `rollout_func`. Its prompts are reset options as JSON, repeated for each group.

    TRL's groups all have one size, the largest. The places that a smaller group leaves have no
    reward, so TRL leaves them out, as it does an unscored episode.
    """

    space: Space
    settings: Settings
    policy: LocalPolicy
    episodes: list[Episode] = field(default_factory=list)
    partners: Mapping[str, Policy] = field(default_factory=dict)
    sampler: FixedSampler = field(default_factory=FixedSampler)
    scaling: Scaling | None = None
    _transcripts: dict[int, Transcript] = field(default_factory=dict)
    _groups: list[list[tuple[Episode, float | None]]] = field(default_factory=list)
    _engine: Any = None

    @cached_property
    def _difficulties(self) -> dict[str, str]:
        return {task.task_id: task.difficulty for task in self.space.catalog(self.settings.game)}

    def group_size(self, reset: Reset) -> int:
        if not self.settings.rollouts:
            return self.settings.group_size
        difficulty = self._difficulties.get(reset.get("task_id", ""), "")
        return self.settings.rollouts.get(difficulty, self.settings.group_size)

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        """The policy's replies, each sampled from the very tokens that will be trained on."""
        policy = self.policy
        transcripts = [self._transcripts.setdefault(id(r.episode), Transcript()) for r in requests]
        prompts = [
            transcript.read(policy.tokenizer, request.messages, policy.stop_ids())
            for transcript, request in zip(transcripts, requests, strict=True)
        ]
        if self._engine:
            replies = vllm.complete(self._engine, policy.tokenizer, prompts)
        else:
            replies = policy.complete(requests, prompts)
        for transcript, reply in zip(transcripts, replies, strict=True):
            transcript.write(reply.token_ids)
        return replies

    def _play_part(self, resets: list[Reset]) -> list[tuple[Episode, Transcript | None]]:
        self._transcripts = {}
        seats = {**self.partners, self.settings.role: self}
        episodes = play_episodes(self.space, self.settings.game, resets, seats, strict=False)
        return [(episode, self._transcripts.get(id(episode))) for episode in episodes]

    def _play(self, resets: list[Reset]) -> None:
        role, sizes = self.settings.role, list(map(self.group_size, resets))
        each = [reset for reset, size in zip(resets, sizes, strict=True) for _ in range(size)]
        played = processes.shared(each, self._play_part)
        self.episodes = [episode for episode, _ in played]
        self._transcripts = {id(episode): tokens for episode, tokens in played if tokens}
        if not any(episode.scored for episode in self.episodes):
            raise SparringError(f"no rollout of a GRPO step was scored: {self.episodes[0].error}")
        factors = self.scaling(self.episodes) if self.scaling else [1.0] * len(self.episodes)
        # A role that never had a move has nothing to be paid for.
        paid = (
            (episode, episode.returns[role] * factor)
            if episode.scored and factor is not None and id(episode) in self._transcripts
            else (episode, None)
            for episode, factor in zip(self.episodes, factors, strict=True)
        )
        self._groups = [list(islice(paid, size)) for size in sizes]
        for reset, group in zip(resets, self._groups, strict=True):
            if wins := [episode.success[role] for episode, reward in group if reward is not None]:
                self.sampler.record(reset, fmean(wins))

    def __call__(self, prompts: list[str], trainer: Any) -> dict[str, Any]:
        self._engine = trainer.vllm_generation if self.settings.vllm else None
        prompts = processes.gathered(prompts)
        places = len(prompts) // self.settings.groups_per_step
        self._play([self.sampler.choose(json.loads(prompt)) for prompt in prompts[::places]])
        # TRL needs tokens even for an empty place.
        stop = [self.policy.tokenizer.eos_token_id]
        empty = Transcript(stop, stop, [0])
        rows: list[tuple[Transcript, float | None]] = []
        for group in self._groups:
            rows += [(self._transcripts.get(id(episode), empty), paid) for episode, paid in group]
            rows += [(empty, None)] * (places - len(group))
        rows = processes.own_part(rows)
        return {
            "prompt_ids": [row.prompt for row, _ in rows],
            "completion_ids": [row.completion for row, _ in rows],
            "env_mask": [[bit * (paid is not None) for bit in row.mask] for row, paid in rows],
            "logprobs": None,
            "episode_return": [paid for _, paid in rows],
        }

    def metrics(self) -> dict[str, Any]:
        """The figures of reward are None for a step in which the role never had a move."""
        role = self.settings.role
        groups = [[paid for _, paid in group if paid is not None] for group in self._groups]
        returns = [paid for group in groups for paid in group]
        wins = [e.success[role] for group in self._groups for e, paid in group if paid is not None]
        return {
            "mean_reward": fmean(returns) if returns else None,
            "min_reward": min(returns, default=None),
            "max_reward": max(returns, default=None),
            "success_rate": fmean(wins) if wins else None,
            "equal_reward_groups": fmean(len(set(group)) <= 1 for group in groups),
            "group_rewards": [fmean(group) for group in groups if group],
            "group_sizes": list(map(len, self._groups)),
            "unscored": sum(not episode.scored for episode in self.episodes),
        }
