"""Reads the runs in `recorded`, and scores the random and the scripted player on their tasks."""

import csv
import gzip
import json
from pathlib import Path
from typing import Any

from sparring.client.run_folder import STAGES, RunFiles
from sparring.client.space import Space
from sparring.training.evaluation.evaluate import score

RECORDED = Path(__file__).with_name("recorded")
BASELINES = "baselines.json"


def figures(name: str) -> Any:
    """Each of the run's eval files, by name and without episodes. The stages come first."""
    found = json.loads((RECORDED / name / "figures.json").read_bytes())
    return {stage: found[stage] for stage in STAGES if stage in found} | found


def outcomes(name: str, stage: str, role: str) -> list[dict[str, str]]:
    with gzip.open(RECORDED / name / "outcomes.csv.gz", "rt", encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if (row["stage"], row["role"]) == (stage, role)]


def evaluation_name(name: str, stage: str, role: str) -> str:
    """The evaluation that scores the role at that stage. Self-play's proposer has its own."""
    return f"{stage}-{role}" if role not in figures(name)["final"]["roles"] else stage


def baselines(name: str, role: str) -> Any:
    """Each script's recorded score in the role. It is empty if none was recorded."""
    path = RECORDED / name / BASELINES
    return json.loads(path.read_bytes())["roles"].get(role, {}) if path.exists() else {}


def _played(space: Space, name: str, role: str, player: str) -> dict[str, Any]:
    """A script's score on the final evaluation's episodes, in each role that the model had."""
    settings, stage = RunFiles(RECORDED / name).settings(), evaluation_name(name, "final", role)
    final = figures(name)[stage]
    options = settings["options"] | {"role": "all" if len(final["policies"]) > 1 else role}
    resets = [
        options | {"task_id": row["task_id"], "seed": int(row["seed"])}
        for row in outcomes(name, stage, final["role"])
    ]
    played = space.episodes(settings["game"], player, resets)
    asked = [episode for episode in played if any(turn.role == role for turn in episode.turns)]
    return score(asked, role).model_dump(include={"n", "success_rate", "ci95"})


def record_baselines(space: Space, name: str) -> None:
    settings = RunFiles(RECORDED / name).settings()
    game = space.game(settings["game"]).under(settings["options"])
    roles = game.paid_roles if settings["role"] == "all" else [settings["role"]]
    scores = {
        role: {player: _played(space, name, role, player) for player in ("random", "scripted")}
        for role in roles
    }
    record = {"rules_version": game.rules_version, "roles": scores}
    (RECORDED / name / BASELINES).write_text(json.dumps(record) + "\n", encoding="utf-8")
