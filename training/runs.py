"""The run folder. Every plot and report is drawn from what it holds."""

import json
import logging
import os
import platform
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sparring.errors import UsageError
from sparring.models import Episode
from sparring.training.evaluate import Evaluation

RUN_FORMAT_VERSION = 1
STAGES = ("base", "sft", "final")

# Is given each row of metrics, once that is on disk.
StepCallback = Callable[[dict[str, Any]], object]

_log = logging.getLogger(__name__)
_PACKAGES = ("sparring", "openenv", "torch", "transformers", "trl", "peft")


class RunFolder:
    def __init__(self, path: Path, callbacks: Sequence[StepCallback] = ()) -> None:
        self.path, self._callbacks = path, callbacks

    def create(self, settings: BaseModel, env_url: str) -> None:
        chosen = settings.model_dump()
        record = {
            "format_version": RUN_FORMAT_VERSION,
            "settings": chosen,
            "seeds": {"run": chosen["seed"]},
            "env_url": env_url,
            "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        }
        require_unused(self.path)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / "run.json").open("x", encoding="utf-8") as file:
                json.dump(record, file, indent=2)
        except OSError as error:
            raise UsageError(f"cannot write a run to {self.path}: {error.strerror}") from None

    def settings(self) -> dict[str, Any]:
        return dict(json.loads((self.path / "run.json").read_bytes())["settings"])

    def _append(self, name: str, lines: Iterable[str]) -> None:
        with (self.path / name).open("a", encoding="utf-8") as file:
            file.writelines(line + "\n" for line in lines)
            file.flush()
            os.fsync(file.fileno())

    def log_metrics(self, stage: str, **metrics: Any) -> None:
        """A step's row is written after its episodes, so a step with a row is whole."""
        row = {"format_version": RUN_FORMAT_VERSION, "stage": stage, **metrics}
        self._append("metrics.jsonl", [json.dumps(row)])
        shown = (
            f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in metrics.items()
        )
        self._append("log.txt", [" ".join([time.strftime("%F %T"), stage, *shown])])
        for callback in self._callbacks:
            try:
                callback(deepcopy(row))
            except Exception as error:
                _log.warning("A step callback failed, and the run goes on: %r", error)
                self._append("log.txt", [f"A step callback failed: {error!r}"])

    def log_episodes(
        self, stage: str, step: int, episodes: Iterable[Episode], **labels: Any
    ) -> None:
        rows = ({**e.model_dump(), "stage": stage, "step": step, **labels} for e in episodes)
        self._append("episodes.jsonl", map(json.dumps, rows))

    def log_prompts(self, rows: Iterable[dict[str, Any]]) -> None:
        versioned = ({"format_version": RUN_FORMAT_VERSION, **row} for row in rows)
        self._append("prompts.jsonl", map(json.dumps, versioned))

    def _rows(self, name: str) -> Iterator[dict[str, Any]]:
        """A crash may have cut the last line short. That line is left out."""
        if (self.path / name).exists():
            with (self.path / name).open("rb") as file:
                yield from (json.loads(line) for line in file if line.endswith(b"\n"))

    def metrics(self, stage: str) -> list[dict[str, Any]]:
        return [row for row in self._rows("metrics.jsonl") if row["stage"] == stage]

    def summary(self) -> dict[str, Any]:
        """Arrays for analysis, with an entry for each finished step of GRPO or of prompt tuning."""
        rows = list(self._rows("metrics.jsonl"))
        steps = [row for row in rows if row["stage"] in ("grpo", "tune")]
        played: dict[tuple[object, ...], list[dict[str, float]]] = {}
        for episode in self._rows("episodes.jsonl"):
            role = episode.get("trained_role") or next(iter(steps), {}).get("role")
            key = episode["stage"], episode["step"], role
            played.setdefault(key, []).append(episode["metrics"])
        # A tuned prompt is judged on validation: the steps' own customers differ.
        judged = [row for row in rows if row["stage"] == "validation"] or steps
        ranked = [
            (row["mean_reward"], -row["step"]) for row in judged if row["mean_reward"] is not None
        ]
        return {
            "format_version": RUN_FORMAT_VERSION,
            "steps": [row["step"] for row in steps],
            "roles": [row["role"] for row in steps],
            **{
                f"{k}_rewards": [row[f"{k}_reward"] for row in steps]
                for k in ("mean", "min", "max")
            },
            "episode_metrics": [played.get((r["stage"], r["step"], r["role"]), []) for r in steps],
            "prompts": [row.get("prompt") for row in steps],
            "best_step": -max(ranked)[1] if ranked else None,
            "duration_seconds": rows[-1]["seconds"] if rows else 0.0,
        }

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
        raise UsageError(f"{path} already holds a run: choose another folder with -o")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} exists, and is not an empty folder: choose another with -o")
