import pytest

from sparring.training.settings import PRESETS, Settings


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
