"""Keeps a run's figures in `recorded`, without its prompts, replies and weights.

Usage: python benchmarks/record.py RUN NAME [LABEL]. With a label, the UI shows the run too,
beside what the random and the scripted player score on its test episodes.
"""

import csv
import gzip
import json
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from sparring.benchmarks.baselines import RECORDED, baselines, figures
from sparring.cli.connect import connect
from sparring.client.records import RunRecord, read_record
from sparring.client.space import Space
from sparring.server.ui.records import SHIPPED, SHIPPED_RUNS, ShippedRun, shipped
from sparring.training.store.run_folder import RunFolder

# `stage` is an eval file's name, or `train:STAGE`. `count` is the number of episodes alike.
COLUMNS = ("stage", "step", "task_id", "seed", "role", "outcome", "success", "return", "count")
_KEPT = ("run.json", "metrics.jsonl", "report.md", "best_prompt.txt")
_SAMPLES = 12


def _outcomes(stage: str, episode: dict[str, Any]) -> Iterator[tuple[object, ...]]:
    start = stage, episode.get("step", ""), episode["task_id"], episode["options"]["seed"]
    for role in episode["success"] or [""]:
        won, paid = episode["success"].get(role, False), episode["returns"].get(role, 0)
        yield (*start, role, episode["outcome"], int(won), f"{paid:.3g}")


def record(run: Path, name: str) -> None:
    target = RECORDED / name
    target.mkdir()
    for file in (file for pattern in _KEPT for file in run.glob(pattern)):
        shutil.copy(file, target)
    for plot in run.glob("*.png"):  # A plot has few colours, and is a third of the size with these.
        Image.open(plot).convert("RGB").quantize(128).save(target / plot.name, optimize=True)
    results, rows = {}, Counter[tuple[object, ...]]()
    for file in sorted(run.glob("eval/*.json")):
        results[file.stem] = json.loads(file.read_bytes())
        for episode in results[file.stem].pop("episodes"):
            rows.update(_outcomes(file.stem, episode))
    for episode in RunFolder(run).rows("episodes.jsonl"):
        rows.update(_outcomes(f"train:{episode['stage']}", episode))
    (target / "figures.json").write_text(json.dumps(results) + "\n", encoding="utf-8")
    with gzip.open(target / "outcomes.csv.gz", "wt", encoding="utf-8", newline="") as table:
        writer = csv.writer(table, lineterminator="\n")
        writer.writerows([COLUMNS, *((*row, count) for row, count in rows.items())])


def _partners(result: dict[str, Any], roles: list[str]) -> str:
    def partner(role: str) -> str:
        if role not in result["policies"]:
            return f"the scripted {role}"
        adapter = result["policies"][role].get("adapter")
        return f"the {'trained' if adapter else 'base'} model as the {role}"

    return " and ".join(partner(role) for role in roles if role != result["role"]) or "none"


def for_the_page(space: Space, run: RunRecord, name: str) -> ShippedRun:
    roles, role = space.game(str(run.game)).roles, str(run.role)
    scripts = baselines(space, name, role)
    added = {
        "baselines": {p: dict(score, role=role, split="test") for p, score in scripts.items()},
        "partners": {stage: _partners(result, roles) for stage, result in figures(name).items()},
    }
    return ShippedRun.model_validate(run.model_dump(exclude={"format_version"}) | added)


if __name__ == "__main__":
    folder, short_name, *labels = sys.argv[1:]
    record(Path(folder), short_name)
    for label in labels:
        with connect(None, None, 30) as server:
            shown = for_the_page(server, read_record(folder, _SAMPLES), short_name)
        SHIPPED.write_bytes(SHIPPED_RUNS.dump_json(shipped() | {label: shown}) + b"\n")
