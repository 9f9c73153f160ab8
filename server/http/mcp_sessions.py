"""The episodes of MCP's sessions. Each is a small file of options and replies, and holds no slot.

Workers share the folder, so any of them can answer a session's next request.
"""

import fcntl
import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sparring.errors import UsageError
from sparring.server import metrics

IDLE_SECONDS = 1_800.0


class UnknownSession(UsageError):
    def __init__(self) -> None:
        super().__init__("the MCP session has ended or expired: start another")


@dataclass
class SavedEpisode:
    """`options` is None until the first reset."""

    options: dict[str, Any] | None = None
    replies: list[str] = field(default_factory=list)


@cache
def _own_folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="sparring-mcp-")


class McpSessions:
    """When there are `most`, the one that has been idle for the longest makes way."""

    def __init__(self, game: str, most: int, idle_seconds: float = IDLE_SECONDS) -> None:
        self._game, self._most, self._idle_seconds = game, most, idle_seconds

    @property
    def _folder(self) -> Path:
        return Path(os.environ.get(metrics.SHARED_FOLDER) or _own_folder().name, "mcp", self._game)

    def _path(self, session_id: object) -> Path:
        if not (isinstance(session_id, str) and re.fullmatch(r"[0-9a-f]{32}", session_id)):
            raise UnknownSession
        return self._folder / session_id

    def _make_room(self) -> None:
        used = {}
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                used[path] = path.stat().st_mtime
        for place, path in enumerate(sorted(used, key=used.__getitem__, reverse=True), 1):
            if place >= self._most or time.time() - used[path] > self._idle_seconds:
                path.unlink(missing_ok=True)

    def create(self) -> str:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._make_room()
        session_id = secrets.token_hex(16)
        self._path(session_id).write_text("{}")
        return session_id

    def close(self, session_id: object) -> None:
        self._path(session_id).unlink(missing_ok=True)

    @contextmanager
    def using(self, session_id: object) -> Iterator[SavedEpisode]:
        """A session's requests take turns. Changes are kept unless the block raises."""
        try:
            file = self._path(session_id).open("r+")
        except FileNotFoundError:
            raise UnknownSession from None
        with file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if time.time() - os.fstat(file.fileno()).st_mtime > self._idle_seconds:
                raise UnknownSession
            saved = SavedEpisode(**json.load(file))
            yield saved
            file.seek(0)
            json.dump(asdict(saved), file)
            file.truncate()
