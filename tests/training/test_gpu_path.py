"""What a GPU run hands to TRL and to vLLM. `make vllm-check` runs the real engine."""

import math
import sys
import threading
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
import toy
from trl.generation import vllm_generation

from sparring import Space, SparringError
from sparring.client.policies.base import Reply, Request
from sparring.client.policies.local import LocalPolicy, load_model
from sparring.training import GrpoSettings, RoleAdapters, Settings, Trajectory, train, train_grpo
from sparring.training.algorithms.micro_batches import micro_batches
from sparring.training.algorithms.trajectories import TokenSequence
from sparring.training.algorithms.tree_loss import WeightedSequence
from sparring.training.algorithms.vllm import VllmPolicy, running_engine
from sparring.training.store.checkpoints import Checkpoints

STOP, GO = 6, 7  # In the toy model's vocabulary.
VLLM = {"device": "cpu", "vllm": True, "grpo_steps": 1, "grpo_learning_rate": 1e-3}


class StandIn:
    """In place of `vllm.LLM`, under TRL's real class. It says `stop` and `go` by turns."""

    def __init__(self):
        self.starts, self.sampling, self.open, self.copies = [], [], {}, 0
        self.model_config = SimpleNamespace(max_model_len=512)
        self.llm_engine = MagicMock(add_request=self.add_request, step=lambda: self.step())
        self.is_ready = lambda prompt: True

    def __call__(self, **arguments):
        self.starts.append(arguments)
        return self

    def reset_prefix_cache(self):
        assert not self.open, "the weights changed under a request"
        self.copies += 1

    def add_request(self, name, prompt, sampling):
        self.sampling.append(sampling)
        self.open[name] = prompt["prompt_token_ids"]

    def step(self):
        for name in [name for name, prompt in self.open.items() if self.is_ready(prompt)]:
            del self.open[name]
            token = (STOP, GO)[int(name) % 2]
            log_probs = [{token: SimpleNamespace(logprob=-2.0, rank=1)}]
            output = SimpleNamespace(token_ids=[token], logprobs=log_probs)
            yield SimpleNamespace(request_id=name, finished=True, outputs=[output])


