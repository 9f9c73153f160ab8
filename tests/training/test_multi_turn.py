"""Real TRL steps on a tiny model, on sleuth episodes of three turns."""

import json

import pytest
import torch
from transformers import AutoTokenizer

from sparring import Space
from sparring.client.policies import local
from sparring.server.games.base import Unscored
from sparring.server.games.registry import load_games
from sparring.server.games.sleuth import reward
from sparring.server.games.sleuth.rules import SleuthMatch
from sparring.training.algorithms import grpo
from sparring.training.algorithms.samplers import AdaptiveSampler
from sparring.training.algorithms.sft import tokenised
from sparring.training.pipeline import train


@pytest.fixture
def sleuthing(sleuth, serving, monkeypatch):
    """Sleuth with short replies, paid by their length so that rewards differ."""
    monkeypatch.setattr(sleuth, "reply_tokens", {"sleuth": 6})
    respond = SleuthMatch.respond
    monkeypatch.setattr(
        SleuthMatch,
        "respond",
        lambda match, reply: respond(match, reply) and {"sleuth": {"test": len(reply) / 200}},
    )
    with serving(sleuth) as url:
        yield Space(url)


@pytest.fixture
def small(settings):
    fixed = {"game": "sleuth", "role": "sleuth", "mode": "multi-turn", "eval_episodes": 1}
    return lambda **changes: settings(**fixed | {"sft_steps": 0, "grpo_steps": 1} | changes)


@pytest.fixture
def watched(monkeypatch):
    """What was sampled from what, and each row that TRL's loss was taken on, with its gradient."""
    samples, rows = [], []
    sample, compute = local.sample, grpo.GRPOTrainer._compute_loss

    def sampling(model, prompts, max_tokens, temperature, stop_ids, memory):
        # A random model would never stop by itself: every sixth token is made a stop token.
        stops = {*stop_ids, *range(0, 50_000, 6)} if temperature else stop_ids
        drawn = sample(model, prompts, max_tokens, temperature, stops, memory)
        for ids in drawn if temperature else ():
            ids[-1] = min(stop_ids) if ids[-1] in stops else ids[-1]
        samples.extend(zip(prompts, drawn, strict=True) if temperature else ())
        return drawn

    def computing(trainer, model, inputs):
        kept, logps = [], trainer._get_per_token_logps_and_entropies
        with monkeypatch.context() as patch:
            patch.setattr(
                trainer,
                "_get_per_token_logps_and_entropies",
                lambda *a, **k: kept.append(logps(*a, **k)) or kept[0],
            )
            loss = compute(trainer, model, inputs)
        (gradient,) = torch.autograd.grad(loss, kept[0][0], retain_graph=True)
        for at, advantage in enumerate(inputs["advantages"].tolist()):
            prompt = inputs["prompt_ids"][at][inputs["prompt_mask"][at].bool()].tolist()
            real = inputs["completion_mask"][at].bool()
            completion = inputs["completion_ids"][at][real].tolist()
            rows.append((prompt, completion, (gradient[at][real] != 0).tolist(), advantage))
        return loss

    monkeypatch.setattr(local, "sample", sampling)
    monkeypatch.setattr(grpo.GRPOTrainer, "_compute_loss", computing)
    return samples, rows


@pytest.mark.parametrize("micro_batch", [1, 2])
def test_the_loss_covers_exactly_the_sampled_tokens(
    sleuthing, small, watched, tmp_path, micro_batch
):
    folder = train(sleuthing, small(micro_batch=micro_batch), tmp_path / "run")
    samples, rows = watched
    tokenizer = AutoTokenizer.from_pretrained(small().model)
    rows = [row for row in rows if row[3]]
    assert len(rows) >= 6 and len(samples) == 8 * 3
    assert {ids[-1] == tokenizer.eos_token_id for _, ids in samples} == {True, False}
    assert any(tokenizer.encode(tokenizer.decode(ids)) != ids for _, ids in samples)
    texts = []
    for prompt, completion, in_loss, _ in rows:
        whole, expected = prompt + completion, [False] * len(completion)
        own = [(seen, ids) for seen, ids in samples if whole[: len(seen + ids)] == seen + ids]
        assert len({len(seen) for seen, _ in own}) == 3
        for seen, ids in own:
            start = len(seen) - len(prompt)
            expected[start : start + len(ids)] = [True] * len(ids)
        assert in_loss == expected
        texts.append(tokenizer.decode(whole))
    lines = (folder.path / "episodes.jsonl").read_text().splitlines()
    chats = [json.loads(line)["turns"][-1]["messages"] for line in lines]
    prompts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    assert all(text.startswith(tuple(prompts)) for text in texts)


