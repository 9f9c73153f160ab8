import subprocess
import sys

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from trl import SFTConfig, SFTTrainer

from sparring.client.policies.base import Request
from sparring.client.policies.local import LocalPolicy, load_adapters, load_model
from sparring.errors import UsageError
from sparring.training.algorithms.adapters import RoleAdapters
from sparring.training.algorithms.trl_setup import building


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


def test_four_bits_keep_the_adapter_in_fp32_under_bf16(tiny_model, tmp_path):
    model, tokenizer = load_model(tiny_model, "cpu", four_bit=True)
    model = RoleAdapters(model, tokenizer, 4, ["role"]).model
    config = SFTConfig(tmp_path, use_cpu=True, bf16=True, report_to="none")
    data = Dataset.from_list([{"input_ids": [5, 6]}])

    def dtypes():
        return {weight.dtype for weight in model.parameters() if weight.requires_grad}

    with building(model):
        SFTTrainer(model, config, train_dataset=data, processing_class=tokenizer)
        assert dtypes() == {torch.bfloat16}
    assert dtypes() == {torch.float32}


def test_a_run_without_four_bits_never_imports_bitsandbytes(url, tiny_model, tmp_path):
    small = "sft_steps=1 grpo_steps=1 group_size=2 eval_episodes=1 max_reply_tokens=2"
    command = [sys.executable, "-X", "importtime", "-P", "-m", "sparring.cli", "train", "debug"]
    command += ["--env-url", url, "--model", tiny_model, "-o", tmp_path / "run"]
    command += [f"--set={item}" for item in small.split()]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " trl.trainer" in imports and " bitsandbytes." not in imports
