"""Files that each format version wrote. Every later release must open them, so none changes."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import toy
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from sparring import Action
from sparring.server.ui.play.replays import replay
from sparring.server.ui.play.saved import Link
from sparring.training import PRESETS
from sparring.training.chat.finetune import finetune
from sparring.training.chat.settings import SftSettings
from sparring.training.evaluation.evaluate import Evaluation, summarise
from sparring.training.identity import model_digest
from sparring.training.prompts.settings import TuneSettings
from sparring.training.prompts.tune import tune_prompt
from sparring.training.reporting.card import model_card
from sparring.training.store.run_folder import RunFolder


@pytest.fixture(autouse=True)
def stored(root, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(root / "tests/fixtures/version-1", tmp_path / "stored"))


def test_a_checkpoint_and_its_chat_file_resume(tiny_model):
    # It was trained on the tiny model as that was then, with a whole vocabulary.
    tokenizer = AutoTokenizer.from_pretrained(PRESETS["cpu"].model)
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(tiny_model, vocab_size=len(tokenizer))
    AutoModelForCausalLM.from_config(config).save_pretrained("model")
    tokenizer.save_pretrained("model")
    before = RunFolder(Path("sft")).metrics("sft")
    settings = SftSettings(**RunFolder(Path("sft")).settings())
    after = finetune(settings, Path("sft"), start="resume").metrics("sft")
    assert after[:10] == before[:10] and [row["step"] for row in after] == list(range(1, 13))
    assert after[10]["loss"] == pytest.approx(before[10]["loss"], rel=1e-3)


def test_a_run_that_stopped_during_grpo_resumes(cli, serving):
    toy.save_model("model")
    before = RunFolder(Path("grpo")).metrics("grpo")
    with serving(toy.TaughtLightsGame()) as url:
        status, _, err = cli("train", "taught", "--env-url", url, "-o", "grpo", "--resume")
    assert status == 0, err
    after = RunFolder(Path("grpo")).metrics("grpo")
    assert after[:2] == before[:2] and [row["step"] for row in after] == [1, 2, 3, 4]
    assert RunFolder(Path("grpo")).record()["began_with"] == {"sampler": "adaptive"}


def test_a_run_that_began_on_a_ladder_resumes_without_it(cli, serving):
    toy.save_model("model")
    folder = RunFolder(Path("grpo"))
    folder.update_record(settings=folder.settings() | {"ladder": ["starter"]}, inputs="more draws")
    with serving(toy.TaughtLightsGame()) as url:
        status, _, err = cli("train", "taught", "--env-url", url, "-o", "grpo", "--resume")
    assert status == 0 and "goes on without" in err and folder.is_finished()
    assert folder.record()["began_with"]["ladder"] == ["starter"]


def test_a_stored_run_does_not_resume_under_other_rules_or_tasks(cli, serving, monkeypatch):
    toy.save_model("model")
    for change, cause in (
        (("rules_version", 2), "rules_version was 1, and is now 2"),
        (("task_hash", lambda *_: "rewritten"), "has changed"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(toy.TaughtLightsGame, *change)
            with serving(toy.TaughtLightsGame()) as url:
                status, _, err = cli("train", "taught", "--env-url", url, "-o", "grpo", "--resume")
        assert status == 2 and cause in err and not Path("grpo/eval/final.json").exists()


def test_a_run_that_goes_on_under_new_rules_claims_no_gain(cli, serving, monkeypatch):
    toy.save_model("model")
    monkeypatch.setattr(toy.TaughtLightsGame, "rules_version", 2)
    with serving(toy.TaughtLightsGame()) as url:
        flags = ["--env-url", url, "-o", "grpo", "--resume", "--new-rules"]
        assert cli("train", "taught", *flags)[0] == 0
    folder, report = RunFolder(Path("grpo")), Path("grpo/report.md").read_text()
    assert [result.rules_version for result in folder.evaluations().values()] == [1, 1, 2]
    assert "from version 1 to 2" in report and "Base → Final: not comparable" in report
    assert "the same test episodes" not in report
    card = model_card(folder, "team/driver", ["driver"])
    assert "from version 1 to 2" in card and "cannot be compared" in card and "points" not in card


def test_an_old_evaluation_is_compared_with_a_new_one_only_across_the_rules(cli, space):
    old = Evaluation.load(Path("train/eval/final.json"))
    episodes = space.episodes("debug", "teacher", [episode.options for episode in old.episodes])
    summarise(episodes, old.role, old.split, {}).save(Path("new.json"))
    command = ["compare", "train/eval/final.json", "new.json", "--json"]
    status, out, err = cli(*command)
    assert (status, out) == (2, "") and "rules was 1" in err and "--across rules" in err
    status, out, err = cli(*command, "--across=rules")
    assert status == 0 and json.loads(out)["rules_versions"][0] == 1 and "push" not in err


def test_a_journal_resumes(space, chat_endpoint):
    chat_endpoint.answer = lambda request: "42"
    settings = TuneSettings(**RunFolder(Path("tune")).settings())
    folder = tune_prompt(
        space, settings, Path("tune"), chat_endpoint.url, start="resume", new_rules=True
    )
    assert "rules changed during this run" in Path("tune/report.md").read_text()
    assert folder.summary()["steps"] == [1, 2]
    assert sum(request["model"] == "w" for request in chat_endpoint.requests) == 1


def test_a_scored_file_pairs_with_its_rows_scored_again(cli, chat_endpoint):
    chat_endpoint.answer = lambda request: "42"
    cli(
        "eval", "eval.jsonl", "--policy=openai:m", "--base-url", chat_endpoint.url, "-o", "new.json"
    )
    found = json.loads(cli("compare", "scored.json", "new.json", "--json")[1])
    assert (found["n"], found["delta"]) == (3, 0)


def test_a_shared_link_replays(space):
    link = Link.read(Path("link.txt").read_text().strip().rpartition("=")[2])
    assert replay(space, "debug", link.options, link.replies).episode.outcome == "fixed"
    # Under newer rules, an episode may be over before its link's moves are.
    assert replay(space, "debug", link.options, link.replies * 2).episode.outcome == "fixed"


@pytest.mark.parametrize(
    ("name", "shown"),
    [("train", "| Final | 20 |"), ("self-play", "less the control"), ("tuned", "careful")],
)
def test_a_report_can_be_drawn_from_the_folder_alone(cli, name, shown):
    assert cli("report", name)[0] == 0
    assert shown in Path(name, "report.md").read_text().replace("Careful", "careful")


@pytest.mark.parametrize("lost", [["eval/sft.json", "eval/final.json"], ["eval/*", "*.jsonl"]])
def test_a_run_that_was_cut_off_still_has_a_report(cli, lost):
    for file in [file for pattern in lost for file in Path("train").glob(pattern)]:
        file.unlink()
    assert cli("report", "train")[0] == 0
    assert "did not finish" in Path("train/report.md").read_text()


def test_episodes_with_calls_open_whole_and_replay(root, space):
    path = root / "tests/fixtures/version-2/scored.json"
    (stored,) = Evaluation.load(path).episodes
    assert [stored.model_dump()] == json.loads(path.read_text())["episodes"]
    with space.env("support") as env:
        env.reset(**stored.options)
        paid = [env.step(Action(tool_calls=turn.tool_calls)).reward for turn in stored.turns]
    assert stored.format_version == 2 and sum(paid) == stored.returns["agent"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_progress_file_resumes(cli, root, serving, chat_endpoint, version):
    shutil.copy(root / f"tests/fixtures/version-{version}/cut.json.progress", ".")
    chat_endpoint.answer = lambda request: "stop"
    flags = ["--episodes=2", "--policy=openai:m", "--base-url", chat_endpoint.url, "--same-model"]
    with serving(toy.TaughtLightsGame()) as url:
        command = ["eval", "taught", "--env-url", url, *flags, "-o", "cut.json", "--resume"]
        assert "seed was 0" in cli(*command, "--seed=1")[2]
        assert cli(*command)[0] == 0
    assert (Evaluation.load(Path("cut.json")).n, len(chat_endpoint.requests)) == (2, 1)


def test_outputs_that_record_their_job_resume(cli, root, serving):
    shutil.copytree(root / "tests/fixtures/version-2", "second")
    toy.save_model("model")
    with serving(toy.TaughtLightsGame()) as url:
        common = ["taught", "--env-url", url, "--resume", "-o"]
        for verb, name in (("eval", "finished.json"), ("collect", "rows.jsonl")):
            status, _, err = cli(
                verb, *common, f"second/{name}", "--episodes=2", "--policy=teacher"
            )
            assert status == 0 and "already ended" in err
        # The model's files name the version of transformers that wrote them, so their hash moves.
        folder = RunFolder(Path("second/run"))
        folder.update_record(job=folder.record()["job"] | {"model_weights": model_digest("model")})
        assert cli("train", *common, folder.path)[0] == 0
    assert [row["checkpoint"] for row in folder.metrics("eval")] == ["base", "sft", "final"]
