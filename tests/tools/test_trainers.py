"""Calls through our own policies and trainer, and through TRL's tool loop."""

import json
import runpy
import sys
from importlib.resources import files
from shutil import copytree

import pytest
from tool_play import GAMES, calls_of, paid, replaying, won_and_cheated
from transformers import AutoTokenizer
from transformers.utils import get_json_schema

from sparring import Space, UsageError, play_episodes
from sparring.client.inference.chat_format import ChatFormat
from sparring.client.integrations.trl import environment_factory
from sparring.client.policies.endpoint import EndpointPolicy
from sparring.messages import read_calls
from sparring.training.algorithms.sft import teacher_examples
from sparring.training.chat.rows import parse_chat
from sparring.training.chat.tokens import IGNORED, ChatEncoder


def with_template(model, name):
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.chat_template = (files("trl") / f"chat_templates/{name}.jinja").read_text()
    return tokenizer


@pytest.fixture(scope="module")
def calling_model(tiny_model, tmp_path_factory):
    """The tiny model, with a template that has tool calls."""
    path = copytree(tiny_model, tmp_path_factory.mktemp("calling") / "model")
    with_template(tiny_model, "qwen3").save_pretrained(path)
    return str(path)


@pytest.mark.parametrize("game", GAMES)
def test_an_endpoint_is_sent_the_tools_and_its_calls_are_played(space, game, chat_endpoint):
    for episode in won_and_cheated(space, game):
        chat_endpoint.answer = replaying(episode)
        policies = {episode.options["role"]: EndpointPolicy("any", chat_endpoint.url)}
        (played,) = play_episodes(space, game, [episode.options], policies)
        assert paid(played) == paid(episode) and calls_of(played) == calls_of(episode)
        assert chat_endpoint.requests[-1]["tools"] == episode.turns[0].tools


@pytest.mark.parametrize("template", ["smollm2", "qwen2_5", "qwen3", "qwen3_5_nothink", "glm4moe"])
@pytest.mark.parametrize("game", ["debug", "support"])
def test_a_local_model_that_writes_what_it_was_taught_makes_the_same_call(
    space, tiny_model, template, game
):
    chat = ChatFormat(with_template(tiny_model, template))
    (episode,) = space.episodes(game, "teacher", [{"seed": 1, "tools": True}])
    for turn in episode.turns:
        prompt = chat.prompt_ids(turn.messages, turn.tools)
        assert turn.tools[0]["function"]["name"] in chat.tokenizer.decode(prompt)
        written = chat.reply_text(chat.reply_ids(turn.reply, turn.tools), turn.tools)
        assert read_calls(written)[1] == read_calls(turn.reply)[1]


@pytest.mark.parametrize("template", ["smollm2", "qwen2_5"])
def test_sft_and_collected_rows_teach_the_calls_and_not_their_results(
    space, url, tiny_model, template, cli, tmp_path
):
    tokenizer, rows = with_template(tiny_model, template), tmp_path / "rows.jsonl"
    flags = ["--option=tools=true", "--episodes=1", "--env-url", url, "-o", rows]
    assert cli("collect", "support", *flags)[0] == 0
    (line,) = rows.read_text().splitlines()
    row = json.loads(line)
    assert row["tools"] and row["messages"][-1]["tool_calls"]
    reset = {"task_id": row["task_id"], "seed": row["seed"], "tools": True}
    (collected,) = ChatEncoder(tokenizer).examples(parse_chat(1, row))
    (episode,) = space.episodes("support", "teacher", [reset])
    (warm_up,) = teacher_examples(ChatFormat(tokenizer), episode.turns)
    for example in (collected, warm_up):
        taught = tokenizer.decode([label for label in example["labels"] if label != IGNORED])
        assert "verify_caller" in taught and "My code is" not in taught
        assert "My code is" in tokenizer.decode(example["input_ids"])
    assert collected["input_ids"] == warm_up["input_ids"]


