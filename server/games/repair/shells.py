"""The shells of all episodes, and what their commands printed.

A command need not give the same output twice. So an episode that is replayed, as it is for a
built-in player's move or after a lost connection, is told what was recorded. A shell belongs to no
connection: whichever episode has had its very commands may go on in it.
"""

import threading
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from cachetools import LRUCache, cached

from sparring.server.repos.problems import AnyPack, Problem
from sparring.server.repos.running.shell import Shell
from sparring.server.repos.trees import Changes, TooLarge

MAX_OPEN_SHELLS = 128

_RECORDED_BYTES, _RECORD_OVERHEAD_BYTES = 256 << 20, 1_000

# What names an episode, and its commands so far.
Key = tuple[Hashable, tuple[str, ...]]


@dataclass(frozen=True)
class Result:
    """`changes` are all so far. `excess` completes "The patch ...", if there are too many."""

    output: str
    changes: Changes
    excess: str = ""

    @property
    def size(self) -> int:
        changed = sum(len(data or b"") for data in self.changes.values())
        return _RECORD_OVERHEAD_BYTES + len(self.output) + changed


@cached(LRUCache(64), lock=threading.Lock())
def _view(pack: AnyPack, modules: frozenset[str]) -> dict[str, Any]:
    return pack.interpreter.visible(modules, [pack.folder, Path(gettempdir())])


class Shells:
    """Safe to share between threads. The shell that has waited longest is closed first."""

    def __init__(self) -> None:
        self._waiting: dict[Key, Shell] = {}
        self._results = LRUCache[Key, Result](_RECORDED_BYTES, lambda result: result.size)
        self._lock = threading.Lock()

    def _shell_after(self, problem: Problem, key: Key) -> Shell:
        with self._lock:
            if shell := self._waiting.pop(key, None):
                return shell
        pack = problem.pack
        shell = Shell(problem.files, pack.interpreter, _view(pack, problem.own_modules))
        for command in key[1]:
            shell.run(command)
        return shell

    def run(self, problem: Problem, key: Key, command: str) -> Result:
        """Raises SandboxFault."""
        following = key[0], (*key[1], command)
        with self._lock:
            if recorded := self._results.get(following):
                return recorded
        shell = self._shell_after(problem, key)
        output = shell.run(command)
        try:
            result = Result(output, shell.changes())
        except TooLarge as excess:
            result = Result(output, {}, str(excess))
        with self._lock:
            if following in self._results:  # Another episode got there first.
                result, spare = self._results[following], [shell]
            else:
                self._results[following] = result
                spare = [self._waiting.pop(following)] if following in self._waiting else []
                self._waiting[following] = shell
            if len(self._waiting) > MAX_OPEN_SHELLS:
                spare.append(self._waiting.pop(next(iter(self._waiting))))
        for one in spare:
            one.close()
        return result

    def release(self, key: Key) -> None:
        with self._lock:
            shell = self._waiting.pop(key, None)
        if shell:
            shell.close()
