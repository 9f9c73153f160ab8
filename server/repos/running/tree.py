"""A worker's writable folders: its copy of the repository, `/tmp` and `/dev/shm`.

Tests may change them freely, and they are put back before the next job. Untrusted code has been
there, so no link is ever followed.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sparring.server.repos.repository import Edits, Repository, copy_files

FOLDERS = ("repo", "tmp", "shm")

_MAX_KEPT_BYTES = 1 << 20
# Every file that is written here gets this time, so that a write in the same tick is noticed.
_WRITTEN_AT = 1_700_000_000

# An entry's mode and inode, and for a file its times. No code can set its time of last change.
_Stamp = tuple[int, ...]


def _stamp(name: str, folder: int | None = None) -> _Stamp | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        found = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISDIR(found.st_mode):
            return found.st_mode, found.st_ino
        return found.st_mode, found.st_ino, found.st_ctime_ns, found.st_mtime_ns
    return None


@contextmanager
def _opened(name: str, flags: int, folder: int | None) -> Iterator[int]:
    descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _remove(name: str, folder: int | None) -> None:
    if (stamp := _stamp(name, folder)) and stat.S_ISDIR(stamp[0]):
        shutil.rmtree(name, dir_fd=folder)
    elif stamp:
        os.unlink(name, dir_fd=folder)


def _put(name: str, folder: int | None, content: bytes, mode: int) -> _Stamp:
    _remove(name, folder)
    with _opened(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder) as file:
        with open(file, "wb", closefd=False) as writer:
            writer.write(content)
        os.fchmod(file, mode & 0o777)
        os.utime(file, (_WRITTEN_AT, _WRITTEN_AT))
    return _stamp(name, folder) or ()


class Tree:
    """Call `remember` once the tests are collected. Every method may raise OSError."""

    def __init__(self, home: Path, repository: Repository, edits: Edits) -> None:
        self._home, self._repository = str(home), repository
        for name in FOLDERS:
            (home / name).mkdir()
        copy_files(repository.folder, repository.files, home / "repo")
        # By path from the home: each entry, each folder's entries, and files that collection made.
        self._stamps = {f"repo/{n}": _stamp(f"{home}/repo/{n}") or () for n in repository.names}
        self._children: dict[str, set[str]] = {}
        self._made: dict[str, bytes | None] = {}
        self._edits: Edits = {}
        self.write(edits)

    def _content(self, path: str) -> bytes:
        if path in self._made:
            if (content := self._made[path]) is None:
                raise OSError(f"{path} cannot be made again")
            return content
        name = path.removeprefix("repo/")
        if name in self._edits:
            return self._edits[name].encode(self._repository.encoding(name), "backslashreplace")
        return (self._repository.folder / name).read_bytes()

    def write(self, edits: Edits) -> None:
        """Gives each source file its text under these edits."""
        changed = [
            name for name in {*edits, *self._edits} if edits.get(name) != self._edits.get(name)
        ]
        self._edits = dict(edits)
        for path in (f"repo/{name}" for name in changed):
            self._made.pop(path, None)
            if path not in self._stamps:  # A new file.
                Path(self._home, path).parent.mkdir(parents=True, exist_ok=True)
            mode = self._stamps.get(path, (0o644,))[0]
            self._stamps[path] = _put(f"{self._home}/{path}", None, self._content(path), mode)

    def _remember(self, path: str, name: str, parent: int | None) -> None:
        stamp = _stamp(name, parent) or (0,)
        if stat.S_ISDIR(stamp[0]):
            with _opened(name, os.O_DIRECTORY, parent) as folder:
                self._children[path] = set(os.listdir(folder))
                for child in self._children[path]:
                    self._remember(f"{path}/{child}", child, folder)
        elif stamp != self._stamps.get(path):
            self._made[path] = None
            if stat.S_ISREG(stamp[0]):
                with _opened(name, os.O_RDONLY, parent) as file:
                    content = os.read(file, _MAX_KEPT_BYTES)
                self._made[path] = content if len(content) < _MAX_KEPT_BYTES else None
        self._stamps[path] = stamp

    def remember(self) -> None:
        """Takes the folders as they are now for the state in which each job starts."""
        for name in FOLDERS:
            self._remember(name, f"{self._home}/{name}", None)

    def _restore(self, path: str, name: str, parent: int | None) -> None:
        known = self._stamps[path]
        is_same = _stamp(name, parent) == known
        if path not in self._children:
            if not is_same:
                self._stamps[path] = _put(name, parent, self._content(path), known[0])
            return
        if not is_same:
            raise OSError(f"the folder {path} was changed")
        with _opened(name, os.O_DIRECTORY, parent) as folder:
            for new in set(os.listdir(folder)) - self._children[path]:
                _remove(new, folder)
            for child in self._children[path]:
                self._restore(f"{path}/{child}", child, folder)

    def restore(self) -> None:
        for name in FOLDERS:
            self._restore(name, f"{self._home}/{name}", None)

    def changed_tests(self) -> list[str]:
        """The tests' files that were written to, in collection or since, and any new conftest."""
        new = [path for path in self._made if path.startswith("repo/") and "conftest" in path]
        paths = [f"repo/{name}" for name in self._repository.test_code]
        changed = [
            path
            for path in paths
            if path in self._made or _stamp(f"{self._home}/{path}") != self._stamps[path]
        ]
        return sorted(path.removeprefix("repo/") for path in {*new, *changed})
