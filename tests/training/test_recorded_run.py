"""The recorded runs are in format version 1, which every later release must open."""

import shutil

import pytest

from sparring import Episode
from sparring.training.store.run_folder import RunFolder

RUNS = ["debug-cpu", "sleuth-one-step", "sleuth-multi-turn", "migrate", "self-play", "support"]


@pytest.mark.parametrize("name", [*RUNS, "tune-gepa", "tune-grpo", "workbench"])
def test_a_report_can_be_drawn_again_from_the_folder_alone(root, tmp_path, cli, name):
    recorded = root / "benchmarks/recorded" / name
    shutil.copytree(recorded, tmp_path / "run", ignore=shutil.ignore_patterns("*.md", "*.png"))
    assert cli("report", tmp_path / "run")[0] == 0
    assert (tmp_path / "run/report.md").read_text() == (recorded / "report.md").read_text()


@pytest.mark.parametrize("name", RUNS)
def test_a_run_trained_on_no_task_that_it_was_tested_on(root, name):
    folder = RunFolder(root / "benchmarks/recorded" / name)
    lines = (folder.path / "episodes.jsonl").read_bytes().splitlines()
    trained_on = {Episode.model_validate_json(line).task_id for line in lines}
    tested_on = {episode.task_id for episode in folder.evaluations()["final"].episodes}
    assert len(lines) >= 250 and len(tested_on) >= 100
    assert not trained_on & tested_on


@pytest.mark.parametrize("lost", [["sft.json", "final.json"], ["*.json", "*.jsonl"]])
def test_a_run_that_was_cut_off_still_has_a_report(root, tmp_path, cli, lost):
    recorded = root / "benchmarks/recorded/debug-cpu"
    shutil.copytree(recorded, tmp_path / "run", ignore=shutil.ignore_patterns(*lost))
    shutil.copy(recorded / "run.json", tmp_path / "run")
    assert cli("report", tmp_path / "run")[0] == 0
    assert "did not finish" in (tmp_path / "run/report.md").read_text()
