"""The four notebooks in order, with a tiny model, a loopback Hub and a stand-in for Colab."""

import json
import logging
import sys
from types import SimpleNamespace

from repo_hub import TOKEN


def execute(path, **parameters):
    names = {}
    for cell in json.loads(path.read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(line for line in cell["source"] if not line.startswith("%pip")), names)
        if "parameters" in cell["metadata"].get("tags", ()):
            names |= parameters
    return names


def test_the_notebooks_run(root, url, tiny_model, repo_hub, tmp_path, monkeypatch, capsys):
    colab = SimpleNamespace(userdata={"HF_TOKEN": TOKEN})
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    monkeypatch.setenv("HF_TOKEN", "only the secret will do")
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.chdir(tmp_path)
    small = {"model": tiny_model, "sft_steps": 1, "grpo_steps": 1, "groups_per_step": 1}
    small |= {"group_size": 2, "eval_episodes": 2, "easy_reply_tokens": 4}
    for notebook in sorted((root / "notebooks").glob("*.ipynb")):
        sizes = {"CHANGES": small, "MODEL": tiny_model, "EPISODES": 2, "MAX_TOKENS": 4}
        names = execute(notebook, ENV_URL=url, PRESET="cpu", **sizes)
    assert "Only the auditor's weights moved" in capsys.readouterr().out
    assert repo_hub.repos.keys() == set(names["ADAPTERS"].values())
    assert names["found"].n == 2 and (tmp_path / "success.png").exists()