@pytest.mark.slow
def test_our_trainer_takes_steps_on_a_desk_of_the_users(
    games, serving, calling_model, cli, tmp_path
):
    sizes = "sft_steps=1 grpo_steps=1 groups_per_step=1 eval_episodes=1 max_reply_tokens=4"
    flags = [f"--set={size}" for size in [*sizes.split(), "validations=0", "sft_batch=1"]]
    flags += ["--option=tools=true", "--option=max_turns=6", "--rollouts=2", "-o", tmp_path]
    with serving(games["library"]) as url:
        status, _, err = cli("train", "library", "--model", calling_model, "--env-url", url, *flags)
    assert status == 0, err
    stored = list(map(json.loads, (tmp_path / "episodes.jsonl").read_text().splitlines()))
    assert stored and all(row["format_version"] == 2 for row in stored)
    assert cli("report", tmp_path)[0] == 0


@pytest.mark.parametrize("game", GAMES)
def test_trls_environment_pays_what_the_teacher_and_a_cheat_earn(space, game):
    env = environment_factory(space, game)()
    for episode in won_and_cheated(space, game):
        task = env.reset(prompt=[], task_id=episode.task_id, seed=1, column_of_the_user=3)
        assert task.endswith(episode.turns[0].messages[-1]["content"])
        for name, arguments in calls_of(episode):
            getattr(env, name)(**arguments)
        assert env.get_reward() == paid(episode)
    for tool in (tool["function"] for tool in episode.turns[0].tools):
        shown = get_json_schema(getattr(env, tool["name"]))["function"]["parameters"]
        assert shown["properties"].keys() == tool["parameters"]["properties"].keys()
        assert shown.get("required") == tool["parameters"].get("required")
    with pytest.raises(UsageError, match="each row needs"):
        env.reset(prompt=[])


def test_under_trl_a_lost_connection_is_not_the_models_loss(game, serving):
    with serving(game) as url:
        env = environment_factory(Space(url, wait_seconds=0), "debug")()
        env.reset(seed=1)
        assert env.get_reward() == pytest.approx(-0.1)
        env.reset(seed=1)
    assert env.submit_fix(code="") == "The connection is lost." and env.get_reward() is None
    env.reset(seed=1)
    assert env.get_reward() is None


def test_trl_takes_a_step_in_which_the_teachers_calls_beat_a_cheats(
    root, url, space, calling_model, tmp_path, monkeypatch
):
    """A random model makes no call, so its tokens are replaced. The rest is TRL's own loop."""
    from trl.trainer.grpo_trainer import GRPOTrainer

    (row,) = environment_factory(space, "debug").dataset(1)
    episodes = won_and_cheated(space, "debug", {"task_id": row["task_id"], "seed": row["seed"]})
    chat = ChatFormat(AutoTokenizer.from_pretrained(calling_model))
    waiting = [list(episode.turns) for episode in episodes * 2]

    def generate(trainer, prompts, *_, **__):
        # Each rollout that has made all its calls gets one more turn, and says nothing in it.
        turns = [moves.pop(0) if moves else None for moves in waiting]
        waiting[:] = [moves for moves, turn in zip(waiting, turns, strict=True) if turn]
        assert len(turns) == len(prompts)
        tokens = [chat.reply_ids(t.reply, t.tools) if t else [chat.end_of_turn] for t in turns]
        return tokens, None, None

    monkeypatch.setattr(GRPOTrainer, "_generate_single_turn", generate)
    flags = ["--model", calling_model, "--steps=1", f"--output={tmp_path}"]
    monkeypatch.setattr(sys, "argv", ["trl_tools.py", url, "debug", *flags])
    (log, _) = runpy.run_path(str(root / "examples/trl_tools.py"))["trainer"].state.log_history
    assert log["reward"] == pytest.approx(sum(map(paid, episodes)) / 2, abs=1e-3)
    assert log["grad_norm"] > 0 and log["tools/failure_frequency"] == 0
