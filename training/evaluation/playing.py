"""The one loop that plays an evaluation's episodes, whether of a game or of a user's own file."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from contextlib import closing
from functools import cached_property
from typing import Any, ClassVar

from sparring import jobs
from sparring.client.policies.base import Policy
from sparring.client.policies.specs import PolicySpec, make_policies
from sparring.client.rollout import DEFAULT_CONCURRENCY, EpisodeRunner, Rollout
from sparring.client.space import Space
from sparring.client.tasks import draw_episodes, pinned
from sparring.models import Episode
from sparring.training import identity
from sparring.training.evaluation.evaluate import Evaluation, summarise
from sparring.training.evaluation.progress import Progress

_EPISODES_PER_REPORT = 32
_log = logging.getLogger(__name__)


class EvalJob(ABC):
    """Episodes to play, and the policies that play them. `role` has the headline figures."""

    # Facts that may change while the job is unfinished, since stored work stays true.
    may_differ: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        specs: Mapping[str, PolicySpec],
        base_url: str | None,
        policies: Mapping[str, Policy],
        role: str,
        split: str,
    ) -> None:
        self.specs, self._base_url, self._policies = specs, base_url, policies
        self.role, self.split = role, split
        self.concurrency = max(
            (spec.concurrency or DEFAULT_CONCURRENCY for spec in specs.values()), default=1
        )

    @abstractmethod
    def _task_facts(self) -> dict[str, Any]:
        """The part of the identity that says what is played."""

    @abstractmethod
    def _rollouts(self) -> list[Rollout]:
        """One for each episode, not yet begun."""

    @abstractmethod
    def _play(
        self, rollouts: list[Rollout], policies: Mapping[str, Policy]
    ) -> Generator[list[Rollout], None, None]:
        """Yields rollouts as they end."""

    def _kept(self, stored: Episode, planned: Episode) -> Episode:
        """What stands for an episode that an earlier start has finished."""
        return stored

    def _policy_facts(self) -> dict[str, Any]:
        """The part of the identity that says who plays."""
        return identity.policy_facts(self.specs, self._base_url)

    def _described_policies(self) -> dict[str, dict[str, Any]]:
        return {role: spec.described(self._policies[role]) for role, spec in self.specs.items()}

    @cached_property
    def identity(self) -> jobs.Identity:
        return jobs.identity(split=self.split, **self._task_facts(), **self._policy_facts())

    def play(self, progress: Progress) -> list[Episode]:
        """Every episode, in order. Only those that `progress` lacks are played."""
        progress.begin(self.identity, self.may_differ)
        rollouts, left = self._rollouts(), []
        for rollout in rollouts:
            if stored := progress.episodes.get(rollout.episode.key):
                rollout.episode = self._kept(stored, rollout.episode)
            else:
                left.append(rollout)
        done = reported = len(rollouts) - len(left)
        with closing(self._play(left, progress.recording(self._policies))) as playing:
            for ended in playing:
                progress.add([rollout.episode for rollout in ended])
                done += len(ended)
                if done - reported >= _EPISODES_PER_REPORT:
                    _log.info("Played %d of %d episodes", done, len(rollouts))
                    reported = done
        return [rollout.episode for rollout in rollouts]

    def evaluate(self, progress: Progress) -> Evaluation:
        episodes = self.play(progress)
        result = summarise(episodes, self.role, self.split, self._described_policies())
        result.job = progress.job
        return result


class GameJob(EvalJob):
    """`count` resets of a game's split, each played `samples` times."""

    def __init__(
        self,
        space: Space,
        game: str,
        split: str,
        count: int,
        seed: int,
        options: dict[str, Any],
        specs: Mapping[str, PolicySpec],
        base_url: str | None = None,
        samples: int = 1,
    ) -> None:
        info = space.game(game).under(options)
        built_in = [
            spec.policy
            for role, spec in specs.items()
            if spec.policy in (*info.players, *info.cheats[role])
        ]
        space.check_answer_key(game, split, options, built_in)
        resets = draw_episodes(space, game, split, count, seed, options)
        space.reset(game, resets[0])  # A bad option is the user's mistake, not a lost episode.
        self._space, self._game, self._samples = space, game, samples
        self._resets = pinned(space, game, resets)
        self._facts = {
            "game": game,
            "episodes": count,
            "samples": samples,
            "seed": seed,
            "options": options,
            "rules_version": info.rules_version,
            "tasks": identity.tasks_digest(self._resets),
        }
        role = info.default_role if info.default_role in specs else next(iter(specs))
        super().__init__(
            specs, base_url, make_policies(space, info, specs, base_url, seed), role, split
        )

    def _task_facts(self) -> dict[str, Any]:
        return self._facts

    def _rollouts(self) -> list[Rollout]:
        return [Rollout.of(self._game, r, n) for r in self._resets for n in range(self._samples)]

    def _play(
        self, rollouts: list[Rollout], policies: Mapping[str, Policy]
    ) -> Generator[list[Rollout], None, None]:
        runner = EpisodeRunner(self._space, self._game, policies, self.concurrency, strict=False)
        return runner.play(rollouts)
