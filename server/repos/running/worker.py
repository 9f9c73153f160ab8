"""The server's handle on one confined pytest process that has collected a repository's tests."""

import contextlib
import json
import os
import pickle
import secrets
import shutil
import signal
import socket
import subprocess
import threading
import weakref
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from sparring.server.repos.inside.bodies import Body
from sparring.server.repos.repository import Edits, Repository, copy_files
from sparring.server.repos.running.reports import (
    Collected,
    Ending,
    Failure,
    Job,
    Report,
    Result,
    repeatable,
)
from sparring.server.repos.running.temporary import temporary_folder
from sparring.server.repos.running.watchdog import EXITED, Stopped, Watchdog
from sparring.server.sandbox import jail

_MAX_DATA_BYTES, _MAX_FILE_BYTES, _ORPHAN_SECONDS = 4 << 30, 64 << 20, 1_200
_SCRIPT = Path(__file__).parents[1] / "inside" / "main.py"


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


MAX_COLLECTION_SECONDS = 120

_PATIENCE_SECONDS = 30


class CollectionFailed(Exception):
    """The message is what pytest printed, or why it was ended."""


class WorkerLost(Exception):
    """It was gone before the job began, which is not the doing of that job's code."""


def _is_alive(process: psutil.Process) -> bool:
    return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)


