import subprocess
import sys

import pytest


@pytest.fixture
def install(root, tmp_path):
    def install(*requirements, pinned=True):
        if not (tmp_path / "venv").exists():
            subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
        pins = ["--constraint", root / "constraints.txt"] * pinned
        pip = [tmp_path / "venv/bin/pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, *pins, *requirements], check=True)
        return tmp_path / "venv/bin"

    return install
