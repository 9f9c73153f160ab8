"""A whole run: evaluate, warm up, evaluate, GRPO, evaluate, report."""

import logging
from collections.abc import Sequence
from pathlib import Path

from sparring.client.space import Space
from sparring.training import processes
from sparring.training.algorithms.adapters import check_trained as check_trained
from sparring.training.curricula.schedules import Alone, Together
from sparring.training.curricula.self_play import SelfPlay
from sparring.training.machine import keep_freed_memory
from sparring.training.reporting.report import no_signal_warning, write_report
from sparring.training.settings import Settings
from sparring.training.stages import Run
from sparring.training.store.resuming import Start, has_finished, holding
from sparring.training.store.run_folder import RunFolder, StepCallback

_log = logging.getLogger(__name__)


def _schedule(run: Run) -> Alone:
    if len(run.roles) == 1:
        return Alone(run)
    return SelfPlay(run, run.game.sets_task) if run.game.sets_task else Together(run)


def _stages(run: Run) -> None:
    """On a resumed run, each stage that its checkpoint has finished returns at once."""
    settings, folder, schedule = run.settings, run.folder, _schedule(run)
    saved = run.checkpoints.restore()
    if processes.is_main():
        lessons = sum(map(run.plan.teacher_episodes, run.roles)) * settings.curriculum
        folder.update_record(teacher_episodes=lessons)
    run.evaluate("base", dict.fromkeys(schedule.seats))
    run.evaluate_rungs("base", dict.fromkeys(schedule.seats))
    run.add_adapters()
    untrained = run.adapters.weights(run.roles[0])
    run.restore(saved)
    for role in run.roles:
        if settings.sft_steps:
            run.sft(role)
        run.warmed_up.setdefault(role, run.adapters.weights(role))
    if settings.sft_steps:
        schedule.evaluate("sft")
    if settings.grpo_steps:
        schedule.reinforce()
        if warning := no_signal_warning(folder.metrics("grpo")):
            _log.warning(warning)
    if not run.checkpoints.done("eval final"):  # By then, validation may have kept the start.
        for role in run.roles:
            check_trained(untrained, run.adapters.weights(role))
    schedule.keep_best()
    for role in run.roles:
        run.save(role)
    schedule.evaluate("final")
    if processes.is_main():
        write_report(folder)


def train(
    space: Space,
    settings: Settings,
    path: Path,
    callbacks: Sequence[StepCallback] = (),
    start: Start = "new",
) -> RunFolder:
    keep_freed_memory()
    folder = RunFolder(path, callbacks)
    if not has_finished(folder, settings, start):
        run = Run(space, settings, folder)
        draws, rules = run.plan.draws(), run.game.rules_version
        with holding(folder, run.settings, space.url, draws, start, rules):
            _stages(run)
    return folder
