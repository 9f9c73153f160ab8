"""The figures in `benchmarks/recorded` follow from the episodes' outcomes beside them."""

import csv
import gzip
import json
import runpy
from pathlib import Path
from statistics import fmean

import pytest

RECORDED = Path(__file__).parents[2] / "benchmarks/recorded"
RUNS = sorted(file.parent.name for file in RECORDED.glob("*/outcomes.csv.gz"))


@pytest.mark.parametrize("name", RUNS)
def test_a_runs_figures_are_those_of_its_outcomes_on_tasks_that_it_never_trained_on(name):
    with gzip.open(RECORDED / name / "outcomes.csv.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    trained_on = {row["task_id"] for row in rows if row["stage"].startswith("train:")}
    evaluations = json.loads((RECORDED / name / "figures.json").read_text())
    assert evaluations
    for stage, figures in evaluations.items():
        own = [row for row in rows if (row["stage"], row["role"]) == (stage, figures["role"])]
        wins = [int(row["success"]) for row in own for _ in range(int(row["count"]))]
        assert (len(wins), fmean(wins)) == (figures["n"], pytest.approx(figures["success_rate"]))
        assert not trained_on & {row["task_id"] for row in own}


def test_the_recorded_runs_stay_small():
    assert len(RUNS) >= 9
    assert sum(file.stat().st_size for file in RECORDED.rglob("*.*")) < 3_000_000


def test_the_demo_the_readme_the_manual_and_the_cards_are_drawn_from_them(root):
    generated = runpy.run_path(str(root / "benchmarks/table.py"))["generated"]()
    assert len(generated) == 8
    for path, text in generated.items():
        assert path.suffix == ".json" or "<!-- table: " in text, f"{path} has no table"
        assert path.read_text(encoding="utf-8") == text, "run python benchmarks/table.py"
