"""Runs an outside agent program in a task's checkout, where it cannot read the answer."""

import glob
import os
import re
import shlex
import sys
import sysconfig
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from sparring import answer_key
from sparring.errors import UsageError
from sparring.server.repos.checkouts import PROMPT_FILE, PYTHON_FILE, check_out
from sparring.server.repos.problems import AnyPack, Problem
from sparring.server.repos.running.interpreter import copies_in
from sparring.server.repos.running.temporary import temporary_folder, temporary_roots
from sparring.server.repos.trees import Changes, TooLarge
from sparring.server.sandbox import SandboxFault, hiding, jail

AGENT_SECONDS = 900.0

_KEPT_LOG_BYTES = 100_000
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SERVER_VARIABLES = (answer_key.VARIABLE, "SPARRING_TOKEN", "SPARRING_HF_TOKEN", "SPARRING_TASKS")
_CANNOT_RUN = (126, 127)
_NO_SUCH_PROGRAM = re.compile(r"^\S*python[\d.]*: (?:can't open file|No module named)")
_OTHER_ENVIRONMENTS = """
    /usr /usr/local ~/.local ~/.pyenv/versions/* ~/.local/share/uv/tools/* ~/.local/pipx/venvs/*
    ~/.local/share/pipx/venvs/* ~/.virtualenvs/* ~/.cache/pypoetry/virtualenvs/* ~/*conda*/envs/*
"""


@dataclass(frozen=True)
class Attempt:
    """`status` is None if its time ran out. `excess` completes "The patch ...", if it is so."""

    changes: Changes
    log: str
    status: int | None
    seconds: float
    excess: str = ""


def _ends_of(log: IO[bytes]) -> str:
    size, half = log.seek(0, os.SEEK_END), _KEPT_LOG_BYTES // 2
    start = os.pread(log.fileno(), half, 0)
    end = os.pread(log.fileno(), half, max(size - half, half))
    gap = f"\n[{size - 2 * half:,} bytes are left out]\n".encode() if size > 2 * half else b""
    return _COLOUR.sub("", (start + gap + end).decode(errors="replace"))


@dataclass(frozen=True)
class Agent:
    """It is kept from the `packs` and from the files in `hidden`, but may read those in `reads`."""

    command: str
    seconds: float
    packs: Sequence[AnyPack]
    hidden: Collection[Path] = ()
    reads: Collection[Path] = ()

    def __post_init__(self) -> None:
        if not self.command.strip():
            raise UsageError("--agent needs a command")
        if not jail.is_available():
            raise UsageError(
                "this system has no Landlock (Linux 6.2 or later), so an agent could read the "
                "answers. Run it elsewhere, between `sparring checkout` and `sparring grade`"
            )
        if missing := next((path for path in self.reads if not path.exists()), None):
            raise UsageError(f"--agent-reads: there is no {missing}")

    @cached_property
    def _originals(self) -> set[Path]:
        """The packs, and the checkouts that they were mined from or now lie in."""
        found = {Path(one) for pack in self.packs for one in pack.manifest.checkouts}
        for pack in self.packs:
            found.add(pack.folder)
            if not pack.manifest.checkouts:  # Before version 3, a pack did not record them.
                above = (*pack.folder.parents, Path.cwd())
                found.update(one for one in above if (one / ".git").exists() and one != Path.home())
        return found

    @cached_property
    def _environments(self) -> set[Path]:
        """Those that must work though they may lie in a hidden folder."""
        found = {Path(sys.prefix), *(one for p in self.packs for one in p.interpreter.prefixes)}
        settings = (path for folder in self._originals for path in folder.glob("*/pyvenv.cfg"))
        return (found | {path.parent for path in settings}) - self._originals

    def _programs(self) -> Iterator[Path]:
        """Folders that hold what the command may run."""
        yield from map(Path, os.get_exec_path())
        with suppress(ValueError):
            for word in shlex.split(self.command):
                places = (Path(folder, os.path.expanduser(word)) for folder in os.get_exec_path())
                for path in filter(os.path.isfile, places):
                    yield from (path.parent, path.resolve().parent)

    @cached_property
    def _libraries(self) -> set[Path]:
        """The folders in which a package is likely to be installed."""
        patterns = map(os.path.expanduser, _OTHER_ENVIRONMENTS.split())
        prefixes = {Path(found) for pattern in patterns for found in glob.glob(pattern)}
        prefixes |= {*self._environments, *(folder.parent for folder in self._programs())}
        found = {site for prefix in prefixes for site in prefix.glob("lib/python*/*-packages")}
        found |= {Path(entry).absolute() for entry in sys.path}
        found |= {entry for pack in self.packs for entry in pack.interpreter.path}
        found |= set((Path.home() / ".cache/uv").glob("archive-*/*"))
        standard = {
            Path(sysconfig.get_path("stdlib")),
            *(p.interpreter.library for p in self.packs),
        }
        return found - standard

    def _installed_copies(self, modules: Collection[str]) -> set[Path]:
        copies = {one for folder in self._libraries for one in copies_in(folder, modules)}
        allowed = [path.resolve() for path in self.reads]
        return {one for one in copies if not any(map(one.resolve().is_relative_to, allowed))}

    def _check_that_it_started(self, problem: Problem, attempt: Attempt) -> None:
        last_line = attempt.log.strip().rpartition("\n")[2]
        is_own = (
            rf"^(?:Import|ModuleNotFound|Attribute)Error.*'(?:{'|'.join(problem.own_modules)})\b"
        )
        if attempt.status in _CANNOT_RUN or _NO_SUCH_PROGRAM.match(last_line):
            advice = (
                "It runs in each task's checkout, so its paths must be absolute. If they lie in "
                "the repository that was mined, which is hidden, add --agent-reads PATH"
            )
        elif re.match(is_own, last_line) and "-packages/" in attempt.log:
            advice = (
                "It imports the very package that it is to fix, whose installed copies are hidden "
                "since they may hold the fix. To accept that, give its own copy to --agent-reads"
            )
        else:
            return
        raise UsageError(f"the agent did not start: {last_line:.300}\n{advice}")

    def attempt(self, problem: Problem) -> Attempt:
        """Raises UsageError if the command cannot start, and SandboxFault for a fault of ours."""
        with temporary_folder() as home, open(Path(home, "log"), "w+b") as log:
            folder, scratch = Path(home, "work", "repo"), Path(home, "work", "tmp")
            copy = check_out(problem, folder)
            scratch.mkdir()
            variables = {n: value for n, value in os.environ.items() if n not in _SERVER_VARIABLES}
            variables |= {
                "SPARRING_PROMPT": str(folder / PROMPT_FILE),
                "SPARRING_PYTHON": str(folder / PYTHON_FILE),
                "PWD": str(folder),
                "TMPDIR": str(scratch),
            }
            hidden = {*self._originals, *self.hidden, *temporary_roots()}
            hidden |= self._installed_copies(problem.own_modules)
            kept, start = {folder.parent, *self._environments, *self.reads}, time.monotonic()
            try:
                status = hiding.run(
                    self.command, folder, variables, hidden, kept, log, self.seconds
                )
            except OSError as error:
                raise SandboxFault(f"{error}: {_ends_of(log)[-300:]}") from None
            seconds = time.monotonic() - start
            try:
                attempt = Attempt(copy.changes(), _ends_of(log), status, seconds)
            except TooLarge as excess:
                return Attempt({}, _ends_of(log), status, seconds, str(excess))
        if status and not attempt.changes:
            self._check_that_it_started(problem, attempt)
        return attempt
