import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from sparring.client.hub.deploy import image_files


@pytest.fixture(scope="module")
def source(root, tmp_path_factory):
    junk = shutil.ignore_patterns(".*", "runs", "build", "recorded", "*.egg-info", "__pycache__")
    return shutil.copytree(root, tmp_path_factory.mktemp("wheel") / "source", ignore=junk)


@pytest.fixture(scope="module")
def wheel(source):
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", source.parent]
    subprocess.run([*command, source], check=True, capture_output=True)
    with zipfile.ZipFile(next(source.parent.glob("*.whl"))) as archive:
        yield archive


def test_the_wheel_and_a_space_hold_every_module_and_data_file(source, wheel):
    wanted = {path.name for path in source.glob("*.py")} | {"py.typed", "pyproject.toml"}
    wanted |= {"Dockerfile", "LICENSE", "README.md", "constraints.txt", "openenv.yaml"}
    for package in ("cli", "client", "server", "training"):
        wanted |= {path.relative_to(source).as_posix() for path in (source / package).rglob("*.*")}
    held = {name.partition("/")[2] for name in wheel.namelist() if name.startswith("sparring/")}
    adapters = {path.relative_to(source).as_posix() for path in source.glob("adapters/*/*/*")}
    assert held == wanted and wanted | adapters == image_files().keys()


@pytest.mark.slow
def test_the_wheel_plays_and_deploys_outside_the_checkout(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")

    def run(*arguments):
        variables = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        command = [sys.executable, "-P", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True).stdout

    assert bytes(tmp_path) in run("-c", "import sparring; print(sparring.__file__)")
    audit = json.loads(run("-m", "sparring.cli", "audit", "--episodes=1", "--json"))
    taught = [row for row in audit["rows"] if row["player"] == "teacher" and row["success_rate"]]
    assert {row["game"] for row in taught} >= {"debug", "sleuth", "migrate", "support"}
    plan = json.loads(run("-m", "sparring.cli", "deploy", "team/demo", "--dry-run", "--json"))
    assert plan["files"] == [name for name in image_files() if not name.startswith("adapters/")]
