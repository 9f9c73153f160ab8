"""Keeps a run's figures in `recorded`, without its prompts, replies and weights.

Usage: python benchmarks/record.py RUN NAME [LABEL]. With a label, the UI shows the run too.
"""

import csv
import json
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from sparring.client.records import read_record, records_as_json
from sparring.server.ui.records import SHIPPED, shipped
from sparring.training.store.run_folder import RunFolder

RECORDED = Path(__file__).with_name("recorded")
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
    figures, rows = {}, Counter[tuple[object, ...]]()
    for file in sorted(run.glob("eval/*.json")):
        figures[file.stem] = json.loads(file.read_bytes())
        for episode in figures[file.stem].pop("episodes"):
            rows.update(_outcomes(file.stem, episode))
    for episode in RunFolder(run).rows("episodes.jsonl"):
        rows.update(_outcomes(f"train:{episode['stage']}", episode))
    (target / "figures.json").write_text(json.dumps(figures) + "\n", encoding="utf-8")
    with (target / "outcomes.csv").open("w", encoding="utf-8", newline="") as table:
        writer = csv.writer(table, lineterminator="\n")
        writer.writerows([COLUMNS, *((*row, count) for row, count in rows.items())])


if __name__ == "__main__":
    folder, short_name, *labels = sys.argv[1:]
    record(Path(folder), short_name)
    for label in labels:
        SHIPPED.write_bytes(records_as_json(shipped() | {label: read_record(folder, _SAMPLES)}))
