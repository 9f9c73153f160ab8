"""The prefix tree gives the tokens of `generate`, and the gradient of TRL's stock trainers."""

from functools import partial

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from sparring.client.inference import cpu, sampling
from sparring.client.inference.cpu import cpu_has_bf16, pack
from sparring.client.inference.sampling import BatchSampler, TreeSampler, sampler_for
from sparring.client.inference.tree_attention import DENSE_GRANITE_TYPE, MODEL_TYPES, reads_trees
from sparring.client.policies.base import Reply
from sparring.client.policies.local import LocalPolicy
from sparring.training.algorithms import tree_loss
from sparring.training.algorithms.adapters import RoleAdapters
from sparring.training.algorithms.grpo import train_grpo
from sparring.training.algorithms.sft import train_sft
from sparring.training.algorithms.trajectories import Trajectory

WINDOW = {"sliding_window": 4}
MIXED = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
HYBRIDS = {
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {"layer_types": ["linear_attention", "full_attention"]},
}
TREE_TYPES = sorted({*MODEL_TYPES, DENSE_GRANITE_TYPE})
VARIATIONS = HYBRIDS | {
    DENSE_GRANITE_TYPE: {
        "layer_types": ["attention"] * 2,
        "num_local_experts": 0,
        "shared_intermediate_size": 64,
        "position_embedding_type": "rope",
        "mamba_n_heads": 4,
        "attention_multiplier": 0.2,
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.5,
        "logits_scaling": 2.0,
    },
    "gemma3_text": MIXED,
    "mistral": WINDOW,
    "phi3": WINDOW,
    "qwen2": MIXED | {"use_sliding_window": True},
    "qwen3": MIXED | {"use_sliding_window": True},
    "smollm3": MIXED | {"use_sliding_window": True},
}
PROMPTS = [[5, 6, 7, 8, 9, 5, 6, 7], [11], [5, 6, 7, 8, 9, 5, 6, 7], [5, 6, 42], [70, 71] * 4]


