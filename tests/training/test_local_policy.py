import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import Qwen2Config
from trl import SFTConfig, SFTTrainer

from sparring.client.inference import sampling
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


@pytest.mark.slow
def test_a_run_without_four_bits_never_imports_bitsandbytes(url, tiny_model, tmp_path):
    small = "sft_steps=1 grpo_steps=1 group_size=2 eval_episodes=1 max_reply_tokens=2"
    command = [sys.executable, "-X", "importtime", "-P", "-m", "sparring.cli", "train", "debug"]
    command += ["--env-url", url, "--model", tiny_model, "-o", tmp_path / "run"]
    command += [f"--set={item}" for item in small.split()]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " trl.trainer" in imports and " bitsandbytes." not in imports


def asking(*lengths):
    return [Request("r", [{"role": "user", "content": " a" * n}], 4, None) for n in lengths]


@pytest.mark.parametrize("sampler", [sampling.TreeSampler, sampling.BatchSampler])
def test_batches_are_bounded_by_tokens_and_halved_when_memory_runs_out(
    tiny_model, monkeypatch, sampler
):
    model, tokenizer = load_model(tiny_model)
    requests, sizes, sample = asking(300, 5, 6, 7, 8, 310), [], sampler.sample
    expected = [reply.token_ids for reply in LocalPolicy(model, tokenizer).generate(requests)]

    def watched(self, prompts, *rest):
        sizes.append(len(prompts))
        if len(prompts) > 4:
            raise torch.OutOfMemoryError
        return sample(self, prompts, *rest)

    monkeypatch.setattr(sampling, "reads_trees", lambda _: sampler is sampling.TreeSampler)
    monkeypatch.setattr(sampler, "sample", watched)
    replies = LocalPolicy(model, tokenizer, batch_tokens=300).generate(requests)
    assert sizes == [4, 1, 1] and [reply.token_ids for reply in replies] == expected
    replies = LocalPolicy(model, tokenizer).generate(requests)
    assert sizes[3:] == [6, 3, 3] and [reply.token_ids for reply in replies] == expected


def test_the_gpu_presets_batches_fit_a_t4(monkeypatch):
    widths = {"hidden_size": 1536, "intermediate_size": 8960, "num_hidden_layers": 28}
    config = Qwen2Config(**widths, num_attention_heads=12, num_key_value_heads=2)
    gpu, t4 = torch.device("cuda"), SimpleNamespace(total_memory=15e9)
    model = SimpleNamespace(config=config, dtype=torch.float16, device=gpu)
    model.get_memory_footprint = lambda: 3.1e9
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: t4)
    # Prefill takes 155 KB a token at these widths.
    assert 0.3 < sampling.tokens_that_fit(model) * 155e3 / (15e9 - 3.1e9) < 0.5


def test_a_reply_ends_with_the_context_and_a_longer_prompt_gets_none(tiny_model):
    policy = LocalPolicy(*load_model(tiny_model))
    policy.model.config.max_position_embeddings = len(policy.prompts(asking(10))[0]) + 2
    whole, cut, full = policy.generate(asking(1, 10, 12))
    assert (len(whole.token_ids), len(cut.token_ids), full.context_full) == (4, 2, True)
