"""What enters a pack, and that no failure costs a user the pack or leaves their code behind."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from tiny_repo import write

from sparring.errors import UsageError
from sparring.server.repos.manifest import read_tasks
from sparring.server.repos.mining import checkout, filling, pipeline
from sparring.server.repos.tasks import RepairTask

CALC = {
    "calc/__init__.py": "def double(x):\n    return x * 2\n",
    "tests/test_calc.py": "from calc import double\ndef test_double(): assert double(3) == 6\n",
}
PRIVATE = dict.fromkeys([".env", "credentials.json", "deploy.pem", "tests/.env"], "secret")


def git(folder, *arguments):
    subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True)


def selected(folder, *include):
    return {file.as_posix() for file in checkout.select(folder, include).files}


def test_a_checkout_gives_what_git_tracks_and_what_its_build_made(tmp_path):
    (tmp_path / "outside").write_text("secret")
    tracked = CALC | {"tests/data/.rates": "2", ".gitignore": "*.so\n_version.py\n", "gone": ""}
    repo = write(tmp_path / "repo", tracked)
    links = {"out": "../outside", "settings": ".env", "up": "..", "here": ".", "loop": "loop"}
    for name, target in (links | {"rates": "tests/data/.rates", "data": "tests/data"}).items():
        (repo / name).symlink_to(target)
    git(repo, "init")
    git(repo, "add", ".")
    built = {"calc/_version.py": "", "calc/_fast.abi3.so": ""}
    write(repo, PRIVATE | built | {".git/info/exclude": "notes", "notes": "", "new.py": ""})
    (repo / "calc/version.py").symlink_to("../.env")
    (repo / "gone").unlink()
    expected = {*tracked, *built, "rates", "data/.rates"} - {"gone"}
    assert selected(repo) == expected
    selection = checkout.select(repo)
    assert set(map(str, selection.built)) == {*built}
    assert set(map(str, selection.left_out)) == {*links, "new.py", "calc/version.py"}
    assert selected(repo, "*.pem", "notes") == expected | {"deploy.pem", "notes"}
    assert selected(repo / "calc") == {"__init__.py", "_version.py", "_fast.abi3.so"}
    for pattern, cause in [("nothing", "matches no file"), ("../outside", "inside the repository")]:
        with pytest.raises(UsageError, match=cause):
            selected(repo, pattern)


def test_a_plain_folder_gives_its_tests_data_but_no_secret_and_no_link_out(tmp_path):
    (tmp_path / "outside").write_text("secret")
    data = {"tests/data/.rates": "2", "tests/server.pem": "", "calc/secrets.py": ""}
    repo = write(tmp_path / "repo", CALC | PRIVATE | data)
    (repo / "out").symlink_to("../outside")
    (repo / "settings").symlink_to(".env")
    assert selected(repo) == {*CALC, *data}


@pytest.fixture
def mine(cli, python, tmp_path):
    repo, out = write(tmp_path / "repo", CALC), tmp_path / "pack"
    return lambda *flags: cli("mine", repo, "-o", out, "--python", python, "--limit=2", *flags)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_pack_stays_until_the_same_job_or_a_whole_new_one_replaces_it(
    mine, tmp_path, monkeypatch
):
    pack = write(tmp_path / "pack", {"sparring-pack.json.part": "{"})
    assert mine("--split=test")[0] == mine("--split=test")[0] == 0
    before = contents(pack)
    status, _, err = mine()
    assert status == 2 and "split was 'test', and is now 'function'" in err

    write(tmp_path / "repo", {"conftest.py": "import nowhere"})
    assert mine("--force")[0] == 2 and contents(pack) == before
    (tmp_path / "repo/conftest.py").unlink()

    def full_disk(folder, tasks):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(filling, "write_tasks", full_disk)
        status, _, err = mine("--force", "--split=train")
    assert status and "No space left" in err and before.items() <= contents(pack).items()
    status, out, _ = mine("--force", "--split=train", "--json")
    assert json.loads(out)["splits"] == {"train": len(read_tasks(pack, RepairTask))}
    assert contents(pack).keys() == before.keys()


@pytest.mark.parametrize("kills_the_remover", [False, True])
def test_a_kill_leaves_no_copy_in_the_temporary_folder(tmp_path, kills_the_remover):
    script = """if 1:
        import os, runpy, sys
        module = runpy.run_path(sys.argv[1])
        folder = module["temporary_folder"]()
        open(folder.name + "/code.py", "w").close()
        print(module["_roots"][os.getpid()][1].pid, flush=True)
        sys.stdin.read()
    """
    command = [
        sys.executable,
        "-c",
        script,
        Path(pipeline.__file__).parents[1] / "running/temporary.py",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {"TMPDIR": tmp_path}}
    with subprocess.Popen(command, **pipes) as process:
        remover = int(process.stdout.readline())
        subprocess.run(command, input=b"", stdout=subprocess.DEVNULL, env=pipes["env"], check=True)
        assert len(list(tmp_path.rglob("code.py"))) >= 1  # A living process keeps its folder.
        if kills_the_remover:
            os.kill(remover, signal.SIGKILL)
        process.kill()
    if kills_the_remover:
        subprocess.run(command, input=b"", stdout=subprocess.DEVNULL, env=pipes["env"], check=True)
    for _ in range(600):
        if not os.listdir(tmp_path):
            break
        time.sleep(0.05)
    assert not os.listdir(tmp_path)