@pytest.fixture(autouse=True)
def two_threads():
    """`make test` gives each worker one thread, which would leave the second lane untested."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def base_model(kind, **changes):
    torch.manual_seed(0)
    sizes = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 64, "head_dim": 8}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = AutoConfig.for_model(
        kind, initializer_range=0.2, **sizes, **tokens, **VARIATIONS.get(kind, {}) | changes
    )
    return AutoModelForCausalLM.from_config(config)


def build(kind):
    lora = LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", lora_alpha=16)
    model = get_peft_model(base_model(kind), lora)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.05)
    return model.eval()


@pytest.mark.parametrize("kind", [*TREE_TYPES, *HYBRIDS])
def test_sampling_follows_the_models_own_forward_pass(kind):
    model = build(kind)
    model.generation_config.update(do_sample=True, top_k=1, repetition_penalty=5.0)
    pack(model, torch.float32)
    assert isinstance(sampler_for(model), BatchSampler if kind in HYBRIDS else TreeSampler)
    for temperature in (0, 0.7):
        completions = sampler_for(model).sample(PROMPTS, 12, temperature, range(80, 96))
        for prompt, completion in zip(PROMPTS, completions, strict=True):
            tokens = completion.tokens
            logits = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
            if temperature:
                expected = (logits / temperature).log_softmax(-1)[range(len(tokens)), tokens]
                assert completion.log_probs == pytest.approx(expected.tolist(), abs=1e-3)
            else:
                assert tokens == logits.argmax(-1).tolist()
            assert max(tokens[:-1], default=0) < 80 and (tokens[-1] >= 80 or len(tokens) == 12)


def test_tokens_are_drawn_as_often_as_the_model_says():
    model = build("llama")
    drawn = TreeSampler(model).sample([PROMPTS[0]] * 20_000, 1, 1.0, [])
    shares = torch.tensor([one.tokens[0] for one in drawn]).bincount(minlength=96) / 20_000
    expected = model(torch.tensor(PROMPTS[:1])).logits[0, -1].softmax(-1)
    assert (shares - expected).abs().sum() < 0.07


def test_drafts_save_passes_and_change_no_reply(monkeypatch):
    model, passes, found = build("mistral"), [], []
    model.get_input_embeddings().register_forward_pre_hook(lambda *_: passes.append(1))
    for draft in (sampling.Drafter.draft, lambda *_: []):
        monkeypatch.setattr(sampling.Drafter, "draft", draft)
        torch.manual_seed(0)
        passes.clear()
        replies = TreeSampler(model).sample(PROMPTS[:1] * 2, 120, 0.05, [])
        found.append(([reply.tokens for reply in replies], len(passes)))
    assert found[0][0] == found[1][0] and found[0][1] < found[1][1] == 120


def test_drafts_stop_where_copies_prove_wrong_and_shrink_with_more_branches():
    drafter, text = sampling.Drafter(30), [*range(40), 0]
    assert drafter.draft(0, text, [1], 1)[:3] == [2, 3, 4]
    assert len(drafter.draft(0, text, [1], 1)) > len(drafter.draft(0, text, [1], 16))
    for _ in range(9):
        drafter.draft(0, text, [1], 16)
        drafter.learn(0, [99])
    assert not drafter.draft(0, text, [1], 16)


def test_a_likely_reply_is_drafted_and_changes_no_reply():
    model, passes = build("llama"), []
    (expected,) = TreeSampler(model).sample(PROMPTS[3:4], 30, 0, [])
    model.get_input_embeddings().register_forward_pre_hook(lambda *_: passes.append(1))
    assert TreeSampler(model, None, expected.tokens).sample(PROMPTS[3:4], 30, 0, []) == [expected]
    assert len(passes) < 10


def test_what_a_sampler_has_read_is_not_read_again():
    model, rows, prompt = build("llama"), [], list(range(3, 60))
    later = [[*prompt, 8, 9], [*prompt, 20], prompt[:9]]
    expected = TreeSampler(model).sample(later, 1, 0, [])
    sampler = TreeSampler(model)
    sampler.sample([prompt] * 9, 1, 0, [])
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: rows.append(ids[0]))
    assert sampler.sample(later, 1, 0, []) == expected
    assert {token for ids in rows for token in ids[0].tolist()} == {8, 9, 20, prompt[8]}


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    return AutoTokenizer.from_pretrained(tiny_model)


@pytest.fixture
def gradient(monkeypatch):
    """Runs a training function for one step. Returns the gradient, before it is clipped."""

    def gradient(model, train):
        found = []

        def record(accelerator, weights, *_):
            found.append(torch.cat([w.grad.flatten() for w in weights if w.requires_grad]))
            return found[0].norm()

        monkeypatch.setattr("accelerate.Accelerator.clip_grad_norm_", record)
        train(model)
        return found[0]

    return gradient


def stock_arguments(tmp_path, batch):
    plain = {"use_cpu": True, "bf16": False, "activation_checkpointing": False, "max_steps": 1}
    plain |= {"report_to": "none", "save_strategy": "no", "per_device_train_batch_size": batch}
    return plain | {"output_dir": tmp_path, "pad_to_multiple_of": None}


# Each rollout's prompt, completion, mask of the model's own tokens, and reward.
SHARED = [30, 31, 32, 33, 34]
ROLLOUTS = [
    (PROMPTS[0], [*SHARED, 35, 2], [1] * 7, 1.0),
    (PROMPTS[0], [*SHARED, 35, 2], [1] * 7, 1.0),
    (PROMPTS[0], [*SHARED, 36, 37, 38], [1] * 8, 0.0),
    (PROMPTS[0], [30, 2, 50, 51, 52, 40, 2], [1, 1, 0, 0, 0, 1, 1], 0.25),
    *((PROMPTS[3], [token, 2], [1, 1], 0.5) for token in range(60, 64)),
    *((PROMPTS[4], [20, token, 2], [1, 1, 1], token / 8) for token in range(4, 8)),
]


def stock_grpo(tokenizer, tmp_path, kl_weight, reference):
    def rollouts(*_):
        names = ("prompt_ids", "completion_ids", "env_mask", "paid")
        columns = map(list, zip(*ROLLOUTS, strict=True))
        return dict(zip(names, columns, strict=True)) | {"logprobs": None}

    def train(model):
        options = {"num_generations": 4, "scale_rewards": "none", "temperature": 0.8}
        config = GRPOConfig(**stock_arguments(tmp_path, 12), **options, beta=kl_weight)
        trainer = GRPOTrainer(
            model,
            lambda paid, **_: paid,
            config,
            Dataset.from_dict({"prompt": ["a", "b", "c"]}),
            processing_class=tokenizer,
            rollout_func=rollouts,
        )
        for name, weight in reference.items() if kl_weight else ():
            model.get_parameter(name.replace(".default.", ".ref.")).data.copy_(weight)
        trainer.train()

    return train


def our_grpo(tokenizer, chosen, reference):
    def trajectory(prompt, tokens, mask, reward):
        if all(mask):
            return Trajectory([Reply("", prompt, tokens)], reward)
        turns = [Reply("", prompt, tokens[:2]), Reply("", prompt + tokens[:5], tokens[5:])]
        return Trajectory(turns, reward)

    groups = [[trajectory(*row) for row in ROLLOUTS[at : at + 4]] for at in (0, 4, 8)]
    return lambda model: train_grpo(
        LocalPolicy(model, tokenizer), chosen, lambda *_: groups, lambda *_: None, None, reference
    )


def error(ours, stock):
    return float((ours - stock).norm() / stock.norm())


@pytest.mark.filterwarnings("ignore:You are using 'rollout_func'")
@pytest.mark.parametrize(
    ("kind", "kl_weight"),
    [("llama", 0), ("llama", 0.5), ("mistral", 0), ("gemma3_text", 0), ("qwen2", 0.5), ("lfm2", 0)],
)
def test_grpo_has_the_gradient_of_stock_trl(
    tokenizer, settings, gradient, tmp_path, monkeypatch, kind, kl_weight
):
    monkeypatch.setattr(tree_loss, "_LARGEST_TREE", 14)
    reference = {n: w.data * 0.5 for n, w in build(kind).named_parameters() if "lora_" in n}
    stock = gradient(build(kind), stock_grpo(tokenizer, tmp_path, kl_weight, reference))
    ways = [(False, None, 1e-4), (True, None, 1e-4), (True, torch.float32, 1e-4)]
    for on_trees, dtype, tolerance in ways + [(True, torch.bfloat16, 0.1)] * cpu_has_bf16():
        model = build(kind)
        if dtype:
            pack(model, dtype)
        changes = {"kl_weight": kl_weight, "share_prompts": on_trees, "temperature": 0.8}
        chosen = settings(grpo_steps=1, micro_batch=3, **changes)
        assert error(gradient(model, our_grpo(tokenizer, chosen, reference)), stock) < tolerance


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", DENSE_GRANITE_TYPE])
def test_a_long_prompt_is_multiplied_once_each_way_for_the_same_gradient(
    tokenizer, settings, gradient, monkeypatch, kind
):
    monkeypatch.setattr(tree_loss, "_LARGEST_TREE", 14)
    system, rows, product = list(range(3, 93)) * 2, [], cpu._PackedWeight.product

    def counted(weight, inputs, packed):
        rows.extend([] if weight.is_head else [(weight, len(inputs))])
        return product(weight, inputs, packed)

    def play(_, timed):
        sampler, groups = timed.policy._sampler("solver", [None]), []
        for prompt in (system + start for start in PROMPTS[1:]):
            drawn = sampler.sample([prompt] * 3, 2, 1.0, [])
            groups.append([Trajectory([Reply("", prompt, drawn[n].tokens)], n) for n in range(3)])
        return groups

    def train(model, on_trees):
        pack(model, torch.float32)
        chosen = settings(grpo_steps=1, share_prompts=on_trees)
        train_grpo(LocalPolicy(model, tokenizer), chosen, play, lambda *_: None)

    stock = gradient(build(kind), partial(train, on_trees=False))
    monkeypatch.setattr(cpu._PackedWeight, "product", counted)
    assert error(gradient(build(kind), partial(train, on_trees=True)), stock) < 1e-4
    assert sum(count for weight, count in rows if weight is rows[0][0]) < 3 * len(system)


@pytest.mark.parametrize("kind", TREE_TYPES)
def test_sft_has_the_gradient_of_stock_trl(tokenizer, settings, gradient, tmp_path, kind):
    examples = [
        {
            "input_ids": prompt + tokens,
            "labels": [-100] * len(prompt)
            + [token if own else -100 for token, own in zip(tokens, mask, strict=True)],
        }
        for prompt, tokens, mask, _ in ROLLOUTS
    ]

    def stock(model):
        config = SFTConfig(**stock_arguments(tmp_path, 12))
        SFTTrainer(model, config, None, Dataset.from_list(examples), None, tokenizer).train()

    def ours(model):
        pack(model, torch.float32)
        train_sft(model, tokenizer, examples, settings(sft_steps=1, sft_batch=12), lambda *_: None)

    assert error(gradient(build(kind), ours), gradient(build(kind), stock)) < 1e-4


@pytest.mark.parametrize(
    "changes", [{"layer_types": ["mamba", "attention"]}, {"num_local_experts": 2}], ids=str
)
def test_granite_with_mamba_or_experts_is_left_to_transformers(changes):
    assert not reads_trees(base_model(DENSE_GRANITE_TYPE, **changes))


def test_a_granite_adapter_trained_on_trees_loads_with_plain_peft(tokenizer, settings, tmp_path):
    base_model(DENSE_GRANITE_TYPE).save_pretrained(tmp_path / "base")
    base = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    pack(base, torch.float32)
    adapters = RoleAdapters(base, tokenizer, 4, ["solver"])
    prompt, reply = PROMPTS[0], [20, 21, 22]
    example = {"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply}
    chosen = settings(sft_steps=20, sft_batch=1, sft_learning_rate=0.02)
    assert tree_loss.trains_on_trees(adapters.model, chosen)
    train_sft(adapters.model, tokenizer, [example], chosen, lambda *_: None)
    adapters.save("solver", tmp_path / "adapter")
    published = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    plain = PeftModel.from_pretrained(published, tmp_path / "adapter")
    assert plain.generate(torch.tensor([prompt]), max_new_tokens=3)[0, -3:].tolist() == reply


def test_a_step_without_signal_passes_fp16s_gradient_scaler(tokenizer, settings, monkeypatch):
    """The scaler is torch's own, on a CPU. It fails if no weight has a gradient."""
    from accelerate import Accelerator

    prepare, steps = Accelerator.prepare_optimizer, []

    def with_scaler(accelerator, *arguments, **options):
        accelerator.scaler = torch.amp.GradScaler("cpu")
        return prepare(accelerator, *arguments, **options)

    monkeypatch.setattr(Accelerator, "prepare_optimizer", with_scaler)
    alike = [[Trajectory([Reply("", [5], [token])], 1.0) for token in (6, 7)]]
    policy, chosen = LocalPolicy(build("llama"), tokenizer), settings(share_prompts=False)
    train_grpo(policy, chosen, lambda *_: alike, lambda _, row, __: steps.append(row))
    assert [(row["signal_share"], row["grad_norm"]) for row in steps] == [(0, 0)] * 2
