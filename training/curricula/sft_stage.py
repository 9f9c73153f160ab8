"""A run's warm-up: SFT of one role on the teacher's episodes."""

import logging
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING

from more_itertools import chunked, interleave_longest, map_reduce

from sparring.errors import UsageError
from sparring.models import Episode
from sparring.training import processes
from sparring.training.algorithms import sft
from sparring.training.algorithms.samplers import Reset
from sparring.training.algorithms.trl_setup import Phase
from sparring.training.curricula.plan import seated

if TYPE_CHECKING:
    from sparring.training.stages import Run

_EPISODES_BETWEEN_REPORTS = 200
_log = logging.getLogger(__name__)


def _teachers_episodes(run: "Run", resets: Sequence[Reset]) -> list[Episode]:
    episodes: list[Episode] = []
    for batch in chunked(resets, _EPISODES_BETWEEN_REPORTS):
        episodes += run.space.episodes(run.game.name, "teacher", batch)
        _log.info("  %d of %d", len(episodes), len(resets))
    return episodes


def _lessons(run: "Run", resets: list[Reset], count: int) -> list[Episode]:
    """The shortest are kept. A task that the user brought or named is never dropped for length."""

    def length(episode: Episode) -> int:
        if run.settings.include or not episode.tags.get("source", "").startswith("builtin"):
            return 0
        return sum(len(turn.reply) for turn in episode.turns)

    episodes = processes.shared(resets, partial(_teachers_episodes, run))
    if len(episodes) <= count:
        return episodes
    # Each rung keeps its share, or the easiest would take every place.
    ladder = run.settings.ladder
    rungs = map_reduce(episodes, lambda e: e.tags["difficulty"] in ladder and e.tags["difficulty"])
    return list(interleave_longest(*(sorted(rung, key=length) for rung in rungs.values())))[:count]


def warm_up(run: "Run", role: str) -> None:
    job, steps, count = f"sft {role}", run.plan.sft_steps(role), run.plan.teacher_episodes(role)
    resets = seated(run.plan.take_lessons(count * run.settings.curriculum), role)
    if (done := run.checkpoints.done(job)) == steps:
        return
    _log.info("Collecting %d of the teacher's episodes, as the %s", len(resets), role)
    episodes = _lessons(run, resets, count)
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
    every = sft.STEPS_PER_CHECKPOINT * settings.checkpoint_every
    run.time_limit.expect(episodes)
    time_used = run.time_limit.allot(job, *run.plan.time_for_sft(role))
    phase = Phase(run.checkpoints.resumable(every, done > 0), time_used)
    examples = sft.teacher_examples(run.chat, turns)
    with run.adapters.using(role) as model:
        sft.train_sft(model, run.chat.tokenizer, examples, settings, report, phase)
    run.checkpoints.progress.done[job] = steps  # It is over, even if time cut it short.
    run.save(role)  # If GRPO is cut short, the warm-up can still be used.
    run.checkpoints.save()
