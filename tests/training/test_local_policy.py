import pytest
import torch
from peft import LoraConfig, get_peft_model

from sparring.client.policies.base import Request
from sparring.client.policies.decoding import sample
from sparring.client.policies.local import LocalPolicy, load_adapters, load_model
from sparring.errors import UsageError


def test_decoding_matches_generate_as_rows_leave_the_batch(tiny_model):
    model, _ = load_model(tiny_model)
    prompts = [[5, 6, 7, 8, 9], [11], [5, 6, 7, 8, 9], [40, 41, 42], [70, 71]]

    def generate(prompt, **settings):
        output = model.generate(
            torch.tensor([prompt]), max_new_tokens=12, do_sample=False, **settings
        )
        return output[0, len(prompt) :].tolist()

    stops = [generate(prompts[0])[2], generate(prompts[3])[6]]
    expected = [generate(prompt, eos_token_id=stops) for prompt in prompts]
    assert len(set(map(len, expected))) == 3
    assert sample(model, prompts, 12, 0, stops) == expected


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


def test_a_continued_prompt_is_read_from_where_it_was_left(tiny_model):
    model, _ = load_model(tiny_model)
    first, memory, read = [[5, 6, 7], [11, 12]], {}, []
    later = [[5, 6, 7, 8, 9], [11, 12, 13], [5, 6, 7, 20], [11, 40, 41]]
    expected = sample(model, later, 8, 0, [])
    sample(model, first, 8, 0, [], memory)
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append(ids[0].shape))
    assert sample(model, later, 8, 0, [], memory) == expected
    assert [length for _, length in read[:4]] == [2, 1, 1, 3]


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