@pytest.mark.parametrize("fault", ["grader", "connection"])
def test_a_fault_is_left_out_of_its_group(sleuthing, small, watched, tmp_path, monkeypatch, fault):
    from sparring.client.env import SparringEnv
    from sparring.client.waiting import Unreachable

    samples, rows = watched
    failed, pay, exchange = [], reward.pay, SparringEnv._exchange

    def is_due():
        return len(samples) > 4 and not failed and not failed.append(True)

    def grading(move):
        if fault == "grader" and is_due():
            raise Unscored("test")
        return pay(move)

    async def connecting(env, message):
        if fault == "connection" and is_due():
            raise Unreachable("test")
        return await exchange(env, message)

    monkeypatch.setattr(reward, "pay", grading)
    monkeypatch.setattr(SparringEnv, "_exchange", connecting)
    folder = train(sleuthing, small(groups_per_step=1), tmp_path / "run")
    episodes = list(map(json.loads, (folder.path / "episodes.jsonl").read_text().splitlines()))
    returns = [e["returns"]["sleuth"] for e in episodes if e["outcome"] != "unscored"]
    assert len(returns) == 3 and folder.metrics("grpo")[0]["unscored"] == 1
    assert sorted(row[3] for row in rows) == pytest.approx(
        sorted(paid - sum(returns) / 3 for paid in returns), abs=1e-3
    )


def test_harder_tasks_get_larger_groups(sleuthing, small, watched, sleuth, tmp_path):
    names = [sleuth.catalog.select("train", level)[0].task_id for level in ("easy", "hard")]
    chosen = small(mode="one-step", include=names, rollouts={"easy": 2, "hard": 5})
    folder = train(sleuthing, chosen, tmp_path / "run")
    episodes = list(map(json.loads, (folder.path / "episodes.jsonl").read_text().splitlines()))
    advantages = []
    for name, size in zip(names, (2, 5), strict=True):
        group = [e["returns"]["sleuth"] for e in episodes if e["task_id"] == name]
        assert len(group) == size
        advantages += [
            paid - sum(group) / size for paid in group if abs(paid - sum(group) / size) > 1e-4
        ]
    assert sorted(row[3] for row in watched[1]) == pytest.approx(sorted(advantages), abs=1e-3)
    assert {(e["options"]["probes"], len(e["turns"])) for e in episodes} == {(6, 1)}


def test_sft_learns_each_reply_of_an_episode_and_nothing_else(space, tiny_model):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    turns = space.episodes("sleuth", "teacher", [{"task_id": "gcd"}])[0].turns
    row = tokenised(tokenizer, *turns)
    learned = tokenizer.decode([token for token in row["labels"] if token != -100])
    assert len(turns) > 1 and learned == "".join(f"{turn.reply}<|im_end|>" for turn in turns)
    prompt = local.prompt_ids(tokenizer, turns[-1].messages)
    assert row["input_ids"][: len(prompt)] == prompt


def test_the_adaptive_sampler_comes_back_only_to_mixed_tasks():
    sampler, rates = AdaptiveSampler(0), {"never": 0, "always": 1, "sometimes": 0.5}
    for name, rate in rates.items():
        sampler.record({"task_id": name}, rate)
    chosen = []
    for seed in range(200):
        reset = sampler.choose({"task_id": "new", "seed": seed})
        sampler.record(reset, rates.get(reset["task_id"], 0))
        chosen.append(reset["task_id"])
    assert set(chosen) == {"new", "sometimes"} and 80 < chosen.count("sometimes") < 120


def test_a_row_added_to_the_hub_is_trained_on_next(
    hub, sandbox, serving, tiny_model, cli, tmp_path
):
    def row(name, split):
        code = f"def {name}(x: int):\n    return x * {10 ** len(name)} + 1"
        return json.dumps({"task_id": name, "entry_point": name, "code": code, "split": split})

    def trained_on(run):
        small = ["--set=sft_steps=2", "--set=grpo_steps=0", "--model", tiny_model]
        status, _, err = cli("train", "sleuth", "--env-url", url, "-o", tmp_path / run, *small)
        assert status == 0, err
        lines = (tmp_path / run / "episodes.jsonl").read_text().splitlines()
        return {json.loads(line)["task_id"] for line in lines}

    rows = [row("old", "train"), row("held_out", "test")]
    hub.revisions["main"] = {"tasks.jsonl": "\n".join(rows).encode()}
    games = load_games([hub.source], sandbox)
    games[1].reply_tokens = {"sleuth": 4}
    with serving(games) as url:
        assert trained_on("first") == {"old"}
        hub.revisions["main"] = {"tasks.jsonl": "\n".join([*rows, row("newer", "train")]).encode()}
        assert trained_on("second") == {"old", "newer"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (
            "--source nope",
            "match --source nope; its sources are builtin:generated, builtin:written",
        ),
        ("--include gcd --include nope", "no train tasks that match --include nope"),
        ("--include gcd --difficulty hard", "--difficulty hard; gcd matches, but is easy"),
        ("--rollouts huge=3", "--rollouts takes"),
        ("--rollouts hard=1", "bad setting 'rollouts'"),
    ],
)
def test_a_filter_that_leaves_nothing_is_shown(sleuthing, cli, tmp_path, flags, cause):
    run = tmp_path / "run"
    status, _, err = cli("train", "sleuth", "--env-url", sleuthing.url, "-o", run, *flags.split())
    assert status == 2 and cause in err and not run.exists()
