import re
import shlex
import shutil
from pathlib import Path

import pytest

from sparring.server.games.repair.game import RepairGame
from sparring.server.games.session import Session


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
