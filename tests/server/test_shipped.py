"""The adapters in `adapters/`: their scores and recordings are true of the files and the rules."""

import pytest

from sparring.models import Action
from sparring.shipped import CARD, shipped_adapters

each_adapter = pytest.mark.parametrize("adapter", shipped_adapters(), ids=lambda one: one.name)


def test_they_are_under_40_megabytes_in_all(root):
    assert shipped_adapters()
    assert sum(file.stat().st_size for file in root.glob("adapters/*/*/*")) < 40_000_000


@each_adapter
def test_its_recordings_are_training_episodes_that_earn_the_same_today(adapter, every_game):
    info = adapter.info
    assert info.rules_version <= every_game.game(info.game).rules_version
    assert f"version {info.rules_version} of the rules" in (adapter.path / CARD).read_text()
    assert len(adapter.pairs()) == len(adapter.episodes()) > 0 and not adapter.has_own_data
    assert f"**{info.success_rate:.1%}" in (adapter.path / CARD).read_text()
    for episode in adapter.episodes():
        with every_game.env(info.game) as env:
            env.reset(**episode.options)
            rewards = [env.step(Action(message=turn.reply)).reward for turn in episode.turns]
        assert sum(rewards) == pytest.approx(episode.returns[info.role])


@pytest.mark.slow
@each_adapter
def test_with_plain_peft_it_writes_what_was_recorded(adapter):
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(adapter.info.model)
    base = AutoModelForCausalLM.from_pretrained(adapter.info.model, dtype="float32")
    model, turn = PeftModel.from_pretrained(base, adapter.path), adapter.episodes()[0].turns[0]
    prompt = tokenizer.apply_chat_template(turn.messages, add_generation_prompt=True)["input_ids"]
    reply = tokenizer.encode(turn.reply)
    with torch.no_grad():
        logits = model(torch.tensor([prompt + reply[:-1]]), logits_to_keep=len(reply)).logits[0]
    # Another processor may break a near tie the other way.
    assert (logits.max(-1).values - logits[range(len(reply)), reply]).max() < 0.01
