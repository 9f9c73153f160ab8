"""Keeps a run's figures in `recorded`, without its prompts, replies and weights.

Usage: python benchmarks/record.py RUN NAME [SOURCE ...]

The sources are the run's `--tasks`, on which the scripts' baselines are played. To show the run,
add it to ROWS in `table.py`, and run that. RUN may also hold nothing but a folder `eval`.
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

from sparring.benchmarks.baselines import RECORDED, record_baselines
from sparring.cli.connect import connect
from sparring.client.run_folder import RunFiles

# `stage` is an eval file's name, or `train:STAGE`. `count` is the number of episodes alike.
COLUMNS = ("stage", "step", "task_id", "seed", "role", "outcome", "success", "return", "count")
_KEPT = ("run.json", "metrics.jsonl", "report.md", "best_prompt.txt")


def _outcomes(stage: str, episode: dict[str, Any]) -> Iterator[tuple[object, ...]]:
    start = stage, episode.get("step", ""), episode["task_id"], episode["options"]["seed"]
    for role in episode["success"] or [""]:
        won, reward = episode["success"].get(role, False), episode["returns"].get(role, 0)
        yield (*start, role, episode["outcome"], int(won), f"{reward:.3g}")


def record(run: Path, name: str) -> None:
    target = RECORDED / name
    target.mkdir()
    for file in (file for pattern in _KEPT for file in run.glob(pattern)):
        shutil.copy(file, target)
    for plot in run.glob("*.png"):  # A plot has few colours, and is far smaller with only these.
        small = Image.open(plot).convert("RGB").quantize(16, Image.Quantize.FASTOCTREE)
        small.save(target / plot.name, optimize=True)
    results, rows = {}, Counter[tuple[object, ...]]()
    for file in sorted(run.glob("eval/*.json")):
        results[file.stem] = json.loads(file.read_bytes())
        for episode in results[file.stem].pop("episodes"):
            rows.update(_outcomes(file.stem, episode))
    for episode in RunFiles(run).rows("episodes.jsonl"):
        rows.update(_outcomes(f"train:{episode['stage']}", episode))
    (target / "figures.json").write_text(json.dumps(results) + "\n", encoding="utf-8")
    with gzip.open(target / "outcomes.csv.gz", "wt", encoding="utf-8", newline="") as table:
        writer = csv.writer(table, lineterminator="\n")
        writer.writerows([COLUMNS, *((*row, count) for row, count in rows.items())])


if __name__ == "__main__":
    folder, short_name, *sources = sys.argv[1:]
    record(Path(folder), short_name)
    if Path(folder, "run.json").exists() and RunFiles(Path(folder)).kind() == "train":
        with connect(None, sources, 30) as server:
            record_baselines(server, short_name)
