import pytest
import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from sparring.training.settings import PRESETS, Settings


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Random weights, with the cpu preset's tokenizer and chat template."""
    path = tmp_path_factory.mktemp("tiny")
    tokenizer = AutoTokenizer.from_pretrained(PRESETS["cpu"].model)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.3,
        eos_token_id=tokenizer.eos_token_id,
    )
    LlamaForCausalLM(config).save_pretrained(path)
    tokenizer.save_pretrained(path)
    return str(path)


@pytest.fixture
def settings(tiny_model):
    def settings(**changes):
        small = {
            "eval_episodes": 2,
            "sft_steps": 2,
            "grpo_steps": 2,
            "groups_per_step": 2,
            "group_size": 4,
        }
        fixed = {"model": tiny_model, "game": "debug", "role": "solver", "sft_batch": 2}
        return Settings(**PRESETS["cpu"].model_dump() | small | fixed | changes)

    return settings
