"""From episodes to the Hub and back, by the commands, with a tiny model."""

import json
import re
import runpy
import shutil

import pytest
from huggingface_hub import ModelCard
from peft import PeftModel

from sparring.training.chat.cases import read_cases
from sparring.training.chat.smoke import sample_rows, smoke
from sparring.training.store.run_folder import RunFolder


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data.jsonl").write_text(sample_rows())
    return tmp_path / "data.jsonl"


@pytest.fixture
def run(cli, data, tiny_model, tmp_path):
    flags = ["--model", tiny_model, "--steps=2", "--learning-rate=0.05"]
    assert cli("sft", data, "-o", tmp_path / "run", *flags)[0] == 0
    return tmp_path / "run"


def replies(path):
    return [episode["turns"][0]["reply"] for episode in json.loads(path.read_text())["episodes"]]


@pytest.mark.slow
def test_from_episodes_to_the_hub_and_back(
    cli, url, tiny_model, repo_hub, tmp_path, monkeypatch, real_plots
):
    monkeypatch.chdir(tmp_path)
    game = ["debug", "--env-url", url, "--option=max_turns=1"]
    policy = [*game, "--episodes=4", "--max-tokens=6", f"--policy=hf:{tiny_model}"]
    small = ["--model", tiny_model, "--steps=2", "--learning-rate=0.05"]
    for command in (
        ["collect", *game, "-o", "data.jsonl", "--episodes=24", "--only-successes"],
        ["validate", "data.jsonl", "--model", tiny_model],
        ["sft", "data.jsonl", "-o", "run", *small],
        ["eval", *policy, "-o", "run/eval/base.json"],
        ["eval", *policy, "-o", "run/eval/final.json", "--adapter=run"],
        ["compare", "run/eval/base.json", "run/eval/final.json"],
        ["report", "run"],
        ["push", "run", "team/solver"],
        ["eval", *policy, "-o", "hub.json", "--adapter=team/solver"],
    ):
        status, out, err = cli(*command)
        assert status == 0, err
        assert out.splitlines()[-1].startswith("Next: sparring ")
    base, final = (replies(tmp_path / f"run/eval/{name}.json") for name in ("base", "final"))
    assert replies(tmp_path / "hub.json") == final != base
    assert (tmp_path / "run/adapters/solver").is_dir()

    files = repo_hub.repos["team/solver"].files
    card = ModelCard(files["README.md"].decode())
    assert card.data.library_name == "peft" and "paired by task: +0.0 points" in card.text
    names = {}
    exec(re.search(r"```python\n(.*?)```", card.text, re.DOTALL)[1], names)
    assert isinstance(names["model"], PeftModel)
    record = b"".join(content for name, content in files.items() if name.startswith("run/"))
    assert b"def " not in record and str(tmp_path / "data.jsonl").encode() not in record


def test_collect_writes_a_file_for_each_role_and_overwrites_none(cli, url, tmp_path):
    command = ["collect", "migrate", "--role=all", "--episodes=3", "--env-url", url, "-o"]
    assert cli(*command, tmp_path / "pair.jsonl")[0] == 0
    for role in ("lead", "auditor"):
        rows = list(map(json.loads, (tmp_path / f"pair.{role}.jsonl").read_text().splitlines()))
        assert [(row["role"], row["success"]) for row in rows] == [(role, True)] * 3
    status, _, err = cli(*command, tmp_path / "pair.jsonl")
    assert status == 2 and "--force" in err
    status, _, err = cli(*command, tmp_path / "no.jsonl", "--policy=silence", "--only-successes")
    assert status == 1 and "nothing to write" in err and not list(tmp_path.glob("no*"))


def test_sft_refuses_bad_data_and_replaces_a_run_only_by_force(cli, data, run, tiny_model):
    command = ["sft", data, "-o", run, "--model", tiny_model, "--steps=1"]
    (run / "notes.txt").write_text("mine")
    assert cli(*command)[0] == 2 and len(RunFolder(run).metrics("sft")) == 2
    assert cli(*command, "--force")[0] == 0 and len(RunFolder(run).metrics("sft")) == 1
    data.write_text(sample_rows() + "\n{oops\n")
    status, _, err = cli(*command, "--force")
    assert status == 2 and "line 22: not valid JSON" in err
    assert (run / "notes.txt").exists() and (run / "adapters/assistant").exists()


@pytest.mark.slow
def test_a_model_in_four_bits_trains(cli, data, tiny_model, tmp_path, monkeypatch):
    from sparring.training.chat import finetune

    loaded, load = [], finetune.load_model
    monkeypatch.setattr(finetune, "load_model", lambda *a: loaded.append(load(*a)) or loaded[0])
    flags = ["--model", tiny_model, "--steps=2", "--load-in-4bit"]
    status, _, err = cli("sft", data, "-o", tmp_path / "run", *flags)
    assert status == 0, err
    assert loaded[0][0].is_loaded_in_4bit


def test_the_scaffold_trains_an_adapter(cli, data, tiny_model, tmp_path, monkeypatch):
    assert cli("sft", data, "--scaffold", tmp_path / "mine", "--model", tiny_model)[0] == 0
    monkeypatch.setattr("sys.argv", ["train.py", "--steps=1"])
    runpy.run_path(str(tmp_path / "mine/train.py"), run_name="__main__")
    assert (tmp_path / "mine/adapter/adapter_model.safetensors").is_file()


