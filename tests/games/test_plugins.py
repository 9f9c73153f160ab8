"""A new game, from its scaffold to a trained adapter, with no change to Sparring."""

import json
import logging
import os
import re
import subprocess
import sys
import tomllib

import gradio as gr
import pytest
from gradio.routes import App
from toy import LightsGame

from sparring import Space
from sparring.server.games.registry import load_games
from sparring.server.http.api import UI_ROUTE_NAMES, route_names


@pytest.fixture
def scaffold(cli, tmp_path):
    folder = tmp_path / "my-game"
    assert [cli("new-game", "my-game", "-o", folder)[0] for _ in range(2)] == [0, 2]
    return folder


@pytest.mark.slow
def test_a_new_game_installs_passes_its_own_tests_and_is_served(scaffold, launch, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", tmp_path / "site", scaffold], check=True)
    own_tests = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    subprocess.run(own_tests, cwd=scaffold, check=True, env=os.environ | {"PYTEST_ADDOPTS": ""})
    assert Space(launch(PYTHONPATH=str(tmp_path / "site")).url).game("my-game")


@pytest.fixture
def served_plug_in(scaffold, sandbox, serving, monkeypatch, caplog):
    """The scaffold's entry point, and a broken one, as pip would record them."""
    project = tomllib.loads((scaffold / "pyproject.toml").read_text())["project"]
    ((name, target),) = project["entry-points"]["sparring.games"].items()
    for package, entry in {
        "mine": f"{name} = {target}",
        "broken": "faulty = absent_module:Game",
    }.items():
        (record := scaffold / f"{package}-1.dist-info").mkdir()
        (record / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (record / "entry_points.txt").write_text(f"[sparring.games]\n{entry}\n")
    monkeypatch.syspath_prepend(scaffold)
    monkeypatch.setattr(logging.getLogger("sparring"), "propagate", True)
    games = load_games([], sandbox)
    assert "The plug-in faulty (absent_module:Game) is broken" in caplog.text
    with serving(games) as url:
        yield url


def test_a_new_game_is_served_audited_evaluated_and_trained(
    cli, served_plug_in, tiny_model, tmp_path
):
    assert [game.name for game in Space(served_plug_in).games][3:] == ["support", "my-game"]
    common = ["my-game", "--env-url", served_plug_in, "--json"]
    assert json.loads(cli("audit", *common, "--episodes=10")[1])["passed"]
    assert (
        json.loads(cli("eval", *common, "--policy=scripted", "--episodes=9")[1])["success_rate"]
        == 1
    )
    small = "sft_steps=1 grpo_steps=1 eval_episodes=2 group_size=2 max_reply_tokens=4"
    flags = ["--model", tiny_model, *(f"--set={size}" for size in small.split())]
    assert cli("train", *common, "-o", tmp_path / "run", *flags)[0] == 0


@pytest.mark.parametrize(
    "name", ["Bad Name", "debug", "repair", "metrics", "recheck", "config", "../up"]
)
def test_a_name_that_cannot_be_served_is_refused(cli, tmp_path, name):
    assert cli("new-game", name, "-o", tmp_path / "new")[0] == 2 and not any(tmp_path.iterdir())


def test_every_route_of_the_demo_is_a_reserved_name():
    names = route_names(
        App.create_app(gr.Blocks(analytics_enabled=False), app_kwargs={"openapi_url": None})
    )
    assert {name for name in names if re.fullmatch(r"[a-z][a-z0-9_-]*", name)} == UI_ROUTE_NAMES


def test_a_game_that_would_hide_a_route_is_left_out(game, serving):
    hiding = type("Hiding", (LightsGame,), {"name": "recheck"})
    with serving([game, hiding()]) as url:
        assert [one.name for one in Space(url).games] == ["debug"]
