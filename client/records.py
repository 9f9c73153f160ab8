"""A run's figures in brief, read from its folder or from the Hub, with no need of the trainer."""

import json
import math
from pathlib import Path
from random import Random
from typing import Any

from huggingface_hub import snapshot_download
from pydantic import BaseModel

from sparring.client.hub.errors import explained
from sparring.errors import UsageError
from sparring.models import Episode

_ORDER = {"base": 0, "sft": 1, "final": 2}
_CURVES = {
    "sft": ("loss", "SFT loss"),
    "grpo": ("mean_reward", "GRPO reward"),
    "validation": ("success_rate", "Validation success"),
    "tune": ("mean_reward", "The prompts' reward"),
}


class RecordedScore(BaseModel):
    role: str
    split: str
    n: int
    success_rate: float
    ci95: tuple[float, float]
    mean_return: float


class RunRecord(BaseModel):
    """`pairs` holds the base model's episode and the trained one's, for a sample of the tasks."""

    format_version: int = 1
    game: str | None
    role: str | None
    model: str
    minutes: float
    scores: dict[str, RecordedScore]
    curves: dict[str, list[tuple[int, float]]]
    pairs: list[tuple[Episode, Episode]] = []


def _brief(episode: dict[str, Any]) -> dict[str, Any]:
    """A turn keeps only the message that is new in it."""
    return episode | {"turns": [t | {"messages": t["messages"][-1:]} for t in episode["turns"]]}


def _read(folder: Path, samples: int) -> RunRecord:
    settings = json.loads((folder / "run.json").read_bytes())["settings"]
    files = sorted((folder / "eval").glob("*.json"), key=lambda f: (_ORDER.get(f.stem, 3), f.stem))
    results = {file.stem: json.loads(file.read_bytes()) for file in files}
    log = folder / "metrics.jsonl"
    # A run that is still going may be in the middle of its last line.
    rows = list(map(json.loads, log.read_bytes().split(b"\n")[:-1])) if log.exists() else []
    curves: dict[str, list[tuple[int, float]]] = {}
    for row in rows:
        name, title = _CURVES.get(row["stage"], ("", ""))
        if row.get(name) is not None and math.isfinite(row[name]):
            point = row["step"], round(row[name], 4)
            curves.setdefault(f"{title}: {row['role']}", []).append(point)
    pairs = []
    if samples and {"base", "final"} <= results.keys():
        both = list(zip(results["base"]["episodes"], results["final"]["episodes"], strict=True))
        pairs = [tuple(map(_brief, two)) for two in Random(0).sample(both, min(samples, len(both)))]
    return RunRecord.model_validate(
        {
            "game": settings.get("game"),
            "role": next((result["role"] for result in results.values()), settings.get("role")),
            "model": settings.get("model") or settings["agent"],
            "minutes": rows[-1]["seconds"] / 60 if rows else 0,
            "scores": results,
            "curves": curves,
            "pairs": pairs,
        }
    )


def read_record(location: str, samples: int = 0) -> RunRecord:
    """`location` is a run folder, or a repository that `sparring push` wrote."""
    folder = Path(location).expanduser()
    if not folder.exists() and location.count("/") == 1 and location[0] not in "./~":
        with explained(location):
            folder = Path(snapshot_download(location, allow_patterns="run/*"), "run")
    try:
        return _read(folder, samples)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{location} is not a run that can be read: {error!r:.200}") from None
