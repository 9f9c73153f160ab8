"""Runs each page's shell snippets in order, at a small size and with loopback for the outside."""

import io
import json
import os
import re
import subprocess
from contextlib import nullcontext
from pathlib import Path

import pytest

from sparring import Space
from sparring.server.games.registry import load_games
from sparring.training.settings import PRESETS

ROOT = Path(__file__).parents[2]
# The pages of a group share a folder, since one reads what another wrote.
GROUPS = [
    "../README",
    "debug sleuth migrate audit evaluation",
    "deployment",
]
TRAINING_GROUPS = [
    "support prompt-tuning",
    "tasks",
    "tools desks",
    "training",
    "workbench",
    "results",
]
NOT_RUN_HERE = {
    "agents": "tests/repos runs it, on a pack that is already mined",
    "history": "tests/repos runs it, on a pack that is already mined",
    "new-game": "it installs a package, so tests/installs runs it",
    "repair": "tests/repos runs it, on a pack that is already mined",
    "scaling": "it needs GPUs, or Hugging Face Jobs",
}
SMALL = {
    "train": "--model={model} --rollouts=2 --set=sft_steps=1 --set=grpo_steps=1 --set=rounds=1 "
    "--set=groups_per_step=1 --set=eval_episodes=2 --set=trial_rollouts=2 "
    "--set=max_reply_tokens=4 --set=control=false --set=self_teaching={{}} "
    "--option=max_turns={turns}",
    "tune-prompt": "--steps=1 --set=customers=1 --set=candidates=2 --set=validation_episodes=1 "
    "--set=test_episodes=1 --set=writer_tokens=4 --option=max_turns=1",
    "eval": "--episodes=2 --max-tokens=4",
    "audit": "--episodes=1 --role=proposer",
    "collect": "--episodes=24",
    "validate": "--model={model}",
    "smoke": "--model={model}",
    "sft": "--model={model} --steps=1",
}
# With no PATH, bash hands every command to this in place of running it.
LISTER = """PATH=/absent; command_not_found_handle() { printf '%s\\037' "$@"; printf '\\036'; }\n"""


def snippets(page, language):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def commands(script):
    """Each command's words, as bash expands them."""
    listed = subprocess.check_output(["bash", "-euc", LISTER + script], text=True)
    return [command.split("\x1f")[:-1] for command in listed.split("\x1e")[:-1]]


def write_users_files():
    row = snippets("tasks", "json")
    Path("mine.jsonl").write_text(row)
    Path("my_functions.py").write_text(json.loads(row)["code"])
    Path("parcels.py").write_text(snippets("desks", "python"))
    Path("intents.csv").write_text("category,intent\nstolen,block_card\n")
    openers = (f"Card number {n} was stolen,stolen\n" for n in range(30))
    Path("calls.csv").write_text("".join(["text,category\n", *openers]))
    rows = [
        {
            "task_id": n,
            "code": f"def scale(x):\n    return x * {n}",
            "test_list": [f"assert scale(1) == {n}"],
            "split": split,
        }
        for n, split in enumerate(["train", "test"], 2)
    ]
    Path("sanitized-mbpp.json").write_text(json.dumps(rows))


@pytest.fixture
def stand_ins(url, sandbox, serving, tiny_model, chat_endpoint, monkeypatch):
    """What takes the place of each name in the docs. A command with no tasks shares one server."""
    from sparring.cli import connect

    def local_server(tasks, key):
        """In this process, which saves seconds of imports for each command."""
        return serving(load_games(tasks, sandbox)) if tasks else nullcontext(url)

    monkeypatch.setattr("secrets.token_urlsafe", lambda _: os.environ["SPARRING_ANSWER_KEY"])
    monkeypatch.setattr(connect, "local_server", local_server)
    monkeypatch.setenv("OPENAI_BASE_URL", chat_endpoint.url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setattr("sys.stdin", io.StringIO("I pass.\n.\n" * 100))
    chat_endpoint.answer = lambda request: "```\nAsk for the code.\n```"
    return {
        ".venv/bin/": "",
        "http://127.0.0.1:7860": url,
        "http://127.0.0.1:8000/v1": chat_endpoint.url,
        PRESETS["cpu"].model: tiny_model,
        "--method grpo": f"--method grpo --policy hf:{tiny_model} --writer hf:{tiny_model}",
    }


@pytest.fixture
def run(cli, launch, hub, repo_hub, url, tiny_model, monkeypatch):
    hub.revisions["v2"] = {"data/rows.jsonl": snippets("tasks", "json").encode()}
    repo_hub.space_url = url

    def run(program, *words):
        if program == "make":  # CI itself runs the targets.
            subprocess.run(["make", "--dry-run", "-C", ROOT, *words], check=True)
        elif (program, words[0]) == ("sparring", "serve"):
            server = launch(*words[1:], HF_ENDPOINT=hub.url, HF_HUB_CACHE="cache")
            assert "clamp" in {task.task_id for task in Space(server.url).catalog("debug")}
        else:
            assert program == "sparring"
            turns = {"migrate": 4, "support": 5, "sleuth": 3, "parcels": 4}.get(words[1], 1)
            small = SMALL.get(words[0], "").format(model=tiny_model, turns=turns).split()
            if "SPARRING_TOKEN" in words:
                monkeypatch.setenv("SPARRING_TOKEN", "secret")
            status, out, err = cli(*words, *small)
            assert status == 0, (words, out, err)

    return run


@pytest.mark.parametrize(
    "group", [*GROUPS, *(pytest.param(one, marks=pytest.mark.slow) for one in TRAINING_GROUPS)]
)
def test_the_snippets_run(group, run, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_users_files()

    def filled_in(language):
        text = "".join(snippets(page, language) for page in group.split())
        for name, stand_in in stand_ins.items():
            text = text.replace(name, stand_in)
        return text

    # `serve` is Ray's own command, which needs a network namespace: see tests/installs.
    found = [command for command in commands(filled_in("sh")) if command[0] != "serve"]
    assert found
    for command in found:
        run(*command)
    exec(filled_in("python"), {})


def test_no_page_with_a_snippet_is_forgotten():
    pages = {path.stem for path in (ROOT / "docs").glob("*.md") if snippets(path.stem, "sh")}
    assert pages | {"../README"} == {*" ".join(GROUPS + TRAINING_GROUPS).split(), *NOT_RUN_HERE}