@pytest.fixture
def engine(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm.sampling_params", MagicMock(SamplingParams=dict))
    monkeypatch.setattr("sparring.training.algorithms.vllm.find_spec", bool)
    monkeypatch.setattr(
        vllm_generation, "is_vllm_available", lambda min_version=None: not min_version
    )
    monkeypatch.setattr(vllm_generation, "LLM", stand_in := StandIn(), raising=False)
    return stand_in


@pytest.fixture
def run(serving, tmp_path):
    def run(game, callbacks=(), **changes):
        chosen = {"device": "cpu", "eval_episodes": 2, "validations": 0, "group_size": 4}
        chosen |= {"groups_per_step": 1, "model": toy.save_model(tmp_path / "model")}
        with serving(game) as url:
            space = Space(url)
            settings = Settings.from_preset("gpu", space.game(game.name), **chosen | changes)
            return train(space, settings, tmp_path / "run", callbacks)

    return run


@pytest.fixture
def local(tmp_path):
    model, tokenizer = load_model(toy.save_model(tmp_path / "model"))
    return LocalPolicy(RoleAdapters(model, tokenizer, 2, ["driver"]).model, tokenizer)


def test_one_engine_plays_every_role_and_every_evaluation(run, engine):
    folder = run(toy.CrossingGame(), role="all", rounds=1, **VLLM)
    (told,) = engine.starts
    assert told["max_num_seqs"] >= 256 and told["max_model_len"] == -1
    assert (told["dtype"], told["gpu_memory_utilization"]) == ("float32", 0.3)
    assert told["logprobs_mode"] == "processed_logprobs"
    assert {(s["temperature"], s["max_tokens"]) for s in engine.sampling} == {(0, 1), (1, 1)}
    evaluations = (folder.evaluations() | folder.other_evaluations()).values()
    replies = {turn.reply for one in evaluations for e in one.episodes for turn in e.turns}
    assert replies == {"stop", "go"} and engine.copies > 4 + len(evaluations)
    for row in folder.metrics("grpo"):
        shares = [row[f"{name}_share"] for name in ("sampling", "grading", "learning")]
        assert min(shares) >= 0 and sum(shares) == pytest.approx(1, abs=0.01)
        assert bool(row["log_prob_gap_max"]) == bool(row["signal_share"])


def test_an_episode_that_fills_the_context_is_a_loss(run, engine):
    folder = run(toy.JunctionGame(), **VLLM | {"group_size": 8})
    episodes = list(folder.rows("episodes.jsonl"))
    overlong = [e for e in episodes if "driver/context_full" in e["metrics"]]
    assert 0 < len(overlong) < len(episodes) and not folder.metrics("grpo")[0]["unscored"]
    assert {(e["success"]["driver"], e["returns"]["driver"]) for e in overlong} == {(False, 0)}


def test_an_engine_that_cannot_start_stops_the_run_before_it_begins(
    run, engine, monkeypatch, tmp_path
):
    monkeypatch.setattr(vllm_generation, "LLM", MagicMock(side_effect=ValueError("no memory")))
    with pytest.raises(SparringError, match=r"vLLM could not start.*no memory"):
        run(toy.TaughtLightsGame(), **VLLM)
    assert not (tmp_path / "run").exists()


def test_a_slow_reply_holds_up_no_other_and_a_failure_reaches_its_caller(engine, local):
    def ask(text):
        return policy.generate([Request("driver", [{"role": "user", "content": text}], 1, None)])

    engine.is_ready = lambda prompt: len(prompt) < 6
    with running_engine(GrpoSettings(**VLLM), local.model, local.tokenizer) as started:
        policy = VllmPolicy(started, local)
        slow = threading.Thread(target=ask, args=["a b c d e f"])
        slow.start()
        assert all(ask("red")[0].text for _ in range(3)) and slow.is_alive()
        engine.is_ready = lambda prompt: True
        slow.join()
        engine.is_ready = lambda prompt: 1 / 0
        for _ in range(2):
            with pytest.raises(SparringError, match=r"vLLM failed.*division by zero"):
                ask("red")


def test_each_tokens_loss_is_scaled_by_the_gap_between_sampler_and_trainer(engine, local):
    def step(gap, vllm=True):
        def reply(prompt, token):
            log_prob = local.model(torch.tensor([prompt])).logits[0, -1].log_softmax(-1)[token]
            return Reply("", prompt, [token], [log_prob.item() - gap])

        def rollout(token):  # The environment writes 8 and 9.
            return Trajectory([reply([4], token), reply([4, token, 8, 9], GO)], float(token == GO))

        rows, group = [], [rollout(token) for token in (STOP, STOP, GO)]
        settings = GrpoSettings(**VLLM | {"vllm": vllm, "grpo_learning_rate": 1e-12})
        train_grpo(local, settings, lambda *_: [group], lambda _, row, __: rows.append(row))
        return rows[0]

    plain, doubled = step(0, vllm=False), step(math.log(2))
    assert doubled["grad_norm"] == pytest.approx(2 * plain["grad_norm"], rel=1e-3)
    assert doubled["log_prob_gap_mean"] == pytest.approx(math.log(2), abs=1e-4)


def test_the_loss_is_batched_by_tokens(settings):
    def row(prompt, reply):
        mask = (False,) * prompt + (True,) * reply
        return WeightedSequence(TokenSequence((1,) * len(mask), mask), 1.0)

    rows = [row(10, 5)] * 6 + [row(40, 5), row(5, 40), row(300, 9)]
    sizes = settings(micro_batch=4, micro_batch_tokens=100)
    shapes = [
        (len(batch["prompt_ids"]), batch["prompt_ids"].shape[1] + batch["completion_ids"].shape[1])
        for batch in micro_batches(rows, 1, sizes, torch.device("cpu"))
    ]
    assert shapes == [(4, 15), (2, 15), (1, 45), (1, 45), (1, 309)]


def test_the_gpu_preset_checkpoints_by_time(run, monkeypatch):
    """The clock is the test's own: a step takes 8 minutes."""
    steps, saved_at, save = [], [], Checkpoints.save

    def saving(checkpoints, trainer=None):
        saved_at.extend([len(steps)] if trainer else [])
        save(checkpoints, trainer)

    monkeypatch.setattr(Checkpoints, "seconds", lambda _: 480.0 * len(steps))
    monkeypatch.setattr(Checkpoints, "save", saving)
    tick = [lambda row: steps.extend([row] if row["stage"] == "sft" else [])]
    run(toy.TaughtLightsGame(), tick, sft_steps=10, grpo_steps=0)
    assert saved_at == [4, 8]
