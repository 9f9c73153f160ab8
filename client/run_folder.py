"""Reads a run folder. The reports, the model card and the demo all draw on this one reader."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sparring.errors import UsageError
from sparring.jobs import ResumeLog

# Of run.json. Version 2 has the run's identity under `job`.
RUN_FORMAT_VERSION = 2
# The key under which run.json has the version of the built-in tasks. Without it, that is 1.
BUILT_IN_TASKS = "built_in_tasks"
STAGES = ("base", "sft", "final")


def _read_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path} is damaged: {error}") from None


class RunFiles:
    """A run of `train`, `sft` or `tune-prompt`, finished or not, as plain data.

    It also reads the folder `run/` of a pushed adapter, which has no episodes.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def has_begun(self) -> bool:
        return (self.path / "run.json").is_file()

    def record(self) -> dict[str, Any]:
        """The content of run.json."""
        if not self.has_begun():
            raise UsageError(f"{self.path} is not a run folder: it has no run.json")
        record = _read_object(self.path / "run.json")
        version = record.get("format_version")
        if isinstance(version, int) and version > RUN_FORMAT_VERSION:
            raise UsageError(f"{self.path} was made by a later release: upgrade Sparring")
        if not (isinstance(version, int) and isinstance(record.get("settings"), dict)):
            raise UsageError(f"{self.path / 'run.json'} is damaged: it lacks a version or settings")
        return record

    def settings(self) -> dict[str, Any]:
        return dict(self.record()["settings"])

    def kind(self) -> str:
        """The command that made it."""
        settings = self.settings()
        if "method" in settings:
            return "tune-prompt"
        return "sft" if "data" in settings else "train"

    def is_finished(self) -> bool:
        """The earliest runs were not marked, and ended with their final evaluation."""
        record = self.record()
        if record.keys() & {"finished", "job", "inputs"}:
            return bool(record.get("finished"))
        return self.eval_file("final").exists()

    def rows(self, name: str) -> Iterator[dict[str, Any]]:
        """The whole rows of one of its logs, such as `episodes.jsonl`."""
        return ResumeLog(self.path / name).rows()

    def metrics(self, stage: str) -> list[dict[str, Any]]:
        return [row for row in self.rows("metrics.jsonl") if row["stage"] == stage]

    def seconds(self) -> float:
        """The time that it has worked, over all of its starts."""
        times = [row["seconds"] for row in self.rows("metrics.jsonl")]
        return float(times[-1]) if times else 0.0

    def adapter(self, role: str) -> Path:
        return self.path / "adapters" / role

    def eval_file(self, stage: str) -> Path:
        return self.path / "eval" / f"{stage}.json"

    def eval_files(self) -> dict[str, Path]:
        """By name: the stages in order, and then the others."""
        found = {file.stem: file for file in sorted((self.path / "eval").glob("*.json"))}
        return {stage: found[stage] for stage in STAGES if stage in found} | found

    def eval_data(self) -> dict[str, dict[str, Any]]:
        """The content of each eval file, by name."""
        return {name: _read_object(file) for name, file in self.eval_files().items()}
