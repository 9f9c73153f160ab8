"""A training run's latest checkpoint: its weights, its optimiser and its place in the logs."""

import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from safetensors.torch import load_file, save_file

from sparring.files import replacing
from sparring.jobs import ResumeLog
from sparring.training import processes
from sparring.training.algorithms.adapters import Weights, saving_weights
from sparring.training.store.run_folder import LOGS, RunFolder

CHECKPOINT_FORMAT_VERSION = 1


class RunProgress(BaseModel):
    """`done` counts each job's steps. `memory` is whatever else a stage needs again, as JSON."""

    format_version: int = CHECKPOINT_FORMAT_VERSION
    seconds: float = 0.0
    log_sizes: dict[str, int] = {}
    done: dict[str, int] = {}
    memory: dict[str, Any] = {}


@dataclass(frozen=True)
class Resumable:
    """After a step that `is_due`, the trainer writes its state in `scratch`, and `save` takes it.

    `start` is a state to go on from.
    """

    is_due: Callable[[int], bool]
    save: Callable[[Path], None]
    start: Path | None
    scratch: Path


class Checkpoints:
    """`weights` gives every set of adapter weights that the run holds, by name."""

    def __init__(self, folder: RunFolder, weights: Callable[[], Mapping[str, Weights]]) -> None:
        self._folder, self._weights = folder, weights
        self.progress, self._number, self._started = RunProgress(), 0, time.monotonic()

    @property
    def _latest(self) -> Path:
        return self._folder.checkpoints / str(self._number)

    def restore(self) -> dict[str, Weights]:
        """Cuts the logs back to the checkpoint, since the steps after it are taken again."""
        names = (path.name for path in self._folder.checkpoints.iterdir())
        self._number = max(map(int, filter(str.isdigit, names)), default=0)
        weights: dict[str, Weights] = {}
        if self._number:
            state = (self._latest / "progress.json").read_bytes()
            self.progress = RunProgress.model_validate_json(state)
            self._started -= self.progress.seconds
            for key, weight in load_file(self._latest / "weights.safetensors").items():
                name, _, parameter = key.rpartition("|")
                weights.setdefault(name, {})[parameter] = weight
        if processes.is_main():
            for name in LOGS:
                ResumeLog(self._folder.path / name).cut_to(self.progress.log_sizes.get(name, 0))
            # A kill may have left a checkpoint that is half written, or one that is superseded.
            for old in self._folder.checkpoints.iterdir():
                if old.is_dir() and old != self._latest:
                    shutil.rmtree(old)
        processes.wait_for_all()
        return weights

    def seconds(self) -> float:
        """Of work, over all of the run's starts."""
        return round(time.monotonic() - self._started, 1)

    def done(self, job: str) -> int:
        return self.progress.done.get(job, 0)

    def count(self, job: str) -> None:
        self.progress.done[job] = self.done(job) + 1

    def save(self, trainer: Path | None = None) -> None:
        """One rename makes it the latest. Until then, the one before it stands."""
        if not processes.is_main():
            return
        logs = (self._folder.path / name for name in LOGS)
        self.progress.log_sizes = {log.name: log.stat().st_size for log in logs if log.exists()}
        self.progress.seconds = self.seconds()
        flat = {
            f"{name}|{key}": weight
            for name, weights in self._weights().items()
            for key, weight in weights.items()
        }
        before, target = self._latest, self._folder.checkpoints / str(self._number + 1)
        with replacing(target) as new, saving_weights(target):
            new.mkdir()
            (new / "progress.json").write_text(self.progress.model_dump_json(), encoding="utf-8")
            save_file(flat, new / "weights.safetensors")
            if trainer:
                trainer.rename(new / "trainer")
        self._number += 1
        shutil.rmtree(before, ignore_errors=True)

    def resumable(self, steps: int | None, minutes: float | None, is_under_way: bool) -> Resumable:
        """A checkpoint is due every so many `steps`, and so many `minutes` after the last."""

        def is_due(step: int) -> bool:
            if steps and step % steps == 0:
                return True
            # By the main process's clock, so that all of them agree.
            age = self.seconds() - self.progress.seconds
            return minutes is not None and processes.gathered([age])[0] >= 60 * minutes

        start = self._latest / "trainer" if is_under_way else None
        return Resumable(is_due, self.save, start, self._folder.checkpoints / "scratch")