@pytest.mark.slow
def test_the_scaffold_runs_as_it_stands(cli, data, tiny_model, tmp_path):
    command = ["sft", data, "--scaffold", tmp_path / "mine", "--model", tiny_model]
    assert cli(*command)[0] == 0 and cli(*command)[0] == 2
    status, out, _ = cli("smoke", tmp_path / "mine/train.py", "--json")
    assert status == 0 and json.loads(out)["metrics"]["loss"] > 0, out


@pytest.mark.slow
def test_smoke_passes_on_our_own_trainer(cli, tiny_model):
    status, out, _ = cli("smoke", "--model", tiny_model)
    assert status == 0 and "passed" in out, out


@pytest.mark.parametrize(
    ("loss", "weight", "end", "problem"),
    [
        ("1.0", 1, "", None),
        ("float('nan')", 1, "", "the loss is not finite"),
        ("1.0", 0, "", "the weights did not move"),
        ("1.0", 1, "raise KeyError('the end')", "it exited with status 1"),
    ],
)
def test_smoke_fails_when_it_should(loss, weight, end, problem):
    script = f"""
import json, os, sys, numpy, safetensors.numpy as tensors
os.mkdir(out := sys.argv[2].partition("=")[2])
json.dump({{"log_history": [{{"loss": {loss}}}] * 2}}, open(out + "/trainer_state.json", "w"))
tensors.save_file({{"lora_B": numpy.full(2, {weight})}}, out + "/adapter_model.safetensors")
{end}"""
    result = smoke(["-c", script])
    assert result.problem == problem and (not end or result.error.endswith("'the end'"))


def test_eval_scores_a_file_with_each_kind_of_match(cli, chat_endpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("eval", "--init")[0] == 0 and cli("eval", "--init")[0] == 2
    command = ["eval", "eval.jsonl", "--policy=openai:m", "--base-url", chat_endpoint.url, "--json"]
    for answer, wins in ((" 42\n", 1), ("42: Mercury, def double(x)", 2), ("no", 0)):
        chat_endpoint.answer = lambda request, answer=answer: answer
        assert json.loads(cli(*command, "-o", f"{wins}.json")[1])["success_rate"] == wins / 3
    assert json.loads(cli("compare", "0.json", "2.json", "--json")[1])["delta"] == 2 / 3
    assert json.loads(cli(*command, "--limit=2")[1])["n"] == 2
    chat_endpoint.answer = lambda request: 400 if "planet" in str(request) else "42"
    result = json.loads(cli(*command)[1])
    assert (result["n"], result["unscored"], result["success_rate"]) == (2, 1, 0.5)

    with open("eval.jsonl", "a") as file:
        asked = {"messages": [{"role": "user", "content": "a"}], "expected": "(", "match": "regex"}
        file.write("\n" + json.dumps(asked))
    status, _, err = cli(*command)
    assert status == 2 and "line 5: expected is not a regular expression" in err


def test_a_failed_push_loses_nothing_and_none_overwrites(cli, run, repo_hub):
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    repo_hub.refuses_commits = True
    status, _, err = cli("push", run, "team/a", "--public")
    assert status == 1 and "the quota is used up" in err and "The run is whole" in err
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    repo_hub.refuses_commits = False
    assert [cli("push", run, "team/c", "--public", *more)[0] for more in ([], [], ["--force"])] == [
        0,
        2,
        0,
    ]
    assert "is public" in cli("push", run, "team/c", "--force", "--private")[2]
    assert cli("push", run, "team/b", "--private")[0] == 0


def test_each_role_finds_its_own_adapter_on_the_hub(cli, run, repo_hub, caplog):
    from sparring import UsageError
    from sparring.client.policies.loading import adapter_folder

    assert cli("push", run, "team/pair")[0] == 0
    shutil.copytree(run / "adapters/assistant", run / "adapters/lead")
    assert cli("push", run, "team/pair", "--force")[0] == 0
    assert adapter_folder("team/pair", "lead").name == "lead"
    assert adapter_folder("team/pair/lead", "solver").name == "lead"
    with pytest.raises(UsageError, match="adapters for assistant, lead, not the solver"):
        adapter_folder("team/pair", "solver")
    with pytest.raises(UsageError, match="not found on the Hub"):
        adapter_folder("team/none", "solver")
    repo_hub.down = True
    assert adapter_folder("team/pair", "lead").name == "lead"


@pytest.mark.slow
def test_train_checks_the_token_first_and_pushes_last(
    cli, url, tiny_model, repo_hub, tmp_path, monkeypatch
):
    small = [
        "--set=sft_steps=1",
        "--set=grpo_steps=0",
        "--set=eval_episodes=1",
        "--model",
        tiny_model,
    ]
    command = ["train", "sleuth", "--env-url", url, "-o", tmp_path / "run", "--push=team/a", *small]
    with monkeypatch.context() as patch:
        patch.setenv("HF_TOKEN", "hf_reader")
        status, _, err = cli(*command)
    assert status == 2 and "HF_TOKEN" in err and not (tmp_path / "run").exists()
    assert cli(*command)[0] == 0
    assert {"adapter_config.json", "run/eval/final.json"} < repo_hub.repos["team/a"].files.keys()


def test_an_expected_accent_matches_however_it_was_saved(tmp_path):
    row = {"messages": [{"role": "user", "content": "Where?"}], "expected": "cafe\u0301\xa0bar"}
    (tmp_path / "eval.jsonl").write_text(json.dumps(row))
    (case,) = read_cases(tmp_path / "eval.jsonl")
    assert case.accepts("caf\xe9 bar") and not case.accepts("cafe bar")
