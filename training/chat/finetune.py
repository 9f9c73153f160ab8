"""LoRA SFT on a chat file, as a run that can resume."""

import hashlib
import logging
from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any

import torch
from transformers import set_seed

from sparring.client.policies.local import load_model
from sparring.training import processes
from sparring.training.algorithms.adapters import RoleAdapters, check_saved
from sparring.training.algorithms.settings import SftStepSettings
from sparring.training.algorithms.sft import STEPS_PER_CHECKPOINT, summed_loss, train_sft
from sparring.training.algorithms.trl_setup import Phase
from sparring.training.chat.dataset import load_chat_data
from sparring.training.chat.report import write_sft_report
from sparring.training.chat.settings import SftSettings
from sparring.training.chat.tokens import ChatEncoder, Example, trainable
from sparring.training.identity import model_digest
from sparring.training.machine import check_machine, keep_freed_memory
from sparring.training.settings import PRESETS, Preset
from sparring.training.store.checkpoints import Checkpoints
from sparring.training.store.resuming import RunJob, Start, is_finished, running
from sparring.training.store.run_folder import RunFolder, StepCallback

_log = logging.getLogger(__name__)


@torch.no_grad()
def _mean_loss(model: Any, examples: Sequence[Example]) -> float:
    def losses(part: list[Example]) -> list[float]:
        rows = ({k: torch.tensor([v], device=model.device) for k, v in e.items()} for e in part)
        return [float(summed_loss(model, row)) for row in rows]

    model.eval()
    return sum(processes.shared(examples, losses)) / sum(map(trainable, examples))


def _step_settings(settings: SftSettings, preset: Preset, examples: int) -> SftStepSettings:
    return SftStepSettings(
        device=preset.device,
        seed=settings.seed,
        micro_batch=settings.micro_batch or preset.micro_batch,
        sft_steps=settings.steps or ceil(settings.epochs * ceil(examples / settings.batch_size)),
        sft_batch=settings.batch_size,
        sft_learning_rate=settings.learning_rate,
    )


def _job(settings: SftSettings, role: str) -> RunJob:
    with Path(settings.data).open("rb") as content:
        data = hashlib.file_digest(content, "sha256").hexdigest()
    weights = model_digest(settings.model)
    named = settings.model_copy(update={"role": role})
    return RunJob(named, data, **({"model_weights": weights} if weights else {}))


def finetune(
    settings: SftSettings, path: Path, callbacks: Sequence[StepCallback] = (), start: Start = "new"
) -> RunFolder:
    folder, file = RunFolder(path, callbacks), Path(settings.data)
    if is_finished(folder, start):
        _job(settings, settings.role or folder.settings()["role"]).require_same(folder)
        return folder
    keep_freed_memory()
    device = settings.device or ("cuda" if torch.cuda.is_available() else "cpu")
    check_machine(device, settings.batch_size, "--batch-size")
    encoder = ChatEncoder.for_model(settings.model)
    data = load_chat_data(file, encoder, settings.max_length, settings.held_out, settings.seed)
    role = settings.role or data.role
    preset = PRESETS["cpu" if device == "cpu" else "gpu"]
    stage = _step_settings(settings, preset, len(data.training))
    processes.join(device)
    set_seed(settings.seed)
    model, tokenizer = load_model(settings.model, device, settings.load_in_4bit, settings.dtype)
    adapters = RoleAdapters(model, tokenizer, settings.lora_rank, [role])
    untrained = adapters.weights(role)
    checkpoints = Checkpoints(folder, adapters.all_weights)

    def log(name: str, **metrics: Any) -> None:
        folder.log_metrics(name, role=role, seconds=checkpoints.seconds(), **metrics)
        checkpoints.count(name)

    def report(step: int, metrics: dict[str, float]) -> None:
        log("sft", step=step, **metrics)
        if step % 10 == 0 or step == stage.sft_steps:
            _log.info("SFT step %d of %d: loss %.3f", step, stage.sft_steps, metrics["loss"])

    def measure(step: int, times_before: int) -> None:
        if data.held_out and checkpoints.done("held_out") == times_before:
            loss = _mean_loss(adapters.model, data.held_out)
            log("held_out", step=step, loss=loss, rows=len(data.held_out))
            _log.info("Loss on %d held-out rows: %.3f", len(data.held_out), loss)

    with running(folder, _job(settings, role), "", start):
        adapters.restore(checkpoints.restore())
        measure(0, 0)
        if (done := checkpoints.done("sft")) < stage.sft_steps:
            every = preset.checkpoint_every and STEPS_PER_CHECKPOINT
            resumable = checkpoints.resumable(every, preset.checkpoint_minutes, done > 0)
            train_sft(adapters.model, tokenizer, data.training, stage, report, Phase(resumable))
            checkpoints.save()
        measure(stage.sft_steps, 1)
        if processes.is_main():
            adapters.save(role, folder.adapter(role))
            check_saved(untrained, folder.adapter(role))
            write_sft_report(folder)
    return folder
