"""Episodes played over MCP. Each is a small file of options and replies, and holds no slot.

Workers share the folder, so any of them can answer an episode's next request.
"""

import fcntl
import json
import os
import re
import secrets
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cachetools import LRUCache

from sparring.errors import UsageError
from sparring.server import metrics
from sparring.server.environment import callers_session, hiding_internal_errors
from sparring.server.games.core.base import Game
from sparring.server.games.session import Session

SESSION_ID = "[0-9a-f]{32}"

_SESSIONS_CACHED = 64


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
    """The sessions in the folder `kind`. Past `most`, the one that is idle the longest goes."""

    def __init__(self, game: Game[Any], kind: str, most: int, idle_seconds: float) -> None:
        self._game, self._kind, self._most, self._idle_seconds = game, kind, most, idle_seconds
        # Only saves a replay: another worker may have moved the episode on.
        self._cache: LRUCache[object, tuple[SavedEpisode, Session]] = LRUCache(_SESSIONS_CACHED)
        self._cache_lock = threading.Lock()

    @property
    def _folder(self) -> Path:
        root = os.environ.get(metrics.SHARED_FOLDER) or _own_folder().name
        return Path(root, self._kind, self._game.name)

    def _path(self, session_id: object) -> Path:
        if not (isinstance(session_id, str) and re.fullmatch(SESSION_ID, session_id)):
            raise UnknownSession
        return self._folder / session_id

    def _evict(self) -> None:
        used = {}
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                used[path] = path.stat().st_mtime
        for place, path in enumerate(sorted(used, key=used.__getitem__, reverse=True), 1):
            if place >= self._most or time.time() - used[path] > self._idle_seconds:
                path.unlink(missing_ok=True)

    def create(self, options: Mapping[str, Any] | None = None) -> str:
        """Returns the id of a new session, which is reset if there are `options`."""
        saved, session_id = SavedEpisode(), secrets.token_hex(16)
        if options is not None:
            saved.options = self._start(options).options
        self._folder.mkdir(parents=True, exist_ok=True)
        self._evict()
        self._path(session_id).write_text(json.dumps(asdict(saved)))
        return session_id

    def close(self, session_id: object) -> None:
        self._path(session_id).unlink(missing_ok=True)

    @contextmanager
    def saved(self, session_id: object) -> Iterator[SavedEpisode]:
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

    def _start(self, options: Mapping[str, Any]) -> Session:
        with hiding_internal_errors():
            return callers_session(self._game, {**options, "tools": True})

    def reset(self, session_id: object, options: Mapping[str, Any]) -> None:
        with self.saved(session_id) as saved:
            saved.options, saved.replies = None, []  # A failed reset ends the episode before it.
        with self.saved(session_id) as saved:
            saved.options = self._start(options).options

    @contextmanager
    def in_play(self, session_id: object) -> Iterator[tuple[Session, list[str]]]:
        """The episode, and its replies so far. Append each reply that the block plays."""
        with self.saved(session_id) as saved, hiding_internal_errors():
            if saved.options is None:
                raise UsageError("no episode is in play: call reset first")
            with self._cache_lock:
                then, session = self._cache.pop(session_id, (None, None))
            if session is None or then != saved:
                # The answer key was checked at the reset. The agent who plays need not have it.
                session = Session(self._game, saved.options)
                for reply in saved.replies:
                    session.step(reply)
            yield session, saved.replies
            with self._cache_lock:
                self._cache[session_id] = saved, session
