"""A job's identity: all that decides its result. Resuming and comparing both rest on it.

An identity is JSON data, so it is stored beside the result. What changes only speed or memory is
no part of it. Large inputs enter by their digest, and credentials never enter.
"""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparring.errors import UsageError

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
