import re
import shlex
import shutil
from pathlib import Path

import pytest

from sparring.server.games.repair.game import RepairGame
from sparring.server.games.session import Session
from sparring.training.evaluation.evaluate import Evaluation


@pytest.mark.parametrize("version", ["version-1", "version-2"])
def test_a_pack_of_each_version_still_plays(python, tmp_path, version):
    pack = shutil.copytree(Path(__file__).with_name(version), tmp_path / "pack")
    (pack / ".venv").symlink_to(python)
    game = RepairGame.load([f"{pack}#train"])
    session = Session(game, {"index": 1, "localised": True})
    session.step("def clamp(x, low, high):\n    return sorted([low, x, high])[1]")
    assert session.match.outcome == "fixed"


def test_the_pages_commands_run(
    cli, root, pack_folder, python, serving, chat_endpoint, tmp_path, monkeypatch
):
    """On a pack that is already mined, with one server for the commands that play."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", chat_endpoint.url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    chat_endpoint.answer = lambda request: "SUBMIT"
    pack = shutil.copytree(pack_folder, Path("packs/repo"))
    tasks = (pack / "tasks.jsonl").read_text().splitlines(keepends=True)
    (pack / "tasks.jsonl").write_text("".join(tasks[:3]))
    script = re.search(r"```sh\n(.*?)```", (root / "docs/repair.md").read_text(), re.S)[1]
    script = script.replace("path/to/repo", str(pack_folder.parent / "checkout"))
    script = script.replace("--limit 200", f"--limit 40 --python {python}")
    with serving(RepairGame.load([f"{pack}#test"])) as url:
        script = script.replace("--tasks packs/repo", f"--env-url {url} --episodes 1")
        script = script.replace("--install", "")
        script = script.replace("audit repair", "audit repair --role proposer")
        for line in script.splitlines():
            status, out, err = cli(*shlex.split(line, comments=True)[1:])
            assert status == 0, (line, out, err)
    assert len(Path("rows.jsonl").read_text().splitlines()) == 3


def test_a_history_pack_and_an_agents_eval_file_of_version_3_still_open(cli, python, tmp_path):
    stored = shutil.copytree(Path(__file__).with_name("version-3"), tmp_path / "stored")
    (stored / "pack/.venv").symlink_to(python)
    [episode] = Evaluation.load(stored / "agent.json").episodes
    (tmp_path / "fix.patch").write_text(episode.artifacts["patch"])
    assert cli("grade", stored / "pack", episode.task_id, tmp_path / "fix.patch")[0] == 0


@pytest.mark.slow
def test_the_history_and_agent_pages_commands_run(
    cli, root, history_folder, chat_endpoint, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", chat_endpoint.url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    chat_endpoint.answer = lambda request: "SUBMIT"
    pages = ((root / f"docs/{page}.md").read_text() for page in ("history", "agents"))
    script = "".join(re.search(r"```sh\n(.*?)```", page, re.S)[1] for page in pages)
    readme = (root / "README.md").read_text()
    script += re.search(r"```bash\n(.*?)```", readme, re.S)[1]
    for shown, own in {
        "path/to/repo": str(history_folder.parent / "clone"),
        "--install": f"--python {history_folder.parent / 'env'}",
        "shell=true": "shell=true --episodes 1",
        "my-agent --task-file": "cat",
        "view mine.json": "view mine.json --json",
    }.items():
        script = script.replace(shown, own)
    on_a_shell = "repair --tasks packs/ours --option shell=true"
    script += f"sparring collect {on_a_shell} --policy teacher --episodes 2 -o rows.jsonl\n"
    script += (
        f"sparring train {on_a_shell} --option max_turns=3 --model {tiny_model} -o run "
        "--rollouts 2 --set sft_steps=1 --set grpo_steps=1 --set groups_per_step=1 "
        "--set eval_episodes=1 --set trial_rollouts=2 --set max_reply_tokens=400"
    )
    for line in script.splitlines():
        status, out, err = cli(*shlex.split(line)[1:])
        assert status == 0, (line, out, err)
    assert "git apply" in Path("rows.jsonl").read_text()
