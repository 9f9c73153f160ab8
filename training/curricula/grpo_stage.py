"""One phase of GRPO within a run: its logs, its checkpoints and its share of the time."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sparring.client.policies.base import Policy
from sparring.models import Episode
from sparring.training.algorithms.grpo import train_grpo
from sparring.training.algorithms.rollouts import GroupPlayer, Scaling
from sparring.training.algorithms.samplers import LadderSampler, Reset, make_sampler
from sparring.training.algorithms.trajectories import Group
from sparring.training.algorithms.trl_setup import Phase
from sparring.training.curricula.plan import seated
from sparring.training.evaluation.validation import Validation

if TYPE_CHECKING:
    from sparring.training.stages import Run

_log = logging.getLogger(__name__)


@dataclass
class GrpoStage:
    """It trains the weights named `adapter` in the role's seat. `labels` mark the logs' rows."""

    run: "Run"
    role: str
    adapter: str
    labels: dict[str, Any] = field(default_factory=dict)
    validation: Validation | None = None

    @property
    def _stage(self) -> str:
        return "grpo" if self.adapter == self.role else self.adapter

    def _record(self, step: int, last: int, metrics: dict[str, Any], played: list[Episode]) -> None:
        run, reward = self.run, metrics["mean_reward"]
        run.folder.log_episodes(self._stage, step, played, trained_role=self.role, **self.labels)
        run.log(self._stage, self.role, step=step, **self.labels, **metrics)
        _log.info(
            "GRPO step %d of %s for the %s: mean reward %s, groups with signal %.0f%%",
            step,
            f"at most {last}" if run.settings.minutes else last,
            self.adapter,
            "none" if reward is None else f"{reward:.2f}",
            100 * metrics["signal_share"],
        )

    def train(
        self,
        resets: Sequence[Reset],
        partners: Mapping[str, Policy],
        scaling: Scaling | None,
        sampler: str,
    ) -> list[Episode]:
        """`resets` has an entry for each group. Returns the episodes that were played."""
        run, name, checkpoints = self.run, self.adapter, self.run.checkpoints
        job, before = f"grpo {name}", run.grpo_steps[name]
        steps = len(resets) // run.settings.groups_per_step
        share, later_episodes = run.plan.time_for_grpo(run.grpo_steps.total())
        run.grpo_steps[name] += steps
        taken = min(checkpoints.done(job) - before, steps)
        earlier = range(before + 1, before + taken + 1)
        played = run.folder.episodes(self._stage, self.role, earlier) if taken else []
        if taken == steps:
            return played
        phase = Phase(
            checkpoints.resumable(run.settings.checkpoint_every, taken > 0),
            run.time_limit.allot(f"{job} {before}", share, later_episodes),
            run.adam.setdefault(name, {}),
            steps_before=before,
            steps_after=max(run.plan.grpo_steps_of_an_adapter() - before - steps, 0),
        )

        memory, rungs = checkpoints.progress.memory, run.plan.rungs
        top = make_sampler(
            sampler, run.settings.seed, memory.setdefault(f"sampler {name} {before}", {})
        )
        ladder = LadderSampler(rungs, top, memory.setdefault(f"ladder {name}", {}) if rungs else {})

        def on_step(step: int, metrics: dict[str, Any], groups: list[Group]) -> None:
            episodes = [t.episode for group in groups for t in group if t.episode]
            played.extend(episodes)
            climbed = {"rungs_passed": ladder.rung} if rungs else {}
            self._record(before + step, before + steps, metrics | climbed, episodes)
            checkpoints.count(job)
            if self.validation:
                self.validation.check_if_due(step, max(step / steps, phase.time_used()))

        settings = run.settings.model_copy(update={"role": self.role, "grpo_steps": steps})
        seats = seated(resets, "all" if partners else self.role)
        player = GroupPlayer(run.space, settings, seats, partners, ladder, scaling)
        with run.adapters.using(name):
            policy = run.local_policy(self.role, settings.temperature)
            train_grpo(policy, settings, player.play_step, on_step, phase, run.warmed_up[self.role])
        if self.validation:
            self.validation.check(checkpoints.done(job))
        checkpoints.progress.done[job] = before + steps  # It is over, even if time cut it short.
        checkpoints.save()
        return played
