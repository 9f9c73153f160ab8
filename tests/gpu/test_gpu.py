"""`make gpu-check`: whole runs on a GPU. `make test-slow` runs them on a CPU, with TRL's loss."""

from importlib.util import find_spec

import pytest
import torch
import toy
from safetensors.torch import load_file

from sparring import Space
from sparring.training.pipeline import train
from sparring.training.settings import Settings

WAYS = [
    pytest.param({"device": "cpu", "share_prompts": False}, id="cpu", marks=pytest.mark.slow),
    pytest.param({"dtype": "float16"}, id="fp16", marks=pytest.mark.gpu),
    pytest.param({"dtype": "bfloat16"}, id="bf16", marks=pytest.mark.gpu),
    pytest.param({"load_in_4bit": True}, id="four bits", marks=pytest.mark.gpu),
]


@pytest.fixture(params=WAYS)
def run(request, serving, tmp_path):
    way = request.param
    if way.get("device") != "cpu" and not torch.cuda.is_available():
        pytest.fail("no CUDA GPU was found", pytrace=False)
    if way.get("dtype") == "bfloat16" and not torch.cuda.is_bf16_supported(
        including_emulation=False
    ):
        pytest.skip("this GPU has no bf16")
    if way.get("load_in_4bit") and not find_spec("bitsandbytes"):
        pytest.skip("bitsandbytes is not installed")

    def run(game, **changes):
        chosen = toy.SMALL | way | changes | {"model": toy.save_model(tmp_path / "model")}
        with serving(game) as url:
            space = Space(url)
            settings = Settings.from_preset("gpu", space.game(game.name), **chosen)
            if torch.cuda.is_available():
                torch.cuda.reset_peak_memory_stats()
            folder = train(space, settings, tmp_path / "run")
        print(toy.speed(folder))
        weights = load_file(folder.adapter("driver") / "adapter_model.safetensors")
        assert {weight.dtype for weight in weights.values()} == {torch.float32}
        return folder

    return run


def test_reward_alone_teaches(run):
    folder = run(toy.LightsGame(), validations=1, hard_task_boost=True)
    assert toy.reward_gain(folder) > 0.3 and folder.evaluations()["final"].success_rate > 0.9


def test_a_warm_up_teaches_and_steps_without_signal_pass(run):
    warm_up = {"sft_steps": 40, "sft_learning_rate": 3e-3, "validations": 0}
    folder = run(toy.TaughtLightsGame(), grpo_steps=3, temperature=0.05, **warm_up)
    assert folder.evaluations()["final"].success_rate > 0.9
    assert 0 in [row["signal_share"] for row in folder.metrics("grpo")]
