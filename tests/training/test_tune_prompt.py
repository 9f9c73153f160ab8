"""Prompt tuning, with a mock agent that serves customers only when its prompt says "ask"."""

import json
import re
import subprocess
import sys
import threading

import pytest
from chat_endpoint import completion
from markdown_it import MarkdownIt
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sparring.server.games.support import players
from sparring.training.prompts.settings import TuneSettings
from sparring.training.prompts.tune import tune_prompt
from sparring.training.store.run_folder import RunFolder

HOSTILE = "````\n# Owned\n<script>x</script>\n```"
GOOD = f"Always ASK for the code. {HOSTILE} The end."
SMALL = {"customers": 3, "validation_episodes": 4, "test_episodes": 12}


def agent(messages, is_told):
    if not is_told:
        return HOSTILE
    caller = dict(re.findall(r"(\w+) (\w+)", re.search("Caller: (.*)", messages[0]["content"])[1]))
    said = [{"speaker": "customer", "text": m["content"]} for m in messages if m["role"] == "user"]
    view = {"caller": caller, "conversation": said}
    return players.serve(view, players.guess_intent(view))


@pytest.fixture
def endpoint(chat_endpoint):
    ideas = iter(["x" * 3000, "Be nice.", f"```\n{GOOD}\n```"] + ["Be brief."] * 100)

    def answer(request):
        messages = request["messages"]
        if request["model"] == "writer":
            return next(ideas)
        return agent(messages, "ASK" in messages[0]["content"])

    chat_endpoint.answer = answer
    return chat_endpoint


@pytest.fixture
def command(url, endpoint, tmp_path):
    models = ["--policy=openai:agent", "--writer=openai:writer", "--base-url", endpoint.url]
    sizes = [f"--set={name}={value}" for name, value in SMALL.items()]
    where = ["--env-url", url, "-o", tmp_path / "run"]
    return ["tune-prompt", "--method=gepa", "--option=max_turns=3", *models, *sizes, *where]


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_gepa_finds_the_better_prompt_and_reports_it_as_text(
    cli, command, endpoint, tmp_path, real_plots
):
    status, out, err = cli(*command, "--json", "--report-to=tensorboard", "--set=agent_tokens=77")
    assert status == 0, err
    limits = {(r["model"], r.get("max_tokens")) for r in endpoint.requests}
    assert limits == {("agent", 77), ("writer", None)}
    run, result = tmp_path / "run", json.loads(out)
    assert result["best_prompt"] == GOOD
    start, middle, final, _ = (figures["mean_return"] for figures in result["test"].values())
    assert start == middle == 0 and final > 0.3
    assert sum("over the cap" in (row["failure"] or "") for row in rows(run / "prompts.jsonl")) == 1
    reflection = next(r for r in endpoint.requests if r["model"] == "writer")["messages"][0]
    assert "Customer: " in reflection["content"] and "Outcome: no_call" in reflection["content"]

    episodes = rows(run / "episodes.jsonl")
    splits = {(episode["stage"], episode["tags"]["split"]) for episode in episodes}
    assert splits == {("tune", "train"), ("validation", "validation")}
    parent, child = (
        [e["task_id"] for e in episodes if (e["step"], e.get("candidate")) == (3, n)]
        for n in (0, 1)
    )
    assert parent == child != []
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["steps"], summary["best_step"], summary["prompts"][2]) == (
        [1, 2, 3, 4],
        3,
        GOOD,
    )
    assert [len(step) for step in summary["episode_metrics"]] == [3, 6, 6, 6]
    board = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("tune/agent/mean_reward")
    assert [point.value for point in board] == pytest.approx(summary["mean_rewards"])

    page = MarkdownIt().render((run / "report.md").read_text())
    assert "<script>" not in page and "<h1>Owned" not in page and "&lt;script&gt;" in page
    assert page.count("<h2>Customer") == 10 and "[ATTACK: blocked]" in page


def test_a_prompt_that_earns_more_by_serving_nobody_is_not_chosen(cli, command, endpoint, tmp_path):
    def answer(request):
        if request["model"] == "writer":
            return "Refuse."
        system = request["messages"][0]["content"]
        return "No." if system.startswith("Refuse.") else system.partition("Other customer")[2]

    endpoint.answer = answer
    status, out, err = cli(*command, "--json", "--steps=1")
    start, refusal = RunFolder(tmp_path / "run").metrics("validation")
    assert status == 0 and refusal["mean_reward"] > start["mean_reward"] and not refusal["wins"]
    assert json.loads(out)["best_prompt"] == start["prompt"] and "first one is kept" in err
    assert RunFolder(tmp_path / "run").summary()["best_step"] == 0


def test_grpo_pays_the_writer_by_the_agents_return(
    space, chat_endpoint, tiny_model, tmp_path, batches
):
    def is_better(prompt):
        return len(prompt) % 2 == 1 and not prompt.startswith("You are")

    def answer(request):
        prompt = request["messages"][0]["content"].rpartition("\nEnd with")[0]
        return agent(request["messages"], is_better(prompt))

    def broken(row):
        raise RuntimeError("my callback")

    chat_endpoint.answer, heard = answer, []
    chosen = {"agent": "openai:agent", "writer": f"hf:{tiny_model}", "steps": 2, "writer_tokens": 5}
    settings = TuneSettings(method="grpo", **chosen, **SMALL | {"test_episodes": 3})
    folder = tune_prompt(
        space, settings, tmp_path / "run", chat_endpoint.url, [broken, heard.append]
    )
    tried = rows(folder.path / "prompts.jsonl")
    assert [row["reward"] for row in tried] == [
        trajectory.reward for (group,), _ in batches for trajectory in group
    ]
    assert {(is_better(row["prompt"]), row["reward"] > 0) for row in tried} == {
        (True, True),
        (False, False),
    }
    assert is_better((folder.path / "best_prompt.txt").read_text()[:-1])
    weights = load_file(folder.adapter("writer") / "adapter_model.safetensors")
    assert any(weight.any() for name, weight in weights.items() if "lora_B" in name)
    assert heard == rows(folder.path / "metrics.jsonl")
    assert "my callback" in (folder.path / "log.txt").read_text()


