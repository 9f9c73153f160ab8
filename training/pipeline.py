"""A whole run: evaluate, SFT, evaluate, GRPO, evaluate, report."""

import logging
from collections.abc import Sequence
from pathlib import Path

from sparring.client.space import Space
from sparring.training import processes
from sparring.training.algorithms.adapters import check_trained
from sparring.training.identity import model_digest, vouched_for
from sparring.training.machine import check_machine, keep_freed_memory
from sparring.training.reporting.report import no_signal_warning, write_report
from sparring.training.run.plan import Plan
from sparring.training.run.schedules import schedule_for
from sparring.training.run.stages import sft_stage
from sparring.training.run.state import Run
from sparring.training.settings import Settings
from sparring.training.store.migrations import as_when_it_began
from sparring.training.store.resuming import RunJob, Start, check_start, is_finished, running
from sparring.training.store.run_folder import RunFolder, StepCallback, report_hints

_log = logging.getLogger(__name__)


def _job(plan: Plan, new_rules: bool) -> RunJob:
    # A model that is not on this disk is not fetched only to say that a run has finished.
    weights = model_digest(plan.settings.model)
    return RunJob(
        plan.settings,
        plan.draws(),
        vouched_for(new_rules=new_rules),
        rules_version=plan.game.rules_version,
        tasks=plan.tasks_digest(),
        **({"model_weights": weights} if weights else {}),
    )


def _stages(run: Run) -> None:
    """On a resumed run, each stage that its checkpoint has finished returns at once."""
    settings, folder, schedule = run.settings, run.folder, schedule_for(run)
    saved = run.checkpoints.restore()
    if processes.is_main():
        collected = sum(map(run.plan.teacher_episodes, run.roles)) * settings.curriculum
        folder.update_record(teacher_episodes=collected, report=report_hints(run.game))
    run.evaluate("base", dict.fromkeys(schedule.headline_roles))
    run.add_adapters()
    untrained = run.adapters.weights(run.roles[0])
    run.restore(saved)
    for role in run.roles:
        if settings.sft_steps:
            sft_stage(run, role)
        run.after_sft.setdefault(role, run.adapters.weights(role))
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
    new_rules: bool = False,
) -> RunFolder:
    """Trains and evaluates into the folder at `path`. A mistake is raised before it is written.

    `new_rules` lets it resume although the game's rules have changed. Its report then says so.
    """
    keep_freed_memory()
    folder = RunFolder(path, callbacks)
    if start == "resume":
        space = as_when_it_began(space, folder)
    if is_finished(folder, start):
        _job(Plan(space, settings), new_rules).require_same(folder)
        return folder
    check_machine(settings.device, settings.sft_batch if settings.sft_steps else 0, "sft_batch")
    run = Run(space, settings, folder)
    job = _job(run.plan, new_rules)
    check_start(folder, job, start)  # An engine takes minutes to start.
    with run.engine_running(), running(folder, job, space.url, start):
        _stages(run)
    return folder
