"""The run folder. Every plot and report is drawn from what it holds."""

import json
import platform
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sparring.errors import UsageError
from sparring.models import Episode
from sparring.training.evaluate import Evaluation
from sparring.training.settings import Settings

RUN_FORMAT_VERSION = 1
STAGES = ("base", "sft", "final")

_PACKAGES = ("sparring", "openenv", "torch", "transformers", "trl", "peft")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self, settings: Settings, env_url: str) -> None:
        record = {
            "format_version": RUN_FORMAT_VERSION,
            "settings": settings.model_dump(),
            "seeds": {"run": settings.seed},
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

    def _append(self, name: str, rows: Iterable[dict[str, Any]]) -> None:
        with (self.path / name).open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def log_metrics(self, stage: str, **metrics: Any) -> None:
        self._append(
            "metrics.jsonl", [{"format_version": RUN_FORMAT_VERSION, "stage": stage, **metrics}]
        )

    def log_episodes(
        self, stage: str, step: int, episodes: Iterable[Episode], **labels: Any
    ) -> None:
        rows = ({**e.model_dump(), "stage": stage, "step": step, **labels} for e in episodes)
        self._append("episodes.jsonl", rows)

    def metrics(self, stage: str) -> list[dict[str, Any]]:
        rows = map(json.loads, (self.path / "metrics.jsonl").read_bytes().splitlines())
        return [row for row in rows if row["stage"] == stage]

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
