"""Starts and ends a jailed process that has a repository's Python and a home of its own."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.sandbox import jail

PATIENCE_SECONDS = 30

_MAX_DATA_BYTES, _MAX_FILE_BYTES, _ORPHAN_SECONDS = 4 << 30, 256 << 20, 1_200
_SCRIPT = Path(__file__).resolve().parents[1] / "inside" / "main.py"


def _environment(interpreter: Interpreter, scratch: str) -> dict[str, str]:
    """It has nothing of the server's own but the path to its libraries."""
    inherited = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    defaults = {
        "PATH": f"{os.path.dirname(interpreter.executable)}:/usr/bin:/bin",
        "HOME": scratch,
        "HYPOTHESIS_STORAGE_DIRECTORY": scratch,
        "PYTHONUSERBASE": os.path.expanduser("~/.local"),
        "PYTHONHASHSEED": "0",
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "MALLOC_ARENA_MAX": "1",
    }
    fixed = {"TMPDIR": scratch, "PYTHONDONTWRITEBYTECODE": "1"}
    return inherited | defaults | dict(interpreter.variables) | fixed


def launch(
    interpreter: Interpreter, home: Path, **settings: object
) -> "tuple[subprocess.Popen[bytes], socket.socket]":
    # pytest would look for settings in the folders above, and may not read them.
    (home / "pytest.ini").touch()
    (home / "root").mkdir(exist_ok=True)
    settings |= {
        "home": str(home),
        "pytest_args": list(interpreter.pytest_args),
        "is_jailed": jail.is_available(),
        "memory_bytes": _MAX_DATA_BYTES,
        "file_bytes": _MAX_FILE_BYTES,
        "orphan_seconds": _ORPHAN_SECONDS,
    }
    (home / "settings").write_bytes(pickle.dumps(settings, 4))
    scratch = "/tmp" if settings["has_namespaces"] else f"{home}/tmp"
    control, theirs = socket.socketpair()
    with theirs, open(home / "settings") as given, open(home / "log", "w") as log:
        process = subprocess.Popen(
            [interpreter.executable, _SCRIPT, str(theirs.fileno())],
            env=_environment(interpreter, scratch),
            pass_fds=[theirs.fileno()],
            stdin=given,
            stdout=log,
            stderr=log,
            cwd=home / "repo",
            start_new_session=True,
        )
    return process, control


def stop(process: "subprocess.Popen[bytes]", control: socket.socket, has_namespaces: bool) -> None:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        control.shutdown(socket.SHUT_RDWR)
        if has_namespaces:  # It exits once every process in them is gone.
            process.wait(PATIENCE_SECONDS)
    if process.returncode is None or not has_namespaces:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    control.close()


def destroy(
    process: "subprocess.Popen[bytes]",
    control: socket.socket,
    home: TemporaryDirectory[str],
    has_namespaces: bool,
) -> None:
    stop(process, control, has_namespaces)
    with contextlib.suppress(RecursionError):
        home.cleanup()