def _destroy(process: "subprocess.Popen[bytes]", home: TemporaryDirectory[str]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    with contextlib.suppress(RecursionError):
        home.cleanup()


class Worker:
    """It has a workspace of its own, and runs one job at a time. Raises CollectionFailed."""

    def __init__(
        self,
        repository: Repository,
        python: str,
        visible: Mapping[str, list[str]],
        edits: Edits,
        *,
        is_hollow: bool = False,
        traces_imports: bool = False,
        test_files: Collection[str] = (),
        seconds: float = MAX_COLLECTION_SECONDS,
    ) -> None:
        home = temporary_folder()
        self._repository, self._home = repository, Path(home.name).resolve()
        self._workspace, self._scratch = self._home / "repo", self._home / "tmp"
        self._scratch.mkdir()
        copy_files(repository.folder, repository.files, self._workspace)
        self._written: Edits = {}
        self._write(edits)
        roots = [str(self._workspace / root) for root in repository.import_roots]
        settings = {"is_hollow": is_hollow, "traces_imports": traces_imports}
        self._process, self._control = launch(
            python, self._home, visible, import_roots=roots, test_files={*test_files}, **settings
        )
        self._control.settimeout(_PATIENCE_SECONDS)
        self._is_reused = is_hollow
        self._spare: tuple[socket.socket, psutil.Process] | None = None
        self._preparing: threading.Thread | None = None
        self._destroy = weakref.finalize(self, _destroy, self._process, home)
        self._watchdog = Watchdog(self._process.pid)
        try:
            self.collected = self._collect(seconds)
        except BaseException:
            self.close()
            raise

    def _collect(self, seconds: float) -> Collected:
        try:
            if jail.is_available():
                self._watchdog.listener = socket.recv_fds(self._control, 1, 1)[1][0]
            return Collected.model_validate(self._read(self._control, seconds))
        except (Stopped, ValueError, IndexError, OSError) as error:
            printed = (self._home / "log").read_text(errors="replace").strip()[-1_500:]
            why = f"it {error}" if isinstance(error, Stopped) else f"it {EXITED}"
            text = printed if printed and why.endswith(EXITED) else why
            raise CollectionFailed(repeatable(text, str(self._home))) from None

    def _read(self, channel: socket.socket, seconds: float, key: bytes = b"") -> Any:
        line = self._watchdog.read_line(channel, seconds)
        if not line.startswith(key):
            raise Stopped("wrote to the test runner's own channel")
        try:
            return json.loads(line[len(key) :].replace(f"{self._workspace}/".encode(), b""))
        except (ValueError, RecursionError):
            raise Stopped("wrote to the test runner's own channel") from None

    def _write(self, edits: Edits) -> None:
        for name in {*edits, *self._written}:
            if edits.get(name) != self._written.get(name):
                text, encoding = self._repository.text(name, edits), self._repository.encoding(name)
                (self._workspace / name).write_text(text, encoding, errors="backslashreplace")
        self._written = dict(edits)

    @property
    def is_open(self) -> bool:
        return self._destroy.alive

    def run(self, job: Job, edits: Edits, bodies: Sequence[Body] = ()) -> Report:
        """The workspace holds `edits` meanwhile. Raises WorkerLost."""
        self._wait_until_prepared()
        channel, child = self._take_child()
        self._write(edits)
        key, report = secrets.token_hex(16).encode(), Report()
        message = vars(job) | {"tests": list(job.tests), "key": key, "bodies": bodies}
        message["orphan_seconds"] = 2 * int(sum(job.tests.values())) + _PATIENCE_SECONDS
        with channel:
            try:
                channel.settimeout(_PATIENCE_SECONDS)
                channel.sendall(pickle.dumps(message, 4))
                self._listen(channel, key, job, report)
            except (Stopped, ValueError, OSError) as error:
                problem = str(error) if isinstance(error, Stopped) else EXITED
                report.ending = Ending(problem=problem)
                for test in list(job.tests)[len(report.results) :][:1]:
                    failure = Failure(error="Stopped", message=f"The code {problem}.")
                    report.results[test] = Result(outcome="stopped", failure=failure)
            finally:
                with contextlib.suppress(psutil.Error):
                    child.kill()
                self._preparing = threading.Thread(target=self._prepare, daemon=True)
                self._preparing.start()
        return report

    def _wait_until_prepared(self) -> None:
        if self._preparing and self._preparing is not threading.current_thread():
            self._preparing.join()

    def _take_child(self) -> tuple[socket.socket, psutil.Process]:
        spare, self._spare = self._spare, None
        if spare and not (self._process.poll() is None and _is_alive(spare[1])):
            self.close()
        if not self.is_open:
            raise WorkerLost
        return spare or self._fork()

    def _fork(self) -> tuple[socket.socket, psutil.Process]:
        self._watchdog.begin(None)
        channel, theirs = socket.socketpair()
        try:
            with theirs:
                socket.send_fds(self._control, [b"F"], [theirs.fileno()])
            child = psutil.Process(self._read(self._control, _PATIENCE_SECONDS))
            if child.ppid() != self._process.pid:
                raise Stopped(EXITED)
        except (Stopped, OSError, ValueError, TypeError, psutil.Error):
            self.close()
            raise WorkerLost from None
        self._watchdog.pid = child.pid
        return channel, child

    def _listen(self, channel: socket.socket, key: bytes, job: Job, report: Report) -> None:
        for test, seconds in [*job.tests.items(), ("", _PATIENCE_SECONDS)]:
            message = self._read(channel, seconds, key)
            if not test or "outcome" not in message:
                report.ending = Ending.model_validate(message)
                if test and not (report.failing or report.ending.problem):
                    raise Stopped(EXITED)
                return
            result = report.results[test] = Result.model_validate(message)
            if result.failure:
                text = repeatable(result.failure.message, str(self._home))
                result.failure = result.failure.model_copy(update={"message": text})

    def _prepare(self) -> None:
        """For the next job. If any process or file of the last cannot be removed, there is none."""
        try:
            self._control.sendall(b"R")
            if self._read(self._control, _PATIENCE_SECONDS) is not True:
                raise Stopped("left a process behind")
            for path in self._scratch.iterdir():
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            self._spare = self._fork() if self._is_reused else None
        except (Stopped, OSError, RecursionError, WorkerLost):
            self.close()

    def close(self) -> None:
        self._wait_until_prepared()
        if self.is_open:
            self._destroy()
            self._control.close()
            if self._watchdog.listener is not None:
                os.close(self._watchdog.listener)
