import pytest
import torch
from peft import LoraConfig, get_peft_model

from sparring.client.policies.base import Request
from sparring.client.policies.local import LocalPolicy, load_adapters, load_model
from sparring.errors import UsageError


def test_each_role_plays_its_own_adapter(tiny_model, tmp_path):
    def reply(policy, role):
        return policy.generate([Request(role, [{"role": "user", "content": "hi"}], 6, None)])[
            0
        ].token_ids

    model, tokenizer = load_model(tiny_model)
    expected = {"bare": reply(LocalPolicy(model, tokenizer), "bare")}
    for role in ("one", "two"):
        lora = LoraConfig(target_modules="all-linear", init_lora_weights=False)
        adapted = get_peft_model(load_model(tiny_model)[0], lora)
        adapted.save_pretrained(tmp_path / role)
        expected[role] = reply(LocalPolicy(adapted, tokenizer), role)
    assert len(set(map(tuple, expected.values()))) == 3

    both = load_adapters(model, {role: str(tmp_path / role) for role in ("one", "two")})
    policy = LocalPolicy(both, tokenizer, adapters=["one", "two"])
    for role in ("two", "bare", "one", "two"):
        assert reply(policy, role) == expected[role]
    with pytest.raises(UsageError, match="cannot load the adapter"):
        load_adapters(both, {"three": str(tmp_path)})


def test_an_evaluation_leaves_four_bit_gradients_as_they_were(tiny_model, monkeypatch):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    model, _ = load_model(tiny_model, "cpu", four_bit=True)
    model = get_peft_model(model, LoraConfig(target_modules="all-linear"))
    tokens = torch.tensor([[5, 6, 7, 8, 9]])

    def gradient():
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        parts = torch.autograd.grad(model.train()(tokens, labels=tokens).loss, weights)
        return torch.cat([part.flatten() for part in parts])

    before = gradient()
    with torch.no_grad():
        model.eval()(tokens)
    assert before.any() and torch.equal(gradient(), before)
