"""The stages of a run: SFT on the teacher's episodes, a phase of GRPO, and its validation."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any

from more_itertools import chunked

from sparring.client.policies.base import Policy
from sparring.client.tasks import Reset
from sparring.errors import UsageError
from sparring.models import Episode
from sparring.training import processes
from sparring.training.algorithms import sft
from sparring.training.algorithms.grpo import train_grpo
from sparring.training.algorithms.rollouts import GreedyOpening, GroupPlayer, Scaling
from sparring.training.algorithms.trajectories import Group
from sparring.training.algorithms.trl_setup import Phase
from sparring.training.evaluation.evaluate import require_rules, with_interval
from sparring.training.run.plan import in_role
from sparring.training.run.self_teaching import own_episodes
from sparring.training.run.state import Run

_EPISODES_BETWEEN_REPORTS = 200
_BEST = "best "
_log = logging.getLogger(__name__)


def _teachers_episodes(run: Run, resets: Sequence[Reset]) -> list[Episode]:
    episodes: list[Episode] = []
    for batch in chunked(resets, _EPISODES_BETWEEN_REPORTS):
        episodes += run.space.episodes(run.game.name, "teacher", batch)
        _log.info("  %d of %d", len(episodes), len(resets))
    return episodes


def _shortest_episodes(run: Run, resets: list[Reset], count: int) -> list[Episode]:
    """The tasks that the user brought or named are not dropped for length, if all of them fit."""
    episodes = processes.shared(resets, partial(_teachers_episodes, run))
    own = {
        episode.task_id
        for episode in episodes
        if run.settings.include or episode.tags.get("source") in run.game.own_sources
    }

    def length(episode: Episode) -> int:
        if episode.task_id in own and len(own) <= count:
            return 0
        return sum(len(turn.reply) for turn in episode.turns)

    return episodes if len(episodes) <= count else sorted(episodes, key=length)[:count]


def _own_episodes(run: Run, role: str, resets: list[Reset]) -> list[Episode]:
    """A resumed run reads them back, since the weights that played them have changed."""
    job = f"self-teaching {role}"
    if run.checkpoints.done(job):
        return run.folder.episodes("sft", role, range(1))
    _log.info("Playing %d episodes with %s", len(resets), run.settings.self_teaching)
    if not (episodes := own_episodes(run, role, resets)):
        raise UsageError(f"the {role} won no episode under self_teaching: try a stronger model")
    _log.info("SFT learns from the %d that the %s won", len(episodes), role)
    run.folder.log_episodes("sft", 0, episodes, trained_role=role)
    run.checkpoints.count(job)
    run.checkpoints.save()
    return episodes


def sft_stage(run: Run, role: str) -> None:
    """SFT of one role on the teacher's episodes, or on its own."""
    job, steps, count = f"sft {role}", run.plan.sft_steps(role), run.plan.teacher_episodes(role)
    resets = in_role(run.plan.take(count * run.settings.curriculum), role)
    if (done := run.checkpoints.done(job)) == steps:
        return
    if run.settings.self_teaching:
        episodes = _own_episodes(run, role, resets)
    else:
        _log.info("Collecting %d of the teacher's episodes, as the %s", len(resets), role)
        episodes = _shortest_episodes(run, resets, count)
        if not done:
            run.folder.log_episodes("sft", 0, episodes)
    turns = [turn for episode in episodes if episode.success.get(role) for turn in episode.turns]
    if not turns:
        raise UsageError(f"the teacher won no episode as the {role}: give it more max_turns")
    losses = []

    def report(step: int, metrics: dict[str, float]) -> None:
        run.log("sft", role, step=step, **metrics)
        run.checkpoints.count(job)
        losses.append(metrics["loss"])
        if step % 10 == 0 or step == steps:
            _log.info("SFT step %d of %d: loss %.3f", step, steps, fmean(losses[-10:]))

    settings = run.settings.model_copy(update={"role": role, "sft_steps": steps})
    every = settings.checkpoint_every and sft.STEPS_PER_CHECKPOINT * settings.checkpoint_every
    run.time_limit.expect(episodes)
    time_used = run.time_limit.allot(job, *run.plan.time_for_sft(role))
    phase = Phase(
        run.checkpoints.resumable(every, settings.checkpoint_minutes, done > 0), time_used
    )
    examples = sft.teacher_examples(run.chat, turns)
    with run.adapters.using(role) as model:
        sft.train_sft(model, run.chat.tokenizer, examples, settings, report, phase)
    run.checkpoints.progress.done[job] = steps  # It is over, even if time cut it short.
    run.save(role)  # If GRPO is cut short, this adapter can still be used.
    run.checkpoints.save()


