import json

import pytest
from repo_hub import Repo

from sparring.client.hub import deploy as deployment


@pytest.fixture
def spaces(repo_hub, url, monkeypatch):
    """The Space's own address is that of a real server."""
    monkeypatch.setattr(deployment, "POLL_SECONDS", 0)
    repo_hub.space_url = url
    return repo_hub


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
        (["team/demo", "--secret=NOT_SET_HERE"], "that is set here"),
        (["team/demo", "--tasks=absent.jsonl"], "not a file"),
    ],
)
def test_a_mistake_changes_nothing(cli, spaces, flags, cause):
    spaces.repos["team/other"] = Repo({}, {"app.py": b"theirs"})
    status, _, err = cli("deploy", *flags)
    assert status == 2 and cause in err
    assert spaces.repos == {"team/other": Repo({}, {"app.py": b"theirs"})}


@pytest.mark.parametrize("stage", ["BUILD_ERROR", "BUILDING"])
def test_a_build_that_fails_or_lasts_is_reported(cli, spaces, stage):
    spaces.stages = [stage]
    status, _, err = cli("deploy", "team/demo", "--wait=0")
    assert status == 1 and stage in err and "Its logs are at" in err
