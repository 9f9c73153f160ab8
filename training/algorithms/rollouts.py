"""Plays the episodes of a GRPO step, and turns them into groups of trajectories."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from more_itertools import map_reduce, split_into

from sparring.client.policies.base import Failure, Policy, Reply, Request
from sparring.client.rollout import Rollout, play_rollouts
from sparring.client.space import Space
from sparring.client.tasks import Reset
from sparring.errors import SparringError
from sparring.models import Episode
from sparring.training import processes
from sparring.training.algorithms.trajectories import Group, Trajectory
from sparring.training.settings import Settings

# Gives the factor by which each episode's return is scaled, or None to leave it out.
Scaling = Callable[[list[Episode]], list[float | None]]


@dataclass(frozen=True)
class GreedyOpening:
    """A group's rollouts share their first `moves`, which so cost one rollout and teach nothing."""

    moves: int
    greedy: Policy
    sampling: Policy

    def generate(self, requests: Sequence[Request]) -> list[Reply | Failure]:
        def is_opening(at: int) -> bool:
            request = requests[at]
            return sum(turn.role == request.role for turn in request.episode.turns) < self.moves

        answers: dict[int, Reply | Failure] = {}
        for opening, rows in map_reduce(range(len(requests)), is_opening).items():
            policy = self.greedy if opening else self.sampling
            answers.update(zip(rows, policy.generate([requests[at] for at in rows]), strict=True))
        return [answers[at] for at in range(len(requests))]


@dataclass
class GroupPlayer:
    """`resets` has an entry for each group of each step. `partners` play the other open roles."""

    space: Space
    settings: Settings
    resets: Sequence[Reset]
    partners: Mapping[str, Policy] = field(default_factory=dict)
    scaling: Scaling | None = None

    @cached_property
    def _difficulties(self) -> dict[str, str]:
        tasks = self.space.catalog(self.settings.game, tools=self.settings.options.get("tools"))
        return {task.task_id: task.difficulty for task in tasks}

    def group_size(self, reset: Reset) -> int:
        if not self.settings.rollouts:
            return self.settings.group_size
        difficulty = self._difficulties.get(reset.get("task_id", ""), "")
        return self.settings.rollouts.get(difficulty, self.settings.group_size)

    def _trajectory(self, rollout: Rollout, factor: float | None) -> Trajectory:
        episode, role = rollout.episode, self.settings.role
        # A reply that never reached the server has no turn.
        moves = zip(episode.turns, rollout.replies, strict=False)
        replies = [reply for turn, reply in moves if turn.role == role]
        if not (episode.scored and replies) or factor is None:
            return Trajectory(replies, None, episode)
        return Trajectory(replies, episode.returns[role] * factor, episode)

    def play(self, resets: Sequence[Reset], policy: Policy) -> list[Group]:
        """A group for each reset."""
        game, role = self.settings.game, self.settings.role
        sizes = list(map(self.group_size, resets))
        each = [reset for reset, size in zip(resets, sizes, strict=True) for _ in range(size)]
        policies = {**self.partners, role: policy}

        def play(part: list[Reset]) -> list[Rollout]:
            return play_rollouts(
                self.space, game, part, policies, len(each), strict=False, skip_long_prompts=True
            )

        played = processes.shared(each, play, main_only=bool(self.settings.vllm_server_url))
        episodes = [rollout.episode for rollout in played]
        if not any(episode.scored for episode in episodes):
            raise SparringError(f"no rollout of a GRPO step was scored: {episodes[0].error}")
        factors = self.scaling(episodes) if self.scaling else [1.0] * len(episodes)
        return list(split_into(map(self._trajectory, played, factors), sizes))

    def play_step(self, steps_taken: int, policy: Policy) -> list[Group]:
        count = self.settings.groups_per_step
        limit = {} if self.settings.mode == "multi-turn" else {"max_turns": 1}
        return self.play([r | limit for r in self.resets[steps_taken * count :][:count]], policy)
