"""Runs the tests of trees that differ from task to task, with a new pytest for each run."""

import hashlib
import threading
import weakref
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from sparring.server.repos.repository import Edits, Repository
from sparring.server.repos.running.runner import Runner, leftovers_of
from sparring.server.repos.running.temporary import temporary_folder
from sparring.server.repos.running.worker import Worker
from sparring.server.repos.trees import Files, write_files

# Test modules with their assertions rewritten, by their Python and a hash of their text. Rewriting
# is most of a collection's cost, and neighbouring commits share most of their tests.
_REWRITTEN = LRUCache[tuple[str, str], bytes](64 << 20, len)
_lock = threading.Lock()


class TemporaryRepository(Repository):
    """Its folder lasts as long as it does. Raises OSError."""

    def __init__(self, files: Files, test_files: Collection[str] = ()) -> None:
        home = temporary_folder()
        weakref.finalize(self, home.cleanup)
        write_files(files, Path(home.name, "repo"))
        super().__init__(Path(home.name, "repo"), test_files, list(files))


class FreshRunner(Runner):
    """A tree has few runs, and no trace of what runs at import, so no worker stays warm."""

    # Edits that no solver made. Only what a worker with these leaves is given to others.
    trusted: Collection[Edits] = ()

    def can_stay_warm(self, edits: Edits) -> bool:
        return False

    @cached_property
    def _own_hashes(self) -> set[str]:
        repository = self.repository
        names = (n for n in repository.names - repository.sources.keys() if n.endswith(".py"))
        return {hashlib.sha256((repository.folder / n).read_bytes()).hexdigest() for n in names}

    def _leftovers(self) -> dict[str, bytes]:
        """With no test of another tree, which may be a hidden one."""
        python = self.interpreter.executable
        with _lock:
            own = {key: _REWRITTEN.get((python, key), b"") for key in self._own_hashes}
            return leftovers_of(python) | {key: code for key, code in own.items() if code}

    def start_worker(self, edits: Edits, **settings: Any) -> Worker:
        worker, python = super().start_worker(edits, **settings), self.interpreter.executable
        for key, content in worker.collected.leftovers.items() if edits in self.trusted else ():
            with _lock:
                if key in self._own_hashes:
                    _REWRITTEN[python, key] = bytes.fromhex(content)
                else:
                    leftovers_of(python)[key] = bytes.fromhex(content)
        return worker
