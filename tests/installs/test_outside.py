"""Other people's programs, each in an environment of its own, and the first release's client."""

import json
import os
import re
import subprocess

import pytest
from tool_play import GAMES, paid, replaying, won_and_cheated

from sparring.client.tasks import draw_episodes

pytestmark = pytest.mark.installs
FIRST_RELEASE = "2f3864c"


@pytest.fixture
def space(every_game):
    return every_game


@pytest.fixture
def url(every_game):
    return every_game.url


def run(commands, *words, **variables):
    variables = os.environ | {"PATH": f"{commands}:{os.environ['PATH']}"} | variables
    done = subprocess.run(words, env=variables, capture_output=True, text=True, cwd=commands.parent)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def by_model_name(episodes):
    """The endpoint makes the calls of `episodes[N]` when it is asked for the model N."""
    return lambda request: replaying(episodes[int(request["model"])])(request)


def by_seed(episodes):
    def answer(request):
        shown = json.loads(request["messages"][-1]["content"])["observation"]
        assert shown["task_id"] == ""
        return replaying(episodes[shown["options"]["seed"]])(request)

    return answer


def test_verifiers_pays_the_teacher_and_no_cheat(
    root, install, url, space, chat_endpoint, tmp_path
):
    commands = install("verifiers[openenv]==0.4.0", "uv", pinned=False)
    example = (root / "examples/verifiers.toml").read_text()
    for game in GAMES:
        episodes = [
            won_and_cheated(space, game, {"seed": 0})[0],
            won_and_cheated(space, game, {"seed": 1})[1],
            *space.episodes(game, "teacher", [{"seed": 2}]),
        ]
        resets = [f"{{seed = {n}, blind = true, tools = {json.dumps(n < 2)}}}" for n in range(3)]
        config = re.sub(
            r"resets = \[.*?\n\]", f"resets = [{', '.join(resets)}]", example, flags=re.S
        )
        config = config.replace("http://127.0.0.1:7860/debug", f"{url}/{game}")
        config = config.replace("http://127.0.0.1:8000/v1", chat_endpoint.url)
        (tmp_path / "eval.toml").write_text(config)
        chat_endpoint.answer, out = by_seed(episodes), tmp_path / game
        run(commands, "vf-eval", "@", tmp_path / "eval.toml", "-o", out, OPENAI_API_KEY="none")
        rows = map(json.loads, next(out.glob("*/traces.jsonl")).read_text().splitlines())
        rewards = [row["traces"][0]["rewards"]["openenv_reward"]["score"] for row in rows]
        assert sorted(rewards) == pytest.approx(sorted(map(paid, episodes)))


def test_inspect_and_autoenv_pay_the_teacher_and_no_cheat(root, install, url, space, chat_endpoint):
    commands = install(f"sparring[inspect] @ git+file://localhost{root}")
    install(f"openenv-sparring @ git+file://localhost{root}#subdirectory=examples/openenv-sparring")
    task = commands.parent / "task.py"
    task.write_text((root / "examples/inspect_task.py").read_text())
    endpoint = {"MOCK_BASE_URL": chat_endpoint.url, "MOCK_API_KEY": "none"}
    for game in GAMES:
        (reset,) = draw_episodes(space, game, "test", 1, options={"tools": True})
        episodes = won_and_cheated(space, game, reset)
        chat_endpoint.answer = by_model_name(episodes)
        flags = [f"-Turl={url}", f"-Tgame={game}", "-Tepisodes=1", "--log-format=json"]
        flags += ["--model=openai-api/mock/0,openai-api/mock/1", f"--log-dir={game}"]
        run(commands, "inspect", "eval", task.name, *flags, **endpoint)
        logs = [json.loads(path.read_text()) for path in (commands.parent / game).glob("*.json")]
        scores = {
            log["eval"]["model"][-1]: log["samples"][0]["scores"]["server_reward"]["value"]
            for log in logs
        }
        assert scores == {
            "0": {"success": 1, "return": paid(episodes[0])},
            "1": {"success": 0, "return": paid(episodes[1])},
        }
    script = """
import json, sys
from openenv import AutoAction, AutoEnv
action = AutoAction.from_env("sparring")
for url, options, moves in json.loads(sys.argv[1]):
    with AutoEnv.from_env("sparring", base_url=url).sync() as env:
        env.reset(**options)
        print(sum(env.step(action(tool_calls=calls)).reward for calls in moves))
"""
    episodes = [episode for game in GAMES for episode in won_and_cheated(space, game)]
    moves = [[f"{url}/{e.game}", e.options, [t.tool_calls for t in e.turns]] for e in episodes]
    out = run(commands, "python", "-c", script, json.dumps(moves))
    assert list(map(float, out.split())) == list(map(paid, episodes))


def test_the_first_releases_commands_work_against_this_server(root, install, url):
    commands = install(f"sparring @ git+file://localhost{root}@{FIRST_RELEASE}")
    for game in GAMES:
        flags = ["--policy=teacher", "--episodes=3", "--json", f"--env-url={url}"]
        assert json.loads(run(commands, "sparring", "eval", game, *flags))["success_rate"] == 1
