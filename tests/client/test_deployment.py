"""`sparring deploy`, against a Hub on loopback."""

import json
import shutil

import pytest
from repo_hub import Repo

from sparring.client.hub import deploy as deployment
from sparring.server.games.support.game import SupportGame
from sparring.shipped import BUILT_IN_MARK, EPISODES, WEIGHT_FILES


@pytest.fixture(scope="module")
def url(serving):
    with serving(SupportGame()) as address:
        yield address


@pytest.fixture
def spaces(repo_hub, url, monkeypatch):
    """The Space's own address is that of a real server."""
    monkeypatch.setattr(deployment, "POLL_SECONDS", 0)
    repo_hub.space_url = url
    return repo_hub


@pytest.fixture(autouse=True)
def checkout(root, tmp_path, monkeypatch, request):
    """A stand-in for the checkout, with one small adapter, so that an upload takes no time."""
    if "dry_run" in request.node.name:
        return root
    folder = tmp_path / "checkout"
    adapter = folder / "adapters/debug/solver"
    shutil.copytree(root / "adapters/debug/solver", adapter, ignore=lambda *_: [WEIGHT_FILES[1]])
    (adapter / WEIGHT_FILES[1]).write_bytes(b"weights")
    (folder / "server/games").mkdir(parents=True)
    for name in ("pyproject.toml", "README.md", "Dockerfile", "app.py", "server/games/registry.py"):
        shutil.copy(root / name, folder / name)
    monkeypatch.setattr(deployment, "_ROOT", folder)
    return folder


@pytest.fixture
def pack(root, tmp_path):
    return shutil.copytree(root / "tests/repos/version-1", tmp_path / "calc")


def test_it_creates_a_space_and_then_updates_it(cli, spaces, url, tmp_path, monkeypatch):
    (tmp_path / "mine.jsonl").write_text("{}")
    monkeypatch.setenv("MY_SECRET", "hunter2")
    spaces.stages = ["BUILDING", "APP_STARTING", "RUNNING"]
    flags = ["--tasks", tmp_path / "mine.jsonl", "--var=SPARRING_MODEL=a/b", "--secret=MY_SECRET"]
    status, out, err = cli("deploy", "team/demo", *flags)
    assert status == 0 and f"Sparring is at {url}" in out and "building" in err
    space = spaces.repos["team/demo"]
    assert space.created_with["sdk"] == "docker" and space.secrets == {"MY_SECRET": "hunter2"}
    assert space.variables == {
        "SPARRING_MODEL": "a/b",
        "SPARRING_EXTRAS": "train",
        "SPARRING_TASKS": "tasks/mine.jsonl",
    }
    assert {"Dockerfile", "app.py", "tasks/mine.jsonl"} < space.files.keys()
    assert "hunter2" not in out + err

    space.files |= {"server/old.py": b"", "notes.md": b"mine"}
    assert cli("deploy", "team/demo")[0] == 0
    assert "server/old.py" not in space.files and "notes.md" in space.files


def test_a_dry_run_sends_nothing_and_lists_only_the_app(cli, spaces):
    files = json.loads(cli("deploy", "team/demo", "--dry-run", "--json")[1])["files"]
    folders = {name.partition("/")[0] for name in files if "/" in name}
    assert folders == {"adapters", "cli", "client", "server", "training"}
    assert "adapters/debug/solver/adapter_model.safetensors" in files and not spaces.repos
    assert not any(name.startswith(".") or "__pycache__" in name for name in files)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["demo"], "OWNER/NAME"),
        (["team/other"], "holds another app"),
        (["team/demo", "--var=SPARRING_TOKEN=x"], "--secret"),
        (["team/demo", "--var=SPARRING_ANSWER_KEY=x"], "--secret"),
        (["team/demo", "--var=SPARRING_ENDPOINT=m=https://me:hunter2@example.com/v1"], "--secret"),
        (["team/demo", "--public", "--private"], "not both"),
        (["team/other", "--force", "--tasks=hf://datasets/team/own", "--secret=A=b"], "--public"),
        (["team/other", "--force", "--var=SPARRING_RESULTS=team/run"], "--public"),
        (["team/demo", "--secret=NOT_SET_HERE"], "that is set here"),
        (["team/demo", "--tasks=absent.jsonl"], "not a file"),
    ],
)
def test_a_mistake_changes_nothing(cli, spaces, flags, cause):
    spaces.repos["team/other"] = Repo({}, {"app.py": b"theirs"})
    status, _, err = cli("deploy", *flags)
    assert status == 2 and cause in err and "hunter2" not in err
    assert spaces.repos == {"team/other": Repo({}, {"app.py": b"theirs"})}


