"""A solver's shell: a jail around its own copy of a tree, with the tests' environment."""

import json
import os
import shlex
import socket
import subprocess
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sparring.server.repos.inside.shell import MAX_OUTPUT_BYTES
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.launch import PATIENCE_SECONDS, launch, stop
from sparring.server.repos.running.temporary import temporary_folder
from sparring.server.repos.running.tree import FOLDERS
from sparring.server.repos.running.watchdog import (
    EXITED,
    MAX_WRITTEN_BYTES,
    OUT_OF_TIME,
    Stopped,
    Watchdog,
)
from sparring.server.repos.trees import Changes, Files, TooLarge, WorkingCopy
from sparring.server.sandbox import SandboxFault, jail

COMMAND_SECONDS = 60

# The system's settings cannot be read in the jail.
_GIT_VARIABLES = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
_MAX_ENTRIES, _STOPPING_SECONDS = 100_000, 5


class _Answer(BaseModel):
    """`status` is None for a command that was still running."""

    status: int | None = None
    output: str = ""
    is_clean: bool = False


def import_roots(files: Files) -> list[str]:
    tops = {name.partition("/")[0] for name in files if "/" in name}
    return [*(name for name in ("src", "lib") if name in tops), "."]


def test_variables(interpreter: Interpreter) -> dict[str, str]:
    """With these, a plain `pytest` has the settings that the pack was mined with."""
    options = {"PYTEST_ADDOPTS": shlex.join(interpreter.pytest_args)}
    return dict(interpreter.variables) | (options if interpreter.pytest_args else {})


def _is_over_the_limit(home: Path) -> bool:
    """Of the jail's folders. A folder that hides its entries could hold any amount."""
    waiting, size, entries = [f"{home}/{name}" for name in FOLDERS], 0, 0
    for folder in waiting:
        try:
            if not os.access(folder, os.R_OK | os.X_OK):
                os.chmod(folder, 0o700)
            with os.scandir(folder) as found:
                for entry in found:
                    size, entries = size + entry.stat(follow_symlinks=False).st_size, entries + 1
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
        except OSError:
            return True
        if size > MAX_WRITTEN_BYTES or entries > _MAX_ENTRIES:
            return True
    return False


class _Jail:
    """The process that runs commands. Raises SandboxFault."""

    def __init__(self, interpreter: Interpreter, home: Path, **settings: Any) -> None:
        has_namespaces = jail.is_available() and jail.has_namespaces()
        process, self._control = launch(
            interpreter, home, is_a_shell=True, has_namespaces=has_namespaces, **settings
        )
        self._watchdog = Watchdog(process.pid, [f"{home}/{name}" for name in FOLDERS])
        self.close = weakref.finalize(
            self, self._end, process, self._control, self._watchdog, has_namespaces
        )
        self._control.settimeout(PATIENCE_SECONDS)
        try:
            if jail.is_available():
                self._watchdog.listener = socket.recv_fds(self._control, 1, 1)[1][0]
        except (OSError, IndexError):
            self.close()
            said = (home / "log").read_text(errors="replace")[-500:]
            raise SandboxFault(f"the shell did not start: {said}") from None
        self._watchdog.leave_out_the_worker()

    @staticmethod
    def _end(
        process: "subprocess.Popen[bytes]",
        control: socket.socket,
        watchdog: Watchdog,
        has_namespaces: bool,
    ) -> None:
        stop(process, control, has_namespaces)
        if watchdog.listener is not None:
            os.close(watchdog.listener)

    def _ask(self, command: str | None, seconds: float) -> _Answer:
        self._watchdog.begin()
        try:
            self._control.sendall(json.dumps(command).encode() + b"\n")
            return _Answer.model_validate_json(self._watchdog.read_line(self._control, seconds))
        except (OSError, ValueError):
            raise Stopped(EXITED) from None

    def run(self, command: str, seconds: float) -> tuple[_Answer, str]:
        """With the limit that it hit, if any, as the end of the sentence "The command ..."."""
        try:
            answer = self._ask(command, seconds)
        except Stopped as limit:
            answer = _Answer()
            with suppress(Stopped):
                answer = self._ask(None, _STOPPING_SECONDS)
            return answer, f"ran for over {seconds:g} s" if str(limit) == OUT_OF_TIME else str(
                limit
            )
        return answer, f"printed over {MAX_OUTPUT_BYTES >> 20} MB" if answer.status is None else ""


class Shell:
    """Files last from one command to the next, and processes do not. Raises SandboxFault."""

    def __init__(self, files: Files, interpreter: Interpreter, view: Mapping[str, Any]) -> None:
        folder = temporary_folder()
        self._remove = weakref.finalize(self, folder.cleanup)
        self._home = Path(folder.name)
        self._copy = WorkingCopy(self._home / "repo", files)
        for name in FOLDERS:
            (self._home / name).mkdir()
        self._copy.create()
        self._interpreter = replace(
            interpreter, variables=_GIT_VARIABLES | test_variables(interpreter)
        )
        roots = [str(self._copy.folder / root) for root in import_roots(files)]
        self._settings = {"view": view, "import_roots": roots}
        self._jail: _Jail | None = None

    def run(self, command: str, seconds: float = COMMAND_SECONDS) -> str:
        """What the solver is told."""
        self._jail = self._jail or _Jail(self._interpreter, self._home, **self._settings)
        answer, limit = self._jail.run(command, seconds)
        if not answer.is_clean:
            self._jail.close()
            self._jail = None
        # A replay has another folder, and paths from the top work just as well.
        output = answer.output.replace(f"{self._copy.folder}/", "./").rstrip()
        output = output.replace(str(self._copy.folder), ".")
        if limit:
            return f"{output}\n[The command {limit}, and was ended.]".lstrip("\n")
        if answer.status:
            return f"{output}\n[Exit status {answer.status}]".lstrip("\n")
        return output or "[No output]"

    def changes(self) -> Changes:
        """Raises TooLarge."""
        if _is_over_the_limit(self._home):
            raise TooLarge(
                f"leaves over {MAX_WRITTEN_BYTES >> 30} GB or {_MAX_ENTRIES:,} files on the disk"
            )
        return self._copy.changes()

    def close(self) -> None:
        if self._jail:
            self._jail.close()
        with suppress(RecursionError):
            self._remove()
