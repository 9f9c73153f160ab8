"""`make vllm-check`: whole runs against a real vLLM, on a GPU or on a build for the CPU."""

import json
import os
import socket
import subprocess
import sys
import time
from importlib.util import find_spec

import pytest
import torch
import toy
from safetensors.torch import save_file

from sparring import Space
from sparring.training import Settings, train

pytestmark = pytest.mark.vllm

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# The gap is rounding, so it follows the precision.
MAX_GAP = 0.1 if DEVICE == "cuda" else 1e-4
# vLLM's attention needs a head size of 64, which one head gives.
SHAPE = {"num_attention_heads": 1, "max_position_embeddings": 512}


@pytest.fixture
def run(serving, tmp_path):
    if not find_spec("vllm"):
        pytest.fail("vLLM is not installed: pip install '.[vllm]'", pytrace=False)

    def run(game, more_words=(), **changes):
        model = tmp_path / "model"
        chosen = toy.SMALL | {"device": DEVICE, "vllm": True, "vllm_memory_share": 0.2}
        chosen |= {"validations": 0, "hard_task_boost": True, "grpo_steps": 20}
        chosen["model"] = (
            str(model) if model.exists() else toy.save_model(model, more_words, **SHAPE)
        )
        with serving(game) as url:
            space = Space(url)
            settings = Settings.from_preset("gpu", space.game(game.name), **chosen | changes)
            folder = train(space, settings, tmp_path / "run")
        steps = folder.metrics("grpo")
        gap = max(row["log_prob_gap_max"] for row in steps if row["signal_share"])
        rates = {name: result.success_rate for name, result in folder.evaluations().items()}
        print(f"{toy.speed(folder)}; log-probabilities within {gap:.1e}; success {rates}")
        assert gap < MAX_GAP
        return folder

    return run


@pytest.fixture(autouse=True)
def only_vllm_samples(monkeypatch):
    def refuse(*_):
        raise AssertionError("transformers was asked to sample")

    monkeypatch.setattr("sparring.client.policies.local.LocalPolicy.generate", refuse)


def test_all_of_a_steps_rollouts_are_decoded_at_once(run, monkeypatch):
    from vllm.v1.core.sched.scheduler import Scheduler

    schedule, decoded = Scheduler.schedule, []

    def counting(*arguments, **more):
        scheduled = schedule(*arguments, **more)
        decoded.append(len(scheduled.num_scheduled_tokens))
        return scheduled

    def by_length(match, reply):
        match.finish("wrong")
        return {"driver": {"length": len(reply) % 7 / 7}}

    monkeypatch.setattr(Scheduler, "schedule", counting)
    monkeypatch.setattr(toy.Light, "respond", by_length)
    # Among so many words the stop token is rare, so replies are as long as a real model's.
    words = [f"w{number}" for number in range(30_000)]
    run(toy.LightsGame(), words, grpo_steps=1, max_reply_tokens=128, eval_episodes=2, micro_batch=4)
    print(f"{max(decoded)} sequences in one step of the engine")
    assert max(decoded) == 64


def test_a_game_of_several_calls_is_learned_though_episodes_fill_the_context(run):
    calls = [
        json.dumps({"name": "reply", "arguments": {"text": move}}, separators=(",", ":"))
        for move in toy.ANSWERS.values()
    ]
    words = [f"<tool_call>{call}</tool_call>" for call in calls]
    changes = {"options": {"tools": True}, "max_reply_tokens": 1, "validations": 1}
    folder = run(toy.JunctionGame(), words, grpo_steps=30, validation_episodes=8, **changes)
    base, final = folder.evaluations().values()
    overlong = [e for e in folder.rows("episodes.jsonl") if "driver/context_full" in e["metrics"]]
    print(f"{len(overlong)} rollouts filled the context; reward rose {toy.reward_gain(folder):.2f}")
    assert overlong and not any(e["success"]["driver"] for e in overlong)
    assert base.context_full and not any(row["unscored"] for row in folder.metrics("grpo"))
    assert toy.reward_gain(folder) > 0.3 and final.success_rate > 0.9
    assert all(turn.tool_calls for episode in final.episodes for turn in episode.turns)


def test_two_roles_learn_opposite_answers_on_one_engine(run):
    folder = run(toy.CrossingGame(), role="all", rounds=1, grpo_steps=15)
    for role, score in folder.evaluations()["final"].roles.items():
        assert toy.reward_gain(folder, role) > 0.3 and score.success_rate > 0.9, role


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def server_url(port, tmp_path, monkeypatch):
    """A real `vllm serve`. TRL sends weights by NCCL, which needs two GPUs: here a file does it."""
    from trl.generation.vllm_client import VLLMClient

    model = toy.save_model(tmp_path / "model", **SHAPE)

    def send(client, metadata, weights):
        (sent := tmp_path / "sent").mkdir(exist_ok=True)
        save_file({name: w.cpu().clone() for name, w in weights}, sent / "model.safetensors")
        reload = {"method": "reload_weights", "kwargs": {"weights_path": str(sent)}}
        client.session.post(f"{client.base_url}/collective_rpc", json=reload).raise_for_status()

    monkeypatch.setattr(VLLMClient, "init_communicator", lambda *_, **__: None)
    monkeypatch.setattr(VLLMClient, "update_named_params", send)
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model, "--enforce-eager"]
    command += ["--host=127.0.0.1", f"--port={port}", "--gpu-memory-utilization=0.2"]
    command += ["--logprobs-mode=processed_logprobs"]
    if DEVICE == "cpu":
        command += ["--dtype=float32", '--compilation-config={"custom_ops": ["none"]}']
    variables = os.environ | {"VLLM_SERVER_DEV_MODE": "1"}
    with subprocess.Popen(command, env=variables, stdout=sys.stderr) as server:
        while not is_listening(port):
            assert server.poll() is None, "vllm serve ended"
            time.sleep(1)
        yield f"http://127.0.0.1:{port}"
        server.terminate()


def test_a_server_in_another_process_samples(run, server_url):
    folder = run(toy.LightsGame(), vllm_server_url=server_url)
    assert toy.reward_gain(folder) > 0.3 and folder.evaluations()["final"].success_rate > 0.9