@pytest.mark.parametrize("stage", ["BUILD_ERROR", "BUILDING"])
def test_a_build_that_fails_or_lasts_is_reported(cli, spaces, stage):
    spaces.stages = [stage]
    status, _, err = cli("deploy", "team/demo", "--wait=0")
    assert status == 1 and stage in err and "Its logs are at" in err


def test_own_tasks_are_private_unless_the_user_says_public(cli, spaces, pack):
    assert cli("deploy", "team/built-in", "--tasks=builtin")[0] == 0
    assert "The Space is private" in cli("deploy", "team/own", "--tasks", pack)[1]
    assert cli("deploy", "team/shared", "--tasks", pack, "--public")[0] == 0
    assert [repo.is_private for repo in spaces.repos.values()] == [False, True, False]

    status, _, err = cli("deploy", "team/built-in", "--tasks", pack)
    assert status == 2 and "--public" in err
    assert not any(name.startswith("tasks/") for name in spaces.repos["team/built-in"].files)
    assert cli("deploy", "team/built-in", "--tasks", pack, "--public")[0] == 0


def test_an_adapter_of_the_users_own_is_private_and_loses_its_held_out_episodes(
    cli, spaces, checkout, root
):
    (checkout / "adapters/debug/solver" / BUILT_IN_MARK).unlink()
    stored = json.loads((root / "tests/fixtures/version-1/train/eval/final.json").read_bytes())
    assert stored["episodes"][0]["tags"]["split"] == "test"
    (checkout / "adapters/debug/solver" / EPISODES).write_text(json.dumps(stored["episodes"][0]))
    assert cli("deploy", "team/demo")[0] == 0
    space = spaces.repos["team/demo"]
    assert space.is_private and f"adapters/debug/solver/{EPISODES}" not in space.files


def test_a_pack_sends_its_own_files_and_follows_no_link_out(cli, spaces, pack, tmp_path):
    (tmp_path / "deploy.pem").write_text("made-up secret")
    (pack / "repo/link.py").symlink_to(tmp_path / "deploy.pem")
    (pack / "repo/.coveragerc").write_text("")
    (pack / ".env").write_text("made-up secret")
    assert cli("deploy", "team/demo", "--tasks", pack)[0] == 0
    files = spaces.repos["team/demo"].files
    assert {"tasks/calc/repo/calc.py", "tasks/calc/repo/.coveragerc"} < files.keys()
    assert b"made-up secret" not in files.values()


def test_a_released_space_is_recognised_and_loses_what_is_no_longer_named(cli, spaces, pack, root):
    released = (root / "tests/client/released-space.txt").read_text().split()
    files = dict.fromkeys([*released, "tasks/old/repo/a.py", "tasks/old.jsonl", "notes.md"], b"")
    space = spaces.repos["team/demo"] = Repo({"visibility": "private"}, files)
    status, out, _ = cli("deploy", "team/demo", "--tasks", pack, "--json")
    assert status == 0
    assert {"tasks/old", "tasks/old.jsonl", "adapters/support/agent"} < {
        *json.loads(out)["removed"]
    }
    left = space.files.keys() - set(json.loads(out)["files"])
    assert {name for name in left if "/" in name} == set() and "notes.md" in left

    assert cli("deploy", "team/demo", "--var=SPARRING_TASKS=tasks/calc#test")[0] == 0
    assert "tasks/calc/tasks.jsonl" in space.files
    assert "Removed tasks/calc" in cli("deploy", "team/demo")[2]
    assert not any(name.startswith("tasks/") for name in space.files)
    assert space.variables["SPARRING_TASKS"] == "builtin"


def test_the_answer_key_goes_as_a_secret_and_no_error_quotes_one(cli, spaces, monkeypatch):
    monkeypatch.setenv("SPARRING_ANSWER_KEY", "made-up-key")
    _, out, err = cli("deploy", "team/demo", "--secret=SPARRING_ANSWER_KEY", "--json")
    assert spaces.repos["team/demo"].secrets == {"SPARRING_ANSWER_KEY": "made-up-key"}
    assert "made-up-key" not in out + err

    spaces.refuses_secrets = True
    status, _, err = cli("deploy", "team/demo", "--secret=OTHER=hunter2")
    assert status == 1 and "bad secret" in err and "hunter2" not in err


@pytest.mark.parametrize("has_landlock", [True, False])
def test_a_space_serves_the_rest_where_packs_cannot_be_isolated(
    cli, pack, monkeypatch, has_landlock
):
    served = []
    monkeypatch.setenv("SPACE_ID", "team/demo")
    monkeypatch.setattr("sparring.server.sandbox.jail.is_available", lambda: has_landlock)
    monkeypatch.setattr("sparring.server.app.serve", lambda *given, **_: served.extend(given[2]))
    err = cli("serve", "--tasks=builtin", "--tasks", pack)[2]
    assert served == (["builtin", str(pack)] if has_landlock else ["builtin"])
    assert ("no Landlock" in err) != has_landlock
