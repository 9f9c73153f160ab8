"""Writes a run folder. Every plot and report is drawn from what it holds."""

import json
import logging
import platform
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sparring.client.run_folder import BUILT_IN_TASKS, RUN_FORMAT_VERSION, STAGES, RunFiles
from sparring.credentials import redacted
from sparring.errors import UsageError
from sparring.files import PARTIAL, write_whole
from sparring.jobs import ResumeLog
from sparring.models import Episode, GameInfo
from sparring.training import processes
from sparring.training.evaluation.evaluate import Evaluation

# Of the logs' rows and of the summary.
ROW_FORMAT_VERSION = 1
LOGS = ("metrics.jsonl", "episodes.jsonl", "prompts.jsonl", "log.txt")

# Is given each row of metrics, once that is on disk.
StepCallback = Callable[[dict[str, Any]], object]

_log = logging.getLogger(__name__)
_PACKAGES = ("sparring", "openenv", "torch", "transformers", "trl", "peft")


def report_hints(game: GameInfo) -> dict[str, Any]:
    """What the game asks its reports to show. A run keeps it, so that a report needs no server."""
    return game.training.model_dump(include={"report_tags", "report_metrics", "marked_turn"})


def _step_arrays(rows: list[dict[str, Any]], episodes: Iterable[dict[str, Any]]) -> dict[str, Any]:
    steps = [row for row in rows if row["stage"] in ("grpo", "tune")]
    played: dict[tuple[object, ...], list[dict[str, float]]] = {}
    for episode in episodes:
        role = episode.get("trained_role") or next(iter(steps), {}).get("role")
        key = episode["stage"], episode["step"], role
        played.setdefault(key, []).append(episode["metrics"])
    # A tuned prompt is judged on validation: the steps' own customers differ.
    judged = [row for row in rows if row["stage"] == "validation"] or steps
    ranked = [
        (row["mean_reward"], -row["step"]) for row in judged if row["mean_reward"] is not None
    ]
    kept = [row["step"] for row in judged if row.get("is_best")]
    return {
        "steps": [row["step"] for row in steps],
        "roles": [row["role"] for row in steps],
        **{f"{k}_rewards": [row[f"{k}_reward"] for row in steps] for k in ("mean", "min", "max")},
        "episode_metrics": [played.get((r["stage"], r["step"], r["role"]), []) for r in steps],
        "prompts": [row.get("prompt") for row in steps],
        "best_step": kept[-1] if kept else -max(ranked)[1] if ranked else None,
        "duration_seconds": rows[-1]["seconds"] if rows else 0.0,
    }


class RunFolder(RunFiles):
    """Of several processes, only the main one appends to the logs."""

    def __init__(self, path: Path, callbacks: Sequence[StepCallback] = ()) -> None:
        super().__init__(path)
        self._callbacks = callbacks
        self.checkpoints = path / "checkpoints"
        self._logged: Counter[str] = Counter()

    def create(self, settings: BaseModel, env_url: str, **more: Any) -> None:
        chosen = settings.model_dump()
        record = {
            "settings": chosen,
            "seeds": {"run": chosen["seed"]},
            BUILT_IN_TASKS: 2,
            "env_url": env_url,
            "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        }
        if self.has_begun() or not self.checkpoints.exists():
            require_unused(self.path)
        self._write_record(record | more)

    def _write_record(self, record: dict[str, Any]) -> None:
        settings = dict(record["settings"])
        if server := settings.get("vllm_server_url"):
            settings["vllm_server_url"] = redacted(server)
        record = record | {"settings": settings, "env_url": redacted(record.get("env_url", ""))}
        record["format_version"] = RUN_FORMAT_VERSION
        write_whole(self.path / "run.json", json.dumps(record, indent=2))

    def update_record(self, **facts: Any) -> None:
        self._write_record(self.record() | facts)

    def append(self, name: str, lines: Iterable[str]) -> bool:
        """Whether any line was written."""
        offered = list(lines)
        new = offered[self._logged[name] :]
        self._logged[name] -= len(offered) - len(new)
        if not (new and processes.is_main()):
            return False
        ResumeLog(self.path / name).append(new)
        return True

    def skip_logged_lines(self) -> None:
        """For a run that is played again from its start: what it logged is not logged twice."""
        self._logged = Counter({name: ResumeLog(self.path / name).reopen() for name in LOGS})
        del self._logged["log.txt"]

    def log_metrics(self, stage: str, **metrics: Any) -> None:
        """A step's row is written after its episodes, so a step with a row is whole."""
        row = {"format_version": ROW_FORMAT_VERSION, "stage": stage, **metrics}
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
        versioned = ({"format_version": ROW_FORMAT_VERSION, **row} for row in rows)
        self.append("prompts.jsonl", map(json.dumps, versioned))

    def episodes(self, stage: str, role: str, steps: range) -> list[Episode]:
        """Those that these steps trained the role on."""
        return [
            Episode.model_validate(row)
            for row in self.rows("episodes.jsonl")
            if (row["stage"], row.get("trained_role")) == (stage, role) and row["step"] in steps
        ]

    def summary(self) -> dict[str, Any]:
        """Arrays for analysis, with an entry for each finished step of GRPO or of prompt tuning."""
        arrays = _step_arrays(list(self.rows("metrics.jsonl")), self.rows("episodes.jsonl"))
        return {"format_version": ROW_FORMAT_VERSION, **arrays}

    def write_summary(self) -> dict[str, Any]:
        summary = self.summary()
        write_whole(self.path / "summary.json", json.dumps(summary))
        return summary

    def evaluations(self) -> dict[str, Evaluation]:
        files = self.eval_files()
        return {name: Evaluation.load(files[name]) for name in files if name in STAGES}

    def other_evaluations(self) -> dict[str, Evaluation]:
        """Those that a run of several roles adds, such as one role with a scripted partner."""
        files = self.eval_files()
        return {name: Evaluation.load(files[name]) for name in files if name not in STAGES}


def require_unused(path: Path) -> None:
    if (path / "run.json").exists():
        raise UsageError(f"{path} already holds a run: --resume it, or choose another with -o")
    # A run that was killed before its run.json was whole has left nothing else.
    leftovers = {f"run.json{PARTIAL}", "checkpoints", "checkpoints/lock", "checkpoints/.run.lock"}
    held = (file.relative_to(path).as_posix() for file in path.rglob("*"))
    if path.exists() and not (path.is_dir() and all(name in leftovers for name in held)):
        raise UsageError(f"{path} exists, and is not an empty folder: choose another with -o")
