"""Temporary folders that go away however the process ends. They hold copies of users' code."""

import fcntl
import os
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

_PREFIX = "sparring-run-"
# It waits for its input to close, which even SIGKILL does. Tests may still be writing then.
_REMOVER = """
trap '' HUP INT TERM; read _
for wait in 0 1 5; do sleep $wait; chmod -R u+rwx "$1"; rm -rf "$1" && break; done
"""

_lock = threading.Lock()
_roots: dict[int, "tuple[Path, subprocess.Popen[bytes]]"] = {}


def _remover(folder: Path, stdin: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        ["/bin/sh", "-c", _REMOVER, "sh", folder],
        env={"PATH": os.defpath},
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )


def temporary_roots() -> list[Path]:
    """Those of every Sparring process on this machine."""
    return list(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"))


def _remove_abandoned() -> None:
    """A power cut, or a kill of the remover too, leaves a folder whose lock nobody holds."""
    for folder in temporary_roots():
        with suppress(OSError):
            descriptor = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(descriptor).st_uid == os.getuid():
                    _remover(folder, subprocess.DEVNULL).wait()
            finally:
                os.close(descriptor)


def _new_root() -> "tuple[Path, subprocess.Popen[bytes]]":
    _remove_abandoned()
    # It gets its name only when it is locked, or another process could take it for abandoned.
    draft = Path(tempfile.mkdtemp()).resolve()
    fcntl.flock(os.open(draft, os.O_DIRECTORY), fcntl.LOCK_EX)
    root = draft.rename(draft.with_name(_PREFIX + draft.name.removeprefix("tmp")))
    return root, _remover(root, subprocess.PIPE)


def temporary_folder() -> "tempfile.TemporaryDirectory[str]":
    with _lock:
        if os.getpid() not in _roots or not _roots[os.getpid()][0].exists():
            _roots[os.getpid()] = _new_root()
        root, _ = _roots[os.getpid()]
    return tempfile.TemporaryDirectory(prefix="", dir=root, ignore_cleanup_errors=True)
