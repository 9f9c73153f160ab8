"""Plays a split with the policies that a command was given."""

import logging
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sparring.client.policies.base import Policy
from sparring.client.policies.specs import PolicySpec, make_policies
from sparring.client.rollout import DEFAULT_CONCURRENCY, EpisodeRunner, Rollout
from sparring.client.space import Space
from sparring.client.tasks import draw_episodes, pinned
from sparring.models import Episode

if TYPE_CHECKING:
    from sparring.training.store.progress import Progress

_EPISODES_PER_REPORT = 32
_log = logging.getLogger(__name__)


@dataclass
class SplitJob:
    """`count` resets of a split, each played `samples` times."""

    game: str
    split: str
    count: int
    seed: int
    options: dict[str, Any]
    specs: Mapping[str, PolicySpec]
    base_url: str | None = None
    samples: int = 1
    _policies: dict[str, Policy] = field(default_factory=dict, init=False)

    def described_policies(self) -> dict[str, dict[str, Any]]:
        return {role: spec.described(self._policies.get(role)) for role, spec in self.specs.items()}

    def _draw(self, space: Space) -> list[dict[str, Any]]:
        resets = draw_episodes(space, self.game, self.split, self.count, self.seed, self.options)
        space.reset(self.game, resets[0])  # A bad option is the user's mistake, not a lost episode.
        return pinned(space, self.game, resets)

    def _begin(self, space: Space, progress: "Progress") -> list[dict[str, Any]]:
        job = {
            "game": self.game,
            "split": self.split,
            "episodes": self.count,
            "samples": self.samples,
            "seed": self.seed,
            "options": self.options,
            "policies": self.described_policies(),
            "rules_version": space.game(self.game).rules_version,
        }
        return progress.begin(job, lambda: self._draw(space))

    def play(self, space: Space, progress: "Progress | None" = None) -> list[Episode]:
        resets = self._begin(space, progress) if progress else self._draw(space)
        rollouts = [Rollout.of(self.game, r, n) for r in resets for n in range(self.samples)]
        finished = dict(progress.episodes) if progress else {}
        if left := [rollout for rollout in rollouts if rollout.episode.key not in finished]:
            info = space.game(self.game)
            self._policies = make_policies(space, info, self.specs, self.base_url, self.seed)
        seats = progress.recording(self._policies) if progress else self._policies
        concurrency = max(spec.concurrency or DEFAULT_CONCURRENCY for spec in self.specs.values())
        done = reported = len(finished)
        runner = EpisodeRunner(space, self.game, seats, concurrency, strict=False)
        with closing(runner.play(left)) as playing:
            for ended in playing:
                if progress:
                    progress.add([rollout.episode for rollout in ended])
                if (done := done + len(ended)) - reported >= _EPISODES_PER_REPORT:
                    _log.info("Played %d of %d episodes", reported := done, len(rollouts))
        return [finished.get(rollout.episode.key, rollout.episode) for rollout in rollouts]
