"""The four notebooks in order, with a tiny model, a loopback Hub and a stand-in for Colab.

The first starts its own server outside Colab. The others use one that has a token.
"""

import json
import logging
import sys
from types import SimpleNamespace

import pytest
from repo_hub import TOKEN

from sparring.server.games.migrate.game import MigrateGame
from sparring.server.http.limits import Access


def execute(path, **parameters):
    names = {}
    for cell in json.loads(path.read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(line for line in cell["source"] if not line.startswith("%pip")), names)
        if "parameters" in cell["metadata"].get("tags", ()):
            names |= parameters
    names["server"].close()
    return names


def test_the_first_notebook_runs(root, url, tiny_model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    monkeypatch.setattr("builtins.input", lambda _: "team/arena")
    monkeypatch.chdir(tmp_path)  # As on Colab, there is no clone.
    sizes = {"CHANGES": {"model": tiny_model}, "PRESET": "cpu", "ENV_URL": url}
    names = execute(root / "notebooks/1-smoke-test.ipynb", **sizes)
    assert names["PACKAGE"].endswith("git+https://huggingface.co/spaces/team/arena")
    assert "Only the auditor's weights moved" in capsys.readouterr().out


@pytest.mark.slow
def test_the_notebooks_run(
    real_plots, root, serving, sandbox, tiny_model, repo_hub, tmp_path, monkeypatch, capsys
):
    colab = SimpleNamespace(userdata={"HF_TOKEN": TOKEN, "SPARRING_TOKEN": "pass"})
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    for name in colab.userdata:
        monkeypatch.setenv(name, "only-the-secret-will-do")
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.chdir(tmp_path)
    small = {"model": tiny_model, "sft_steps": 1, "grpo_steps": 1, "groups_per_step": 1}
    small |= {"group_size": 2, "eval_episodes": 2, "easy_reply_tokens": 4}
    sizes = {"CHANGES": small, "MODEL": tiny_model, "EPISODES": 2, "MAX_TOKENS": 4, "PRESET": "cpu"}
    sizes["PACKAGE"] = "already installed"
    first, *others = sorted((root / "notebooks").glob("*.ipynb"))
    execute(first, **sizes)
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    with serving(MigrateGame(sandbox), access=Access(token="pass")) as url:
        for notebook in others:
            names = execute(notebook, ENV_URL=url, **sizes)
    assert "Only the auditor's weights moved" in capsys.readouterr().out
    assert repo_hub.repos.keys() == set(names["ADAPTERS"].values())
    assert names["found"].n == 2 and (tmp_path / "success.png").exists()
