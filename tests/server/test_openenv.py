"""The server, as the stock OpenEnv tools meet it."""

import shutil

import httpx
import pytest
from openenv import GenericEnvClient
from openenv.cli.__main__ import app as openenv_command
from typer.testing import CliRunner

from sparring.server.environment import observe
from sparring.server.games.session import Session

FIELDS = """task_id tags turn max_turns options role messages rewards breakdown metrics view
    success outcome"""


def validate(*arguments):
    result = CliRunner().invoke(openenv_command, ["validate", *map(str, arguments)])
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("prefix", ["", "/debug"])
def test_the_stock_client_plays_and_gets_every_field(url, prefix):
    teacher = httpx.post(
        f"{url}/debug/episodes", json={"player": "teacher", "task_id": "gcd"}
    ).json()
    with GenericEnvClient(url + prefix).sync() as env:
        with pytest.raises(RuntimeError, match="reset first"):
            env.step({"message": "early"})
        first = env.reset(task_id="gcd")
        assert set(FIELDS.split()) <= first.observation.keys()
        assert (first.done, first.observation["success"], first.observation["outcome"]) == (
            False,
            None,
            None,
        )
        assert first.observation["messages"] == teacher["turns"][0]["messages"]

        last = env.step({"message": teacher["turns"][0]["reply"]})
        assert (last.reward, last.done, last.observation["role"]) == (1.0, True, None)
        assert last.observation["breakdown"] == {"solver": {"success": 1.0}}
        assert env.state() == {
            "episode_id": None,
            "step_count": 1,
            "game": "debug",
            "task_id": "gcd",
            "done": True,
        }
        with pytest.raises(RuntimeError, match="the episode is over"):
            env.step({"message": teacher["turns"][0]["reply"]})


def test_errors_leave_the_connection_usable(url):
    with GenericEnvClient(url).sync() as env:
        env.reset()
        with pytest.raises(RuntimeError, match="VALIDATION_ERROR"):
            env.step({"text": "wrong field"})
        assert env.step({"message": "\ud800"}).observation["turn"] == 1
        with pytest.raises(RuntimeError, match="unknown option 'colour'"):
            env.reset(colour="red")
        with pytest.raises(RuntimeError, match="reset first"):
            env.step({"message": ""})


@pytest.mark.parametrize("role", ["solver", "proposer", "all"])
def test_an_episode_replays_from_its_options_in_another_process(space, game, role):
    resets = [{"seed": seed, "role": role} for seed in range(8)]
    for episode in space.episodes("debug", "random", resets):
        session = Session(game, episode.options)
        for turn in episode.turns:
            assert observe(session).messages == turn.messages
            assert session.step(turn.reply).payments == turn.breakdown
        assert session.match.outcome == episode.outcome


def test_plain_http_step_points_to_the_websocket(url):
    response = httpx.post(f"{url}/debug/step", json={"action": {"message": "x"}})
    assert response.status_code == 400
    assert "/ws" in response.json()["detail"]


def test_the_task_api_agrees_with_the_catalogue(url):
    page = httpx.get(f"{url}/debug/catalog?split=test&offset=2&limit=1").json()
    api = f"{url}/debug/debug"
    assert httpx.post(f"{api}/num_tasks", json={"split": "test"}).json() == {
        "num_tasks": page["total"]
    }
    assert [httpx.post(f"{api}/task", json={"split": "test", "index": 2}).json()["task"]] == page[
        "tasks"
    ]
    assert httpx.post(f"{api}/num_tasks", json={"split": "dev"}).status_code == 400
    assert httpx.get(f"{url}/games").json()[0]["tasks"]["test"] == page["total"]


def test_the_catalogue_filters(space):
    tasks = space.catalog("debug", source="builtin:written", tag="strings", difficulty="easy")
    assert {(t.source, t.tags["domain"], t.difficulty) for t in tasks} == {
        ("builtin:written", "strings", "easy")
    }
    assert len(space.catalog("debug", source="builtin")) == sum(space.game("debug").tasks.values())


def test_an_internal_error_does_not_reach_the_client(game, serving, monkeypatch):
    monkeypatch.setattr(game, "start", lambda *_: {}["the answer"])
    with (
        serving(game) as url,
        GenericEnvClient(url).sync() as env,
        pytest.raises(RuntimeError) as error,
    ):
        env.reset()
    assert "internal error" in str(error.value)
    assert "the answer" not in str(error.value)


@pytest.mark.parametrize("prefix", ["", "/debug"])
def test_openenv_validates_the_url(url, prefix):
    validate("--url", url + prefix)


def test_openenv_validates_the_folder(root, tmp_path):
    shutil.copytree(
        root, tmp_path / "sparring", ignore=shutil.ignore_patterns(".*", "runs"), symlinks=True
    )
    validate(tmp_path / "sparring")
