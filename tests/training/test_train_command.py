"""The cpu preset's own model, for a few steps, against a server in another process."""

import json

import pytest
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from sparring.training.settings import PRESETS
from sparring.training.store.run_folder import RunFolder


@pytest.mark.slow
def test_a_run_fills_its_folder_and_its_adapter_gives_the_evaluated_replies(
    cli, url, tmp_path, real_plots
):
    run = tmp_path / "run"
    small = "eval_episodes=2 eval_split=validation sft_steps=4 sft_batch=1"
    small += " grpo_steps=1 groups_per_step=1 group_size=2 easy_reply_tokens=40"
    common = ["debug", "--env-url", url, "--difficulty", "easy", "--json"]
    status, out, err = cli(
        "train", *common, "-o", run, *(f"--set={item}" for item in small.split())
    )
    assert status == 0, err
    assert json.loads(out).keys() == {"run", "adapter", "base", "sft", "final"}
    assert "GRPO step 1 of 1" in err
    assert json.loads((run / "run.json").read_text())["format_version"] == 2
    report = (run / "report.md").read_text()
    assert all((run / name).exists() and name in report for name in ("reward.png", "success.png"))

    trained_on = [json.loads(line) for line in (run / "episodes.jsonl").read_text().splitlines()]
    assert [episode["stage"] for episode in trained_on] == ["sft"] * 4 + ["grpo"] * 2
    assert {episode["tags"]["split"] for episode in trained_on} == {"train"}
    base, sft, final = RunFolder(run).evaluations().values()
    assert (
        [e.options for e in base.episodes]
        == [e.options for e in sft.episodes]
        == [e.options for e in final.episodes]
    )

    name = PRESETS["cpu"].model
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    model = PeftModel.from_pretrained(model, run / "adapters/solver")
    replies = []
    for episode in final.episodes:
        prompt = tokenizer.apply_chat_template(
            episode.turns[0].messages, add_generation_prompt=True, return_tensors="pt"
        )
        output = model.generate(**prompt, max_new_tokens=40, do_sample=False)
        replies.append(
            tokenizer.decode(output[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
        )
    assert replies == [episode.turns[0].reply for episode in final.episodes]
    assert replies != [episode.turns[0].reply for episode in base.episodes]

    again = [
        "--split=validation",
        "--episodes=2",
        "--max-tokens=40",
        "--option=max_turns=1",
        "-o",
        tmp_path / "again.json",
    ]
    cli("eval", *common, *again, "--policy", f"hf:{name}", "--adapter", run / "adapters/solver")
    episodes = json.loads((tmp_path / "again.json").read_text())["episodes"]
    assert [episode["turns"][0]["reply"] for episode in episodes] == replies
