"""Real TRL steps on a tiny model, against a server that pays for a reply of even length."""

import json

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

from sparring import Space, SparringError
from sparring.client.inference.chat_format import ChatFormat
from sparring.server.games.core.base import Unscored
from sparring.server.games.debug.rules import DebugMatch
from sparring.training.algorithms.sft import teacher_examples
from sparring.training.pipeline import train


@pytest.fixture
def paying(game, serving, monkeypatch):
    monkeypatch.setattr(game, "reply_tokens", {"proposer": 6, "solver": 6})

    def pay_by(rule):
        def respond(match, reply):
            reward = float(rule(reply))
            match.success["solver"] = reply.startswith("```")
            match.finish("done")
            return {"solver": {"test": reward}}

        monkeypatch.setattr(DebugMatch, "respond", respond)
        return Space(url)

    with serving(game) as url:
        yield pay_by


def learned(folder):
    weights = load_file(folder.adapter("solver") / "adapter_model.safetensors")
    return torch.cat([weights[name].flatten() for name in sorted(weights) if "lora_B" in name])


def even(reply):
    return len(reply) % 2 == 0


@pytest.mark.slow
@pytest.mark.parametrize("stage", [{"grpo_steps": 0}, {"sft_steps": 0}], ids=["sft", "grpo"])
def test_the_tree_trainers_learn_what_trls_own_do(paying, settings, tmp_path, stage):
    space = paying(even)
    ours, stock = (
        train(space, settings(micro_batch=2, share_prompts=shares, **stage), tmp_path / str(shares))
        for shares in (True, False)
    )
    assert learned(ours).abs().max() > 0
    assert torch.cosine_similarity(learned(ours), learned(stock), dim=0) > 0.999
    for name, key in (("sft", "loss"), ("grpo", "grad_norm")):
        assert [row[key] for row in ours.metrics(name)] == pytest.approx(
            [row[key] for row in stock.metrics(name)], rel=1e-3
        )


def test_an_unscored_rollout_has_no_reward_and_is_left_out(paying, settings, tmp_path, batches):
    def rule(reply):
        if len(reply) % 3 == 0 and not batches and (tmp_path / "run/eval/base.json").exists():
            raise Unscored("test")
        return even(reply)

    chosen = settings(sft_steps=0, grpo_steps=1, group_size=8)
    folder = train(paying(rule), chosen, tmp_path / "run")
    ((groups, batch),) = batches
    played = [trajectory for group in groups for trajectory in group]
    replies, rewards = [t.replies[0].text for t in played], [t.reward for t in played]
    assert rewards == [None if len(r) % 3 == 0 else float(even(r)) for r in replies]
    assert folder.metrics("grpo")[0]["unscored"] == rewards.count(None) > 0
    assert batch.tokens == sum(t.length for t in played if t.reward is not None)
    assert len({json.dumps(t.episode.options) for t in groups[0]}) == 1


def test_equal_rewards_are_warned_of(paying, settings, tmp_path):
    train(paying(lambda reply: 1), settings(), tmp_path / "run")
    assert "100% of GRPO's groups had equal rewards" in (tmp_path / "run/report.md").read_text()


def test_a_run_whose_weights_did_not_change_fails(paying, settings, tmp_path):
    with pytest.raises(SparringError, match="weights did not change"):
        train(paying(lambda reply: -0.1), settings(sft_steps=0, group_size=8), tmp_path / "run")


def test_sft_learns_the_reply_and_its_stop_token_only(space, tiny_model):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    (turn,) = space.episodes("debug", "teacher", [{"task_id": "gcd"}])[0].turns
    (row,) = teacher_examples(ChatFormat(tokenizer), [turn])
    assert tokenizer.decode([t for t in row["labels"] if t != -100]) == turn.reply + "<|im_end|>"
    chat = [*turn.messages, {"role": "assistant", "content": turn.reply}]
    assert tokenizer.decode(row["input_ids"]) + "\n" == tokenizer.apply_chat_template(
        chat, tokenize=False
    )


@pytest.mark.slow
def test_a_curriculum_chooses_among_more_named_tasks_than_fit(paying, settings, tmp_path):
    def lengths(name, **changes):
        chosen = settings(include=["*"], grpo_steps=0, **changes)
        episodes = train(paying(even), chosen, tmp_path / name).rows("episodes.jsonl")
        return [len(episode["turns"][0]["reply"]) for episode in episodes]

    drawn = lengths("all", sft_steps=4)
    assert lengths("shortest", sft_steps=1, curriculum=4) == sorted(drawn)[:2] != drawn[:2]
