"""The progress file of an `eval` or a `collect`: each reply and each episode, as it comes.

Its first line holds the job and its resets. It is locked while a run lives, and removed once the
output is whole. A resumed run asks the model for nothing that is in it.
"""

import fcntl
import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sparring.client.policies.base import Failure, Policy, Reply, Request
from sparring.errors import SparringError, UsageError
from sparring.models import Episode, Tokens

PROGRESS_FORMAT_VERSION = 1
SUFFIX = ".progress"

Row = dict[str, Any]
# An episode's key, and the number of turns before the reply.
_Move = tuple[Any, ...]


def _move(request: Request) -> _Move:
    return *request.episode.key, len(request.episode.turns)


def _stored(reply: Reply) -> Row:
    tokens = reply.tokens and reply.tokens.model_dump()
    return {"text": reply.move, "cut": reply.is_cut, "tokens": tokens}


def _restored(row: Row) -> Reply:
    usage = row["tokens"] and Tokens(**row["tokens"])
    return Reply(row["text"], stop_reason="length" if row["cut"] else "stop", usage=usage)


def _rows(path: Path, data: bytes) -> Iterator[Row]:
    """A run that was killed may have left half of a last line."""
    for number, line in enumerate(data.split(b"\n")[:-1], 1):
        try:
            row = dict(json.loads(line))
        except (ValueError, TypeError):
            raise UsageError(f"{path} is damaged at line {number}: --force starts again") from None
        if number == 1 and row.get("format_version", 1) > PROGRESS_FORMAT_VERSION:
            raise UsageError(f"{path} was made by a later release: upgrade Sparring")
        yield row


class Progress:
    """Raises UsageError if another run has the same output. Safe to share between threads."""

    def __init__(self, output: Path) -> None:
        self.path = output.with_name(output.name + SUFFIX)
        self.episodes: dict[tuple[str, int, int], Episode] = {}
        self._replies: dict[_Move, Row] = {}
        self._header: Row | None = None
        self._lock = threading.Lock()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self.path.open("a+b", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise UsageError(f"another run is writing {output}: choose another -o") from None
        self.was_begun = self._file.seek(0, 2) > 0

    @property
    def holds_work(self) -> bool:
        return bool(self._replies or self.episodes or (self.was_begun and not self._header))

    def start_again(self) -> None:
        self.was_begun = False

    def _load(self) -> None:
        data = self.path.read_bytes()
        rows = list(_rows(self.path, data))
        self._file.truncate(data.rfind(b"\n") + 1)
        for row in rows[1:]:
            if "episode" in row:
                episode = Episode.model_validate(row["episode"])
                self.episodes[episode.key] = episode
            else:
                self._replies[tuple(row["move"])] = row["reply"]
        self._header = rows[0] if rows else None

    def _append(self, rows: Sequence[Row]) -> None:
        data = memoryview("".join(json.dumps(row) + "\n" for row in rows).encode())
        with self._lock:
            whole = self._file.seek(0, 2)
            try:
                while data:
                    data = data[self._file.write(data) :]
            except OSError as error:
                self._file.truncate(whole)
                raise SparringError(f"cannot write {self.path}: {error.strerror}") from None

    def begin(self, job: Row, draw: Callable[[], list[Row]] = list) -> list[Row]:
        """The job's resets: those that it began with, or else those that `draw` gives."""
        job = json.loads(json.dumps(job))
        if self.was_begun:
            self._load()
        if self._header is None:
            header = {"format_version": PROGRESS_FORMAT_VERSION, "job": job, "resets": draw()}
            self._file.truncate(0)
            self._append([header])
            self._header = header
        for name, value in job.items():
            if (before := self._header["job"].get(name)) != value:
                raise UsageError(
                    f"{self.path} is of another job: its {name} is {before!r:.200}, not "
                    f"{value!r:.200}. Give the same flags, or start again with --force"
                )
        return list(self._header["resets"])

    def add(self, episodes: Sequence[Episode]) -> None:
        """An unscored episode is not finished: a resumed run plays it again."""
        scored = [episode for episode in episodes if episode.scored]
        self._append([{"episode": episode.model_dump()} for episode in scored])
        self.episodes |= {episode.key: episode for episode in scored}

    def replies(self, policy: Policy, requests: Sequence[Request]) -> list[Reply | Failure]:
        new = [request for request in requests if _move(request) not in self._replies]
        answers = dict(zip(map(_move, new), policy.generate(new) if new else (), strict=True))
        rows = {move: _stored(one) for move, one in answers.items() if isinstance(one, Reply)}
        self._append([{"move": move, "reply": row} for move, row in rows.items()])
        self._replies |= rows
        return [
            answers.get(move) or _restored(self._replies[move]) for move in map(_move, requests)
        ]

    def recording(self, policies: Mapping[str, Policy]) -> dict[str, Policy]:
        return {role: _Recorded(self, policy) for role, policy in policies.items()}

    def close(self, is_needed: bool) -> None:
        with self._lock:
            if not (is_needed and self.holds_work):
                self.path.unlink(missing_ok=True)
            self._file.close()


class _Recorded:
    def __init__(self, progress: Progress, policy: Policy) -> None:
        self._progress, self._policy = progress, policy
        self.parallel_calls = getattr(policy, "parallel_calls", 0)

    def generate(self, requests: Sequence[Request]) -> list[Reply | Failure]:
        return self._progress.replies(self._policy, requests)