class Validation:
    """`team` gives each role's adapter. They play together, and are kept or dropped together."""

    def __init__(self, run: Run, team: dict[str, str]) -> None:
        self._run, self._team, self._name = run, team, " and ".join(team.values())
        self._resets = run.plan.validation()

    @property
    def _memory(self) -> dict[str, float]:
        memory: dict[str, dict[str, float]] = self._run.checkpoints.progress.memory
        return memory.setdefault(f"validation {self._name}", {})

    def steps_so_far(self) -> int:
        return max(self._run.grpo_steps[adapter] for adapter in self._team.values())

    def check_if_due(self, step: int, progress: float) -> None:
        """Checks are spread evenly over training. The last one is made once it has ended."""
        count = self._run.settings.validations
        if self._memory.get("due", 1) <= min(progress * count, count - 1):
            self._memory["due"] = int(progress * count) + 1
            self.check(step)

    def check(self, step: int) -> None:
        """Step 0 is where GRPO starts. Of two with equal success, the later one is the better."""
        run, memory = self._run, self._memory
        if not self._resets or step <= memory.get("checked", -1):
            return
        result = run.score(f"step {step}", self._team, self._resets, "validation")
        memory["checked"] = step
        if is_best := result.success_rate >= memory.get("best", 0):
            memory.update(best=result.success_rate, best_step=step)
            for adapter in self._team.values():
                run.adapters.add(_BEST + adapter, run.adapters.weights(adapter))
        run.log(
            "validation",
            result.role,
            step=step,
            adapter=self._name,
            success_rate=result.success_rate,
            ci95=result.ci95,
            mean_reward=result.mean_return,
            by_source={name: [s.success_rate, s.n] for name, s in result.by_source.items()},
            is_best=is_best,
        )
        _log.info("Validation of %s at step %d: %s", self._name, step, with_interval(result))

    def keep_best(self) -> None:
        adapters, memory = self._run.adapters, self._memory
        if memory.get("best_step") == memory.get("checked"):
            return
        adapters.restore({name: adapters.weights(_BEST + name) for name in self._team.values()})
        kept = f"step {memory['best_step']}" if memory["best_step"] else "its start"
        _log.warning("The %s did best on validation at %s, so that is kept", self._name, kept)


@dataclass
class GrpoStage:
    """It trains the weights named `adapter` in that role. `labels` mark the logs' rows."""

    run: Run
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
        partners: Mapping[str, Policy] | None = None,
        scaling: Scaling | None = None,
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
            checkpoints.resumable(
                run.settings.checkpoint_every, run.settings.checkpoint_minutes, taken > 0
            ),
            run.time_limit.allot(f"{job} {before}", share, later_episodes),
            run.adam.setdefault(name, {}),
            steps_before=before,
            steps_after=max(run.plan.grpo_steps_of_an_adapter() - before - steps, 0),
            clock=run.clock,
        )

        def on_step(step: int, metrics: dict[str, Any], groups: list[Group]) -> None:
            episodes = [t.episode for group in groups for t in group if t.episode]
            require_rules(episodes, run.game.rules_version)
            played.extend(episodes)
            self._record(before + step, before + steps, metrics, episodes)
            checkpoints.count(job)
            if self.validation:
                self.validation.check_if_due(step, max(step / steps, phase.time_used()))

        settings = run.settings.model_copy(update={"role": self.role, "grpo_steps": steps})
        own = in_role(resets, "all" if partners else self.role)
        player = GroupPlayer(run.space, settings, own, partners or {}, scaling)
        policy = run.local_policy(self.role, settings.temperature)

        def play(steps_taken: int, sampling: Policy) -> list[Group]:
            # A resumed run has the same episodes, and so the same drafts and the same rounding.
            recent = played[-settings.groups_per_step * settings.group_size :]
            turns = [turn for e in recent for turn in e.turns if turn.role == self.role]
            policy.expect(turns)
            if settings.greedy_moves:
                greedy = run.policy(self.role, name, likely=turns)
                sampling = GreedyOpening(settings.greedy_moves, greedy, sampling)
            return player.play_step(steps_taken, sampling)

        with run.adapters.using(name):
            train_grpo(policy, settings, play, on_step, phase, run.after_sft[self.role], run.engine)
        if self.validation:
            self.validation.check(checkpoints.done(job))
        checkpoints.progress.done[job] = before + steps  # It is over, even if time cut it short.
        checkpoints.save()
        return played
