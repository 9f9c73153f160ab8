"""A whole run: evaluate, warm up, evaluate, GRPO, evaluate, report."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file

from sparring.client.space import Space
from sparring.errors import SparringError
from sparring.training.report import no_signal_warning, write_report
from sparring.training.run import Run
from sparring.training.runs import RunFolder, StepCallback
from sparring.training.schedules import Alone, Together
from sparring.training.self_play import SelfPlay
from sparring.training.settings import Settings
from sparring.training.trainers import keep_freed_memory

_log = logging.getLogger(__name__)


def check_trained(initial: dict[str, torch.Tensor], saved: dict[str, torch.Tensor]) -> None:
    if not all(weight.isfinite().all() for weight in saved.values()):
        raise SparringError("training diverged: the saved adapter has weights that are not finite")
    if all(torch.equal(initial[name], weight) for name, weight in saved.items()):
        raise SparringError("the saved adapter's weights did not change: nothing was learned")


def _schedule(run: Run) -> Alone:
    if len(run.roles) == 1:
        return Alone(run)
    return SelfPlay(run, run.game.sets_task) if run.game.sets_task else Together(run)


def train(
    space: Space, settings: Settings, path: Path, callbacks: Sequence[StepCallback] = ()
) -> RunFolder:
    keep_freed_memory()
    folder = RunFolder(path, callbacks)
    run = Run(space, settings, folder)
    schedule = _schedule(run)
    folder.create(run.settings, space.url)
    run.evaluate("base", dict.fromkeys(schedule.seats))
    run.add_adapters()
    untrained = run.adapters.weights(run.roles[0]).items()
    initial = {name.replace(".default.", "."): weight.cpu() for name, weight in untrained}
    for role in run.roles:
        if settings.sft_steps:
            run.sft(role)
        run.warmed_up[role] = run.adapters.weights(role)
    if settings.sft_steps:
        schedule.evaluate("sft")
    if settings.grpo_steps:
        schedule.reinforce()
        if warning := no_signal_warning(folder.metrics("grpo")):
            _log.warning(warning)
    for role in run.roles:
        run.save(role)
    for role in run.roles:
        check_trained(initial, load_file(folder.adapter(role) / "adapter_model.safetensors"))
    schedule.evaluate("final")
    write_report(folder)
    return folder
