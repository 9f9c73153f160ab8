"""What lets a job stop and go on: its identity, and the log of its work.

An identity is all that decides a job's result, and resuming and comparing both rest on it. It is
JSON data, stored beside the result. What changes only speed or memory is no part of it. Large
inputs enter by their digest, and credentials never enter.
"""

import hashlib
import json
import os
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparring.errors import UsageError
from sparring.files import json_rows, writing

Identity = dict[str, Any]

_DIGEST_CHARS = 16
_DIFFERENCES_NAMED = 4


class AnotherJob(UsageError):
    """What is stored is the work of a job with another identity."""


def identity(**facts: Any) -> Identity:
    """The facts as they will read back from a file, so that a stored identity equals a new one."""
    return dict(json.loads(json.dumps(facts)))


def digest(data: object) -> str:
    """A short hash of JSON data."""
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:_DIGEST_CHARS]


def file_digest(*paths: Path) -> str:
    """A short hash of the files' contents, whatever their names and places."""
    hashes = []
    for path in paths:
        try:
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
    return digest(hashes)


@dataclass(frozen=True)
class Difference:
    """One fact that two jobs disagree on. A nested fact has a dotted name: `options.max_turns`."""

    name: str
    before: Any
    now: Any

    def is_named(self, names: Collection[str]) -> bool:
        """Whether any part of its dotted name is among `names`."""
        return self.name in names or any(part in names for part in self.name.split("."))

    def __str__(self) -> str:
        before, now = ("unset" if v is None else f"{v!r:.120}" for v in (self.before, self.now))
        return f"{self.name} was {before}, and is now {now}"


def _differences(name: str, before: Any, now: Any) -> Iterator[Difference]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            yield from _differences(f"{name}.{key}", before.get(key), now.get(key))
    elif before != now:
        yield Difference(name, before, now)


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[Difference]:
    """Where two identities disagree.

    A top-level fact that only one of them has is passed over, since an earlier release recorded
    fewer. So give every fact always, as None if need be. Inside a fact, a missing key is None.
    """
    old, new = identity(**before), identity(**now)
    shared = (name for name in new if name in old)
    return [found for name in shared for found in _differences(name, old[name], new[name])]


def describe(found: list[Difference]) -> str:
    """The differences in one line."""
    parts = [str(difference) for difference in found[:_DIFFERENCES_NAMED]]
    if len(found) > _DIFFERENCES_NAMED:
        parts.append(f"and {len(found) - _DIFFERENCES_NAMED} more")
    return "; ".join(parts)


def require_same(
    before: Mapping[str, Any],
    now: Mapping[str, Any],
    where: object,
    advice: str = "Give the same flags, choose another -o, or start again with --force",
    allowed: Collection[str] = (),
) -> None:
    """Raises AnotherJob, naming each difference, unless the identity stored at `where` is `now`.

    `allowed` names the facts whose change the user has vouched for.
    """
    if found := [one for one in differences(before, now) if not one.is_named(allowed)]:
        raise AnotherJob(f"{where} belongs to another job: {describe(found)}. {advice}")


class ResumeLog:
    """A file that grows by whole lines, whatever stops its writer. Threads may share it.

    A kill can leave half of a last line. Readers pass over that, and `reopen` removes it.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, threading.Lock()

    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def rows(self) -> Iterator[dict[str, Any]]:
        """Each whole line, as a JSON object."""
        if not self.path.exists():
            return
        for number, row in json_rows(self.path, unfinished=True):
            if not isinstance(row, dict):
                raise UsageError(f"{self.path}, line {number}: not a JSON object")
            yield row

    def append(self, lines: Iterable[str], sync: bool = True) -> None:
        """Adds all of the lines or none. With `sync` they also outlast a power cut."""
        data = "".join(line + "\n" for line in lines).encode()
        with self._lock, writing(self.path):
            whole = self.size()
            try:
                with self.path.open("ab") as file:
                    file.write(data)
                    file.flush()
                    if sync:
                        os.fsync(file.fileno())
            except OSError:
                self.cut_to(whole)
                raise

    def cut_to(self, size: int) -> None:
        """Drops what was added since the log had this size."""
        if self.size() > size:
            os.truncate(self.path, size)

    def reopen(self, drop_last: bool = False) -> int:
        """Removes half of a last line, and with `drop_last` a whole one. Returns the lines left."""
        if not self.path.exists():
            return 0
        with self.path.open("rb") as file:
            sizes = [len(line) for line in file if line.endswith(b"\n")]
        kept = sizes[:-1] if drop_last else sizes
        self.cut_to(sum(kept))
        return len(kept)