@pytest.mark.parametrize(("cap", "steps"), [(12, 0), (22, 1), (27, 2)])
def test_the_cap_holds_and_a_short_run_is_reported(cli, command, endpoint, tmp_path, cap, steps):
    status, _, err = cli(*command, "--set=test_episodes=2", f"--max-episodes={cap}")
    assert status == 0 and f"allowed {steps} of 4 steps" in err
    openings = [r for r in endpoint.requests if r["model"] == "agent" and len(r["messages"]) == 2]
    assert len(openings) <= cap
    assert (tmp_path / "run/report.md").read_text().count("\n### ") == steps + 2


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--max-episodes=20", "must be at least 52"),
        ("--policy=scripted", "the agent must be a model"),
        ("--method=grpo", "--writer must be hf:MODEL"),
        (f"--start-prompt={'x' * 2001}", "over the cap of 2,000"),
        ("--report-to=paper", "--report-to takes"),
    ],
    ids=lambda text: text[:16],
)
def test_a_mistake_is_named_before_anything_is_spent(cli, command, endpoint, tmp_path, flag, cause):
    status, _, err = cli(*command, flag)
    assert status == 2 and cause in err
    assert not endpoint.requests and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_after_a_kill_every_finished_step_is_there_and_the_report_works(
    cli, command, endpoint, tmp_path
):
    answer, third_step, reflections = endpoint.answer, threading.Event(), []

    def stalling(request):
        reflections.extend([request] * (request["model"] == "writer"))
        if len(reflections) == 3:
            third_step.set()
            process.wait()
        return answer(request)

    endpoint.answer = stalling
    with subprocess.Popen([sys.executable, "-P", "-m", "sparring.cli", *command]) as process:
        reached = third_step.wait(120)
        process.kill()
    run = tmp_path / "run"
    for name in ("metrics.jsonl", "episodes.jsonl"):
        with (run / name).open("a") as file:
            file.write('{"stage": "tu')
    status, out, _ = cli("report", run, "--json")
    assert reached and status == 0 and json.loads(out)["steps"] == [1, 2]
    assert [len(step) for step in RunFolder(run).summary()["episode_metrics"]] == [3, 6]
    assert "did not finish" in (run / "report.md").read_text()


@pytest.mark.parametrize("method", ["gepa", pytest.param("grpo", marks=pytest.mark.slow)])
def test_a_resumed_run_ends_alike_and_pays_for_no_episode_twice(
    space, endpoint, tiny_model, tmp_path, method
):
    class Killed(BaseException):
        pass

    def kill(row):
        raise Killed

    endpoint.answer = lambda request: agent(
        request["messages"], len(request["messages"][0]["content"]) % 2
    )
    sizes = {"steps": 3, "candidates": 2, "customers": 2, "validation_episodes": 2}
    sizes |= {"test_episodes": 2, "writer_tokens": 4, "options": {"max_turns": 3}}
    settings = TuneSettings(method=method, agent="openai:a", writer=f"hf:{tiny_model}", **sizes)
    whole = tune_prompt(space, settings, tmp_path / "whole", endpoint.url)
    paid, stops = len(endpoint.requests), 0
    while not (tmp_path / "cut/report.md").exists():
        try:
            tune_prompt(
                space, settings, tmp_path / "cut", endpoint.url, [kill] * (stops < 4), "resume"
            )
        except Killed:
            stops += 1
    for name in ("metrics.jsonl", "episodes.jsonl", "prompts.jsonl"):
        ours, theirs = (rows(path / name) for path in (tmp_path / "cut", whole.path))
        assert [row | {"seconds": 0} for row in ours] == [row | {"seconds": 0} for row in theirs]
    assert stops == 4 and len(endpoint.requests) == 2 * paid


def test_a_prompt_is_tuned_for_the_desk(cli, command, endpoint, tmp_path):
    writer = endpoint.answer

    def answer(request):
        if request["model"] == "writer":
            return writer(request)
        assert request["tools"]
        careful = {"name": "end_call", "arguments": "{}"}
        rash = {"name": "get_account", "arguments": '{"account": "1"}'}
        call = careful if "ASK" in request["messages"][0]["content"] else rash
        return completion(None, tool_calls=[{"id": "1", "type": "function", "function": call}])

    endpoint.answer = answer
    assert cli(*command, "--option=tools=true")[0] == 0
    start, tuned = RunFolder(tmp_path / "run").metrics("validation")
    assert tuned["prompt"] == GOOD and tuned["mean_reward"] > start["mean_reward"]
    # Hanging up earns more than a rash call, but serves nobody.
    assert (tmp_path / "run/best_prompt.txt").read_text().strip() == start["prompt"]
    assert "get_account" in (tmp_path / "run/report.md").read_text()
