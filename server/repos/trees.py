"""A tree of files in memory, the changes to it, and a folder in which a solver makes them."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from sparring.server.repos.git import plain_git

MAX_CHANGED_FILES, MAX_CHANGED_BYTES = 2_000, 16 << 20
# Every file that is written gets this time, so that none stands out as the one with the bug.
WRITTEN_AT = 1_700_000_000

_MAX_NEW_FILE_BYTES, _MAX_NAME_CHARS = 1 << 20, 500
_CACHES = ("__pycache__", "node_modules")
_GIT_SETTINGS = """\
[core]
\trepositoryformatversion = 0
\tcompression = 0
\tautocrlf = false
[user]
\tname = Sparring
\temail = sparring@example.invalid
[maintenance]
\tauto = false
[gc]
\tauto = 0
"""


class File(NamedTuple):
    data: bytes
    is_executable: bool = False


# By path from the top, with slashes.
Files = Mapping[str, File]
# The new content of each file that is changed or added, and None for one that is removed.
Changes = Mapping[str, bytes | None]


class TooLarge(Exception):
    """The message completes the sentence "The patch ..."."""


def with_changes(files: Files, changes: Changes) -> dict[str, File]:
    result = dict(files)
    for name, data in changes.items():
        if data is None:
            result.pop(name, None)
        else:
            result[name] = File(data, name in files and files[name].is_executable)
    return result


def changes_between(before: Files, after: Files) -> dict[str, bytes | None]:
    old, new = ({name: file.data for name, file in one.items()} for one in (before, after))
    return {n: new.get(n) for n in sorted({*old, *new}) if old.get(n) != new.get(n)}


def read_files(folder: Path, names: Iterable[str]) -> dict[str, File]:
    paths = {name: folder / name for name in sorted(names)}
    return {
        n: File(p.read_bytes(), bool(p.stat().st_mode & stat.S_IXUSR)) for n, p in paths.items()
    }


def write_files(files: Files, folder: Path) -> None:
    """Raises OSError."""
    for parent in sorted({"", *map(os.path.dirname, files)}):
        os.makedirs(folder / parent, exist_ok=True)
    for name, (data, is_executable) in files.items():
        path = f"{folder}/{name}"
        with open(path, "wb") as file:
            file.write(data)
        if is_executable:
            os.chmod(path, 0o755)
        os.utime(path, (WRITTEN_AT, WRITTEN_AT))


def _is_litter(entry: os.DirEntry[str]) -> bool:
    """Whether it is of the kind that tools leave behind, and is no part of a patch."""
    if entry.name.startswith(".") or entry.name in _CACHES or not entry.name.isprintable():
        return True
    if entry.is_dir(follow_symlinks=False):
        return os.path.lexists(f"{entry.path}/pyvenv.cfg")
    return entry.stat(follow_symlinks=False).st_size > _MAX_NEW_FILE_BYTES


def _stamp(found: os.stat_result) -> tuple[int, int]:
    """No program can set a file's time of last change."""
    return found.st_ino, found.st_ctime_ns


class WorkingCopy:
    """A folder that began as `files`. A solver may have been there, so no link is followed."""

    def __init__(self, folder: Path, files: Files) -> None:
        self.folder, self._files = folder, files
        self._folders = {str(parent) for name in files for parent in PurePosixPath(name).parents}
        self._stamps: dict[str, tuple[int, int]] = {}

    def create(self) -> None:
        """Writes the files, as the only commit of a new git repository. Raises OSError."""
        write_files(self._files, self.folder)
        self._stamps = {name: _stamp(os.lstat(f"{self.folder}/{name}")) for name in self._files}
        own = {
            "HEAD": b"ref: refs/heads/main\n",
            "config": _GIT_SETTINGS.encode(),
            "info/attributes": b"* -text -filter -ident -working-tree-encoding\n",
            "info/exclude": b"__pycache__/\n.pytest_cache/\n.sparring/\n",
        }
        write_files({name: File(data) for name, data in own.items()}, self.folder / ".git")
        for name in ("objects", "refs"):
            (self.folder / ".git" / name).mkdir()
        plain_git(self.folder, "add", "--all", "--force")
        plain_git(self.folder, "commit", "--quiet", "--allow-empty", "--message=The task")

    def _regular_files(self) -> Iterator[tuple[str, os.stat_result]]:
        waiting = [""]
        for prefix in waiting:
            with suppress(PermissionError), os.scandir(self.folder / prefix) as entries:
                for entry in entries:
                    name = prefix + entry.name
                    is_known = name in self._files or name in self._folders
                    if not is_known and (len(name) > _MAX_NAME_CHARS or _is_litter(entry)):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(f"{name}/")
                    elif stat.S_ISREG((found := entry.stat(follow_symlinks=False)).st_mode):
                        yield name, found

    def changes(self) -> dict[str, bytes | None]:
        """A file that cannot be read, or is now a link, counts as removed. Raises TooLarge."""
        changes: dict[str, bytes | None] = dict.fromkeys(self._files)
        written = size = 0
        for name, found in self._regular_files():
            if self._stamps.get(name) == _stamp(found):
                del changes[name]
                continue
            old = self._files[name].data if name in self._files else None
            with suppress(PermissionError), open(self.folder / name, "rb") as file:
                changes[name] = data = file.read(max(MAX_CHANGED_BYTES, len(old or b"")) + 1)
                if data == old:
                    del changes[name]
                else:
                    written, size = written + 1, size + len(data)
            if written > MAX_CHANGED_FILES or size > MAX_CHANGED_BYTES:
                raise TooLarge(
                    f"is over the limit of {MAX_CHANGED_FILES:,} files or "
                    f"{MAX_CHANGED_BYTES >> 20} MB"
                )
        return dict(sorted(changes.items()))
