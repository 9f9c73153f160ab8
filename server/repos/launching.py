"""Starts a worker's process, with nothing of the server's environment."""

import os
import pickle
import socket
import subprocess
from collections.abc import Mapping
from pathlib import Path

from sparring.server.sandbox import jail

_MAX_DATA_BYTES, _MAX_FILE_BYTES, _ORPHAN_SECONDS = 4 << 30, 64 << 20, 1_200
_SCRIPT = Path(__file__).parent / "inside" / "main.py"


def _environment(python: str, scratch: Path) -> dict[str, str]:
    return {
        "PATH": f"{os.path.dirname(python)}:/usr/bin:/bin",
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "HYPOTHESIS_STORAGE_DIRECTORY": str(scratch),
        "PYTHONUSERBASE": os.path.expanduser("~/.local"),
        "PYTHONHASHSEED": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "MALLOC_ARENA_MAX": "1",
    } | {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}


def launch(
    python: str, home: Path, visible: Mapping[str, list[str]], **settings: object
) -> "tuple[subprocess.Popen[bytes], socket.socket]":
    """`home` holds the workspace, `repo`, and the scratch folder, `tmp`. It gets a `log`."""
    # pytest would look for settings in the folders above, and may not read them.
    (home / "pytest.ini").touch()
    settings |= {
        "readable": [*visible["readable"], str(home / "repo"), str(home / "pytest.ini")],
        "listable": [*visible["listable"], str(home)],
        "is_jailed": jail.is_available(),
        "memory_bytes": _MAX_DATA_BYTES,
        "file_bytes": _MAX_FILE_BYTES,
        "orphan_seconds": _ORPHAN_SECONDS,
    }
    (home / "settings").write_bytes(pickle.dumps(settings, 4))
    control, theirs = socket.socketpair()
    with theirs, open(home / "settings") as given, open(home / "log", "w") as log:
        process = subprocess.Popen(
            [python, _SCRIPT, str(theirs.fileno())],
            env=_environment(python, home / "tmp"),
            pass_fds=[theirs.fileno()],
            stdin=given,
            stdout=log,
            stderr=log,
            cwd=home / "repo",
            start_new_session=True,
        )
    return process, control
