"""A new game, from its scaffold to a trained adapter, with no change to Sparring."""

import json
import os
import re
import subprocess
import sys

import gradio as gr
import pytest
from gradio.routes import App
from toy import LightsGame

from sparring import Space
from sparring.server.http.api import UI_ROUTE_NAMES, route_names


def test_a_new_game_is_served_audited_evaluated_and_trained(cli, launch, tiny_model, tmp_path):
    folder, site = tmp_path / "my-game", tmp_path / "site"
    assert [cli("new-game", "my-game", "-o", folder)[0] for _ in range(2)] == [0, 2]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", site, folder], check=True)
    own_tests = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    subprocess.run(own_tests, cwd=folder, check=True, env=os.environ | {"PYTEST_ADDOPTS": ""})
    broken = site / "broken-1.dist-info"
    broken.mkdir()
    (broken / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text("[sparring.games]\nfaulty = absent_module:Game\n")

    server = launch(PYTHONPATH=str(site))
    assert "The plug-in faulty (absent_module:Game) is broken" in server.log()
    assert [game.name for game in Space(server.url).games][3:] == ["support", "my-game"]
    common = ["my-game", "--env-url", server.url, "--json"]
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
