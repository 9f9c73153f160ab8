"""A history pack's trees: one git packfile, in which each version of a file is stored once."""

import io
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path

from cachetools import LRUCache, cached

from sparring.errors import UsageError
from sparring.server.repos.git import GitFailed, plain_git
from sparring.server.repos.patches import blob_id
from sparring.server.repos.running.temporary import temporary_folder
from sparring.server.repos.trees import File, Files

_CACHED_BYTES = 64 << 20
_LINK, _EXECUTABLE = b"120000", b"100755"


def read_tree(git: Callable[..., bytes], tree: str) -> tuple[dict[str, File], dict[str, str]]:
    """A tree's files, and its links with their targets. Submodules are left out."""
    rows = (row.partition(b"\t") for row in git("ls-tree", "-r", "-z", tree).split(b"\0")[:-1])
    blobs = [
        (facts[:6], facts[12:], os.fsdecode(name)) for facts, _, name in rows if b"blob" in facts
    ]
    wanted = b"".join(key + b"\n" for _, key, _ in blobs)
    stream = io.BytesIO(git("cat-file", "--batch", given=wanted))
    files, links = {}, {}
    for mode, _, name in blobs:
        data = stream.read(int(stream.readline().split()[2]) + 1)[:-1]
        if mode == _LINK:
            links[name] = os.fsdecode(data)
        else:
            files[name] = File(data, mode == _EXECUTABLE)
    return files, links


def _size(files: Files) -> int:
    return sum(len(file.data) for file in files.values())


class TreeStore:
    """It holds trees and their files alone: no commit, and so no author. Threads may read it."""

    def __init__(self, packfile: Path | None = None) -> None:
        home = temporary_folder()
        weakref.finalize(self, home.cleanup)
        self._folder, self._blobs = Path(home.name), set[str]()
        self._git("init", "--quiet", "--bare", "--template=")
        self.read = cached(LRUCache(_CACHED_BYTES, _size), lock=threading.Lock())(self._read)
        if packfile:
            try:
                self._git("index-pack", "--stdin", "--strict", given=packfile.read_bytes())
            except (GitFailed, OSError):
                raise UsageError(f"{packfile} is damaged: mine again, with --force") from None

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        return plain_git(self._folder, *arguments, given=given)

    def _read(self, tree: str) -> Files:
        return read_tree(self._git, tree)[0]

    def add(self, files: Files) -> str:
        """Returns the tree's id."""
        # git imports a tree only as part of a commit. `write` leaves that behind.
        parts = [b"commit refs/heads/last\nmark :1\ncommitter <> 0 +0000\ndata 0\n"]
        for name, (data, is_executable) in files.items():
            mode, key = _EXECUTABLE if is_executable else b"100644", blob_id(data)
            if key in self._blobs:
                parts.append(b"M %b %b %b\n" % (mode, key.encode(), name.encode()))
            else:
                parts.append(b"M %b inline %b\ndata %d\n" % (mode, name.encode(), len(data)))
                parts += [data, b"\n"]
                self._blobs.add(key)
        parts.append(b'\nls :1 ""\n')
        listed = self._git("fast-import", "--quiet", "--force", given=b"".join(parts))
        return listed.split()[2].decode()

    def packed(self, trees: Iterable[str]) -> bytes:
        wanted = "".join(f"{tree}\n" for tree in trees).encode()
        options = "--revs", "--stdout", "--quiet", "--no-reuse-delta", "--delta-base-offset"
        return self._git("pack-objects", *options, given=wanted)
