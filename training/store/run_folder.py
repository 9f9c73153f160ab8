"""The run folder. Every plot and report is drawn from what it holds."""

import json
import logging
import os
import platform
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sparring.errors import UsageError
from sparring.files import PARTIAL, write_whole
from sparring.models import Episode
from sparring.training import processes
from sparring.training.evaluation.evaluate import Evaluation
from sparring.training.store.summary import step_arrays

RUN_FORMAT_VERSION = 1
STAGES = ("base", "sft", "final")
LOGS = ("metrics.jsonl", "episodes.jsonl", "prompts.jsonl", "log.txt")

# Is given each row of metrics, once that is on disk.
StepCallback = Callable[[dict[str, Any]], object]

_log = logging.getLogger(__name__)
_PACKAGES = ("sparring", "openenv", "torch", "transformers", "trl", "peft")


class RunFolder:
    """Of several processes, only the main one appends to the logs."""

    def __init__(self, path: Path, callbacks: Sequence[StepCallback] = ()) -> None:
        self.path, self._callbacks = path, callbacks
        self.checkpoints = path / "checkpoints"
        self._logged: Counter[str] = Counter()

    def create(self, settings: BaseModel, env_url: str, **more: Any) -> None:
        chosen = settings.model_dump()
        record = {
            "format_version": RUN_FORMAT_VERSION,
            "settings": chosen,
            "seeds": {"run": chosen["seed"]},
            "env_url": env_url,
            "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        }
        if self.has_begun() or not self.checkpoints.exists():
            require_unused(self.path)
        try:
            write_whole(self.path / "run.json", json.dumps(record | more, indent=2))
        except OSError as error:
            raise UsageError(f"cannot write a run to {self.path}: {error.strerror}") from None

    def has_begun(self) -> bool:
        return (self.path / "run.json").is_file()

    def record(self) -> dict[str, Any]:
        try:
            record = dict(json.loads((self.path / "run.json").read_bytes()))
            is_later = record["format_version"] > RUN_FORMAT_VERSION
        except OSError:
            raise UsageError(f"{self.path} is not a run folder: it has no run.json") from None
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{self.path / 'run.json'} is damaged: {error!r:.200}") from None
        if is_later:
            raise UsageError(f"{self.path} was made by a later release: upgrade Sparring")
        return record

    def update_record(self, **facts: Any) -> None:
        write_whole(self.path / "run.json", json.dumps(self.record() | facts, indent=2))

    def mark_finished(self) -> None:
        self.update_record(finished=True)

    def settings(self) -> dict[str, Any]:
        return dict(self.record()["settings"])

    def kind(self) -> str:
        """The command that made it."""
        settings = self.settings()
        return "tune-prompt" if "method" in settings else "sft" if "data" in settings else "train"

    def append(self, name: str, lines: Iterable[str]) -> bool:
        """Whether any line was written."""
        offered = list(lines)
        new = offered[self._logged[name] :]
        self._logged[name] -= len(offered) - len(new)
        if not (new and processes.is_main()):
            return False
        with (self.path / name).open("a", encoding="utf-8") as file:
            file.writelines(line + "\n" for line in new)
            file.flush()
            os.fsync(file.fileno())
        return True

    def drop_cut_line(self, name: str) -> int:
        """Gives the number of whole lines."""
        if not (self.path / name).exists():
            return 0
        with (self.path / name).open("rb+") as file:
            sizes = [len(line) for line in file if line.endswith(b"\n")]
            file.truncate(sum(sizes))
        return len(sizes)

    def skip_logged_lines(self) -> None:
        """For a run that is played again from its start: what it logged is not logged twice."""
        self._logged = Counter({name: self.drop_cut_line(name) for name in LOGS})
        del self._logged["log.txt"]

    def log_metrics(self, stage: str, **metrics: Any) -> None:
        """A step's row is written after its episodes, so a step with a row is whole."""
        row = {"format_version": RUN_FORMAT_VERSION, "stage": stage, **metrics}
        if not self.append("metrics.jsonl", [json.dumps(row)]):
            return
        shown = (
            f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in metrics.items()
        )
        self.append("log.txt", [" ".join([time.strftime("%F %T"), stage, *shown])])
        for callback in self._callbacks:
            try:
                callback(deepcopy(row))
            except Exception as error:
                _log.warning("A step callback failed, and the run goes on: %r", error)
                self.append("log.txt", [f"A step callback failed: {error!r}"])

    def log_episodes(
        self, stage: str, step: int, episodes: Iterable[Episode], **labels: Any
    ) -> None:
        rows = ({**e.model_dump(), "stage": stage, "step": step, **labels} for e in episodes)
        self.append("episodes.jsonl", map(json.dumps, rows))

    def log_prompts(self, rows: Iterable[dict[str, Any]]) -> None:
        versioned = ({"format_version": RUN_FORMAT_VERSION, **row} for row in rows)
        self.append("prompts.jsonl", map(json.dumps, versioned))

    def rows(self, name: str) -> Iterator[dict[str, Any]]:
        """A crash may have cut the last line short. That line is left out."""
        if (self.path / name).exists():
            with (self.path / name).open("rb") as file:
                yield from (json.loads(line) for line in file if line.endswith(b"\n"))

    def episodes(self, stage: str, role: str, steps: range) -> list[Episode]:
        """Those that these steps trained the role on."""
        return [
            Episode.model_validate(row)
            for row in self.rows("episodes.jsonl")
            if (row["stage"], row.get("trained_role")) == (stage, role) and row["step"] in steps
        ]

    def metrics(self, stage: str) -> list[dict[str, Any]]:
        return [row for row in self.rows("metrics.jsonl") if row["stage"] == stage]

    def summary(self) -> dict[str, Any]:
        """Arrays for analysis, with an entry for each finished step of GRPO or of prompt tuning."""
        arrays = step_arrays(list(self.rows("metrics.jsonl")), self.rows("episodes.jsonl"))
        return {"format_version": RUN_FORMAT_VERSION, **arrays}

    def write_summary(self) -> dict[str, Any]:
        summary = self.summary()
        (self.path / "summary.json").write_text(json.dumps(summary), encoding="utf-8")
        return summary

    def adapter(self, role: str) -> Path:
        return self.path / "adapters" / role

    def eval_file(self, stage: str) -> Path:
        return self.path / "eval" / f"{stage}.json"

    def evaluations(self) -> dict[str, Evaluation]:
        files = {stage: self.eval_file(stage) for stage in STAGES}
        return {stage: Evaluation.load(file) for stage, file in files.items() if file.exists()}

    def other_evaluations(self) -> dict[str, Evaluation]:
        """Those that a run of several roles adds, such as one role with a scripted partner."""
        files = sorted((self.path / "eval").glob("*.json"))
        return {file.stem: Evaluation.load(file) for file in files if file.stem not in STAGES}


def require_unused(path: Path) -> None:
    if (path / "run.json").exists():
        raise UsageError(f"{path} already holds a run: --resume it, or choose another with -o")
    # A run that was killed before its run.json was whole has left nothing else.
    leftovers = {f"run.json{PARTIAL}", "checkpoints", "checkpoints/lock"}
    held = (file.relative_to(path).as_posix() for file in path.rglob("*"))
    if path.exists() and not (path.is_dir() and all(name in leftovers for name in held)):
        raise UsageError(f"{path} exists, and is not an empty folder: choose another with -o")
