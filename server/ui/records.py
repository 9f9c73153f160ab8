"""The figures that the page shows: the recorded runs', and those of a run that the operator names.

They hold no episode, since a run's episodes show the answers of held-out tasks.
`benchmarks/table.py` writes `records.json` from the same figures as the README's tables.
"""

import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

from huggingface_hub import snapshot_download
from pydantic import BaseModel

from sparring.client.hub.errors import explained
from sparring.client.run_folder import RunFiles
from sparring.errors import UsageError
from sparring.models import AdapterInfo

RECORDS_FILE = Path(__file__).with_name("records.json")

_CURVES = {
    "sft": ("loss", "SFT loss"),
    "grpo": ("mean_reward", "GRPO reward"),
    "validation": ("success_rate", "Validation success"),
    "tune": ("mean_reward", "The prompts' reward"),
}


class RunScore(BaseModel):
    role: str
    split: str
    n: int
    success_rate: float
    ci95: tuple[float, float]
    mean_return: float


class RunRecord(BaseModel):
    """One run. `scores` has each of its evaluations, by name."""

    game: str | None
    role: str | None
    model: str
    minutes: float
    scores: dict[str, RunScore]
    curves: dict[str, list[tuple[int, float]]]

    @classmethod
    def of(cls, run: RunFiles, evaluations: Mapping[str, dict[str, Any]]) -> "RunRecord":
        settings = run.settings()
        curves: dict[str, list[tuple[int, float]]] = {}
        for row in run.rows("metrics.jsonl"):
            name, title = _CURVES.get(row["stage"], ("", ""))
            if row.get(name) is not None and math.isfinite(row[name]):
                point = row["step"], round(row[name], 4)
                curves.setdefault(f"{title}: {row['role']}", []).append(point)
        return cls(
            game=settings.get("game"),
            role=next((result["role"] for result in evaluations.values()), settings.get("role")),
            model=settings.get("model") or settings["agent"],
            minutes=run.seconds() / 60,
            scores={name: RunScore(**result) for name, result in evaluations.items()},
            curves=curves,
        )


class Figure(BaseModel):
    """One run's success with its 95% interval, or the mean of several seeds with their range."""

    rate: float
    bounds: tuple[float, float]


class Scores(BaseModel):
    """`figures` has those of random, scripted, base, sft and grpo that were measured.

    `gain` names the last stage that is clearly above the one before it, in every seed.
    """

    episodes: int
    figures: dict[str, Figure]
    gain: Literal["grpo", "sft"] | None


class Result(Scores):
    """One role's training, over each seed in `runs`.

    `outcomes` counts the tasks by the base model's outcome and the trained one's. `shipped` is
    the adapter that was cut from the run, with its own score.
    """

    title: str
    game: str
    role: str
    model: str
    runs: list[str]
    split: str
    difficulty: str | None
    partner: str | None
    rules_version: int
    by_source: dict[str, Scores]
    outcomes: list[tuple[str, str, int]]
    shipped: AdapterInfo | None

    @property
    def tasks(self) -> str:
        return " ".join(filter(None, [str(self.episodes), self.difficulty, self.split]))


class Records(BaseModel):
    results: list[Result]
    runs: dict[str, RunRecord]


@cache
def recorded() -> Records:
    return Records.model_validate_json(RECORDS_FILE.read_bytes())


def read_run(location: str) -> RunRecord:
    """The run in a folder, or in a repository that `sparring push` wrote."""
    folder = Path(location).expanduser()
    if not folder.exists() and location.count("/") == 1 and location[0] not in "./~":
        with explained(location):
            folder = Path(snapshot_download(location, allow_patterns="run/*"), "run")
    try:
        run = RunFiles(folder)
        return RunRecord.of(run, run.eval_data())
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{location} is not a run that can be read: {error!r:.200}") from None
