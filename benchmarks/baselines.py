"""Plays a recorded run's own test episodes again, with the random and the scripted player."""

import csv
import gzip
import json
from pathlib import Path
from typing import Any

from sparring.client.space import Space
from sparring.training.evaluation.evaluate import Score, score
from sparring.training.store.run_folder import RunFolder

RECORDED = Path(__file__).with_name("recorded")


def figures(name: str) -> Any:
    return json.loads((RECORDED / name / "figures.json").read_bytes())


def outcomes(name: str, stage: str, role: str) -> list[dict[str, str]]:
    with gzip.open(RECORDED / name / "outcomes.csv.gz", "rt", encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if (row["stage"], row["role"]) == (stage, role)]


def baselines(space: Space, name: str, role: str, stage: str = "final") -> dict[str, Score]:
    """Where the model played every seat, so does each of these."""
    settings, final = RunFolder(RECORDED / name).settings(), figures(name)[stage]
    options = settings["options"] | {"role": "all" if len(final["policies"]) > 1 else role}
    resets = [
        options | {"task_id": row["task_id"], "seed": int(row["seed"])}
        for row in outcomes(name, stage, final["role"])
    ]
    scores = {}
    for player in ("random", "scripted"):
        played = space.episodes(settings["game"], player, resets)
        seated = [episode for episode in played if any(t.role == role for t in episode.turns)]
        scores[player] = score(seated, role)
    return scores
