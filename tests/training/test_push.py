"""What `sparring push` makes public, against a Hub on loopback."""

import json
import shutil

import pytest
from repo_hub import Repo

from sparring import Space
from sparring.server.games.desk.game import load_desk
from sparring.server.games.support.game import SupportGame
from sparring.shipped import WEIGHT_FILES
from sparring.training.reporting import hub
from sparring.training.settings import Settings


@pytest.fixture
def run(root, tmp_path):
    """A run on built-in tasks, as the first release stored it."""
    stored = root / "tests/fixtures/version-1"
    folder = shutil.copytree(stored / "train", tmp_path / "run")
    (folder / "adapters/solver").mkdir(parents=True)
    for name in WEIGHT_FILES:
        shutil.copy(stored / "grpo/checkpoints/5/trainer" / name, folder / "adapters/solver")
    return folder


@pytest.mark.parametrize("changed", ["episodes.jsonl", "eval/final.json"])
def test_a_run_that_met_own_tasks_is_private_unless_the_user_says_public(
    cli, repo_hub, run, changed
):
    assert cli("push", run, "team/built-in")[0] == 0
    (run / changed).write_text((run / changed).read_text().replace("builtin:", "mine:"))
    assert "team/own is private" in cli("push", run, "team/own")[2]
    assert cli("push", run, "team/shared", "--public")[0] == 0
    assert [repo.is_private for repo in repo_hub.repos.values()] == [False, True, False]

    repo_hub.repos["team/open"] = Repo({})
    status, _, err = cli("push", run, "team/open", "--force")
    assert status == 2 and "--public" in err and not repo_hub.repos["team/open"].files


def test_no_credential_that_an_old_run_stored_is_uploaded(cli, repo_hub, run):
    final = json.loads((run / "eval/final.json").read_bytes())
    final["policies"]["solver"]["request_fields"] = {"api_key": "hunter2", "x": "hunter2"}
    (run / "eval/final.json").write_text(json.dumps(final))
    record = json.loads((run / "run.json").read_bytes())
    (run / "run.json").write_text(json.dumps(record | {"env_url": "http://me:hunter2@host"}))
    assert cli("push", run, "team/a")[0] == 0
    files = repo_hub.repos["team/a"].files
    assert "run/eval/final.json" in files and b"hunter2" not in b"".join(files.values())


def test_own_tasks_are_known_before_a_run_starts(serving, root):
    with serving([SupportGame(), load_desk(f"desk:{root}/examples/library_desk.py")]) as url:
        space = Space(url)

        def draws_own_tasks(game, **options):
            settings = Settings.from_preset("cpu", space.game(game), options=options)
            return hub.draws_own_tasks(space, settings)

        assert not draws_own_tasks("support") and not draws_own_tasks("support", tools=True)
        assert draws_own_tasks("library")
