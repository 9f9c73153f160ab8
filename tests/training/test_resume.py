"""A run that is stopped and resumed ends as one that was not."""

import json
import os
import shutil
import subprocess
import sys
from itertools import count

import pytest
import torch
from safetensors.torch import load_file

from sparring import Space, UsageError
from sparring.files import locked
from sparring.server.games.debug.rules import DebugMatch
from sparring.training import processes
from sparring.training.algorithms.micro_batches import micro_batches
from sparring.training.algorithms.trajectories import TokenSequence
from sparring.training.algorithms.tree_loss import WeightedSequence
from sparring.training.chat.smoke import sample_rows
from sparring.training.pipeline import train
from sparring.training.store import checkpoints
from sparring.training.store.migrations import as_when_it_began
from sparring.training.store.run_folder import RunFolder

TIMES = {"seconds", "step_seconds", "sampling_share", "grading_share", "learning_share"}


class Killed(BaseException):
    pass


def logs(path):
    folder = RunFolder(path)
    return [
        [{k: v for k, v in row.items() if k not in TIMES} for row in folder.rows(name)]
        for name in ("metrics.jsonl", "episodes.jsonl")
    ]


def weights(path):
    files = sorted(path.glob("adapters/*/adapter_model.safetensors"))
    return torch.cat([w.flatten() for file in files for _, w in sorted(load_file(file).items())])


@pytest.fixture
def generous(game, serving, monkeypatch):
    """A reply of even length is read as the teacher's, so that a random model's rewards differ."""
    respond = DebugMatch.respond

    def lenient(match, reply):
        return respond(match, reply if len(reply) % 2 or "def " in reply else match.teach(None))

    def given(game, task_id, options):
        return game._planted(task_id, game._bank.get(task_id)[0], options.seed, None)

    monkeypatch.setattr(DebugMatch, "respond", lenient)
    monkeypatch.setattr(type(game), "_given", given)
    monkeypatch.setattr(game, "reply_tokens", {"proposer": 3, "solver": 3})
    monkeypatch.setattr("sparring.training.algorithms.sft.STEPS_PER_CHECKPOINT", 1)
    with serving(game) as url:
        yield Space(url)


ONE_ROLE = {"grpo_steps": 4, "kl_weight": 0.1, "validations": 2}
SELF_PLAY = {"role": "all", "rounds": 2, "grpo_steps": 1, "trial_rollouts": 2, "validations": 1}


@pytest.mark.parametrize(
    ("changes", "saves_between_stops", "least_stops"),
    [
        pytest.param(ONE_ROLE | {"validations": 0}, 5, 1, id="once"),
        pytest.param(ONE_ROLE, 1, 6, id="one role", marks=pytest.mark.slow),
        pytest.param(SELF_PLAY, 2, 6, id="self-play", marks=pytest.mark.slow),
    ],
)
def test_train_resumes_from_a_stop_in_the_middle_of_any_checkpoint(
    generous, settings, tmp_path, monkeypatch, changes, saves_between_stops, least_stops
):
    chosen = settings(grpo_learning_rate=1e-2, **changes)
    train(generous, chosen, tmp_path / "whole")
    save_file, calls, stops = checkpoints.save_file, count(1), 0

    def failing(*arguments):
        save_file(*arguments)
        if next(calls) % (saves_between_stops + 1) == 0:
            raise Killed

    monkeypatch.setattr(checkpoints, "save_file", failing)
    while True:
        try:
            train(generous, chosen, tmp_path / "cut", start="resume")
            break
        except Killed:
            stops += 1
            with (tmp_path / "cut/metrics.jsonl").open("a") as file:
                file.write('{"stage": "gr')
    assert stops >= least_stops and logs(tmp_path / "cut") == logs(tmp_path / "whole")
    assert weights(tmp_path / "cut").equal(weights(tmp_path / "whole"))
    assert not (tmp_path / "cut/checkpoints").exists()


