"""Real TRL steps on a tiny model, on sleuth episodes of three turns."""

import json

import pytest
from transformers import AutoTokenizer

from sparring import Space
from sparring.client.inference.chat_format import ChatFormat
from sparring.client.policies import local
from sparring.errors import UsageError
from sparring.server.games.core.base import Unscored
from sparring.server.games.registry import load_games
from sparring.server.games.sleuth import rules
from sparring.server.games.sleuth.rules import SleuthMatch
from sparring.training.algorithms.sft import teacher_examples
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


def advantages_of(batch):
    """One for each trajectory. Only its first sequence has the first reply."""
    first = min(row.sequence.mask.index(True) for row in batch.rows)
    rows = [row for row in batch.rows if row.sequence.mask.index(True) == first]
    return sorted(row.weight for row in rows for _ in range(row.copies))


def test_the_loss_covers_exactly_the_sampled_tokens_after_the_prompts_of_evaluation(
    sleuthing, small, batches, tmp_path, monkeypatch
):
    # A random model would never stop by itself.
    monkeypatch.setattr(local.LocalPolicy, "stop_ids", lambda _: set(range(2, 50_000, 6)))
    train(sleuthing, small(), tmp_path / "run")
    ((groups, batch),) = batches
    tokenizer = AutoTokenizer.from_pretrained(small().model)
    played = [trajectory for group in groups for trajectory in group]
    replies = [reply for trajectory in played for reply in trajectory.replies]
    assert len(replies) == 8 * 3 and {r.stop_reason for r in replies} == {"stop", "length"}
    assert any(tokenizer.encode(reply.text) != reply.token_ids for reply in replies)
    chats = [turn.messages for trajectory in played for turn in trajectory.episode.turns]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    assert [reply.prompt_ids for reply in replies] == prompts
    sampled = [
        (*reply.prompt_ids, *reply.token_ids[: count + 1])
        for reply in replies
        for count in range(len(reply.token_ids))
    ]
    trained = [
        row.sequence.tokens[: at + 1]
        for row in batch.rows
        for at, is_trained in enumerate(row.sequence.mask)
        if is_trained
    ]
    assert sorted(trained) == sorted(sampled)


def test_a_group_shares_its_greedy_moves_and_samples_the_rest(sleuthing, small, batches, tmp_path):
    with pytest.raises(UsageError, match="no move to sample"):
        train(sleuthing, small(greedy_moves=3), tmp_path / "run")
    train(sleuthing, small(greedy_moves=2, groups_per_step=1), tmp_path / "run")
    (((group,), _),) = batches
    moves = zip(*(trajectory.replies for trajectory in group), strict=True)
    assert [len({reply.text for reply in replies}) for replies in moves] == [1, 1, 4]


@pytest.mark.parametrize("fault", ["grader", "connection"])
def test_a_fault_is_left_out_of_its_group(sleuthing, small, batches, tmp_path, monkeypatch, fault):
    from sparring.client.env import SparringEnv
    from sparring.client.waiting import Unreachable

    failed, pay, exchange = [], rules.nonzero, SparringEnv._exchange

    def is_due():
        has_begun = (tmp_path / "run/eval/base.json").exists()
        return has_begun and not failed and not failed.append(True)

    def grading(move):
        if fault == "grader" and is_due():
            raise Unscored("test")
        return pay(move)

    async def connecting(env, message):
        if fault == "connection" and message["type"] == "step" and is_due():
            raise Unreachable("test")
        return await exchange(env, message)

    monkeypatch.setattr(rules, "nonzero", grading)
    monkeypatch.setattr(SparringEnv, "_exchange", connecting)
    folder = train(sleuthing, small(groups_per_step=1), tmp_path / "run")
    episodes = list(map(json.loads, (folder.path / "episodes.jsonl").read_text().splitlines()))
    returns = [e["returns"]["sleuth"] for e in episodes if e["outcome"] != "unscored"]
    assert len(returns) == 3 and folder.metrics("grpo")[0]["unscored"] == 1
    assert advantages_of(batches[0][1]) == pytest.approx(
        sorted(paid - sum(returns) / 3 for paid in returns), abs=1e-3
    )


def test_harder_tasks_get_larger_groups(sleuthing, small, batches, sleuth, tmp_path):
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
    assert sorted(row.weight for row in batches[0][1].rows) == pytest.approx(
        sorted(advantages), abs=1e-3
    )
    assert {(e["options"]["probes"], len(e["turns"])) for e in episodes} == {(6, 1)}


def test_sft_learns_each_reply_of_an_episode_and_nothing_else(space, tiny_model):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    turns = space.episodes("sleuth", "teacher", [{"task_id": "gcd"}])[0].turns
    (row,) = teacher_examples(ChatFormat(tokenizer), turns)
    learned = tokenizer.decode([token for token in row["labels"] if token != -100])
    assert len(turns) > 1 and learned == "".join(f"{turn.reply}<|im_end|>" for turn in turns)
    prompt = local.ChatFormat(tokenizer).prompt_ids(turns[-1].messages)
    assert row["input_ids"][: len(prompt)] == prompt


@pytest.mark.slow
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