@pytest.mark.slow
def test_sft_resumes_after_a_real_kill_with_its_stored_settings(cli, tiny_model, tmp_path):
    data = tmp_path / "data.jsonl"
    data.write_text(sample_rows())
    flags = ["--model", tiny_model, "--steps=45", "--batch-size=3"]
    command = [sys.executable, "-P", "-m", "sparring.cli", "sft", data, *flags, "-o"]
    with subprocess.Popen([*command, tmp_path / "cut"], stderr=subprocess.PIPE, text=True) as child:
        next(line for line in child.stderr if "step 20 of" in line)
        child.kill()
    assert 20 <= len(RunFolder(tmp_path / "cut").metrics("sft")) < 45
    resume = ["sft", data, "-o", tmp_path / "cut", "--resume"]
    assert "steps was 45, and is now 50" in cli(*resume, "--steps=50")[2]
    with locked(tmp_path / "cut/checkpoints/run"):
        assert "another process" in cli(*resume)[2]
    data.write_text(sample_rows() * 2)
    assert "tasks_or_data was" in cli(*resume)[2]
    data.write_text(sample_rows())
    assert cli(*resume)[0] == cli(*resume)[0] == 0
    data.write_text(sample_rows() * 2)
    assert "tasks_or_data was" in cli(*resume)[2]
    data.write_text(sample_rows())
    assert cli("sft", data, *flags, "-o", tmp_path / "whole")[0] == 0
    assert logs(tmp_path / "cut") == logs(tmp_path / "whole")
    assert weights(tmp_path / "cut").equal(weights(tmp_path / "whole"))


def test_a_run_with_no_checkpoints_is_left_as_it_is(cli, root, space, settings, tmp_path):
    run = shutil.copytree(root / "tests/fixtures/version-1/train", tmp_path / "run")
    before = logs(run)
    status, _, err = cli("train", "debug", "-o", run, "--resume")
    assert status == 2 and "cannot resume" in err
    with pytest.raises(UsageError):
        train(space, settings(), run, start="resume")
    assert logs(run) == before


def test_an_earlier_run_draws_from_the_tasks_of_its_day(root, space, settings, tmp_path):
    def sizes(run):
        seen = as_when_it_began(space, run)
        return [len(seen.catalog(game, split="test")) for game in ("support", "debug")]

    earlier, current = RunFolder(root / "tests/fixtures/version-1/train"), RunFolder(tmp_path / "r")
    now = sizes(current)
    current.create(settings(), space.url)
    assert sizes(earlier) == [360, now[1]] and sizes(current) == now and now[0] > 360


def test_processes_take_every_row_once_and_as_many_batches_as_each_other(settings, monkeypatch):
    rows = [WeightedSequence(TokenSequence((1, n), (False, True)), 1.0) for n in (5, 6, 7)]
    monkeypatch.setenv("WORLD_SIZE", "2")
    parts, trained = [], []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        parts += processes.own_part(range(5))
        batches = list(micro_batches(rows, 3, settings(), torch.device("cpu")))
        trained += [int(b["completion_ids"]) for b in batches if b["tool_mask"].any()]
        assert len(batches) == 2
    assert parts == list(range(5)) and sorted(trained) == [5, 6, 7]


@pytest.mark.slow
def test_two_processes_share_the_work_and_one_writes(url, tiny_model, cli, tmp_path):
    sizes = "sft_steps=2 grpo_steps=2 eval_episodes=3 group_size=3 groups_per_step=1"
    flags = [f"--set={size}" for size in [*sizes.split(), "easy_reply_tokens=4"]]
    command = ["train", "debug", "--env-url", url, "--model", tiny_model, "--difficulty=easy"]
    launch = [sys.executable, "-P", "-m", "accelerate.commands.launch", "--multi_gpu"]
    launch += ["--num_processes=2", "--main_process_ip=127.0.0.1", "--main_process_port=0"]
    child = subprocess.run(
        [*launch, "-m", "sparring.cli", *command, *flags, "--json", "-o", "two"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert child.returncode == 0, child.stderr[-3000:]
    assert json.loads(child.stdout)["final"]["n"] == 3
    assert cli(*command, *flags, "-o", tmp_path / "one")[0] == 0
    one, two = (logs(tmp_path / name) for name in ("one", "two"))
    for alone, shared in zip(one, two, strict=True):
        keys = ("stage", "step", "task_id", "group_sizes")
        assert [list(map(row.get, keys)) for row in alone] == [
            list(map(row.get, keys)) for row in shared
        ]
    losses = [[row["loss"] for row in run[0] if row["stage"] == "sft"] for run in (one, two)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
