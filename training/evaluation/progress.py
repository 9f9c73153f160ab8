"""The progress file of an `eval` or a `collect`: each reply and each episode, as it comes.

Its first line holds the job's identity. It is removed once the output is whole. A resumed job asks
the model for nothing that is in it.
"""

import json
import logging
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparring import jobs
from sparring.client.policies.base import Failure, Policy, Reply, Request
from sparring.credentials import redacted_fields
from sparring.errors import UsageError
from sparring.files import check_destination, locked
from sparring.models import Episode, Tokens
from sparring.training import identity

# Version 1 listed its resets, and recorded neither the endpoint nor the weights.
PROGRESS_FORMAT_VERSION = 2
SUFFIX = ".progress"

Row = dict[str, Any]
# An episode's key, and the number of turns before the reply.
_Move = tuple[Any, ...]

_log = logging.getLogger(__name__)


def _move(request: Request) -> _Move:
    return *request.episode.key, len(request.episode.turns)


def _stored(reply: Reply) -> Row:
    row = {"text": reply.move, "cut": reply.is_cut}
    tokens = reply.tokens and reply.tokens.model_dump()
    return row | {"tokens": tokens, "provider_message": reply.provider_message}


def _restored(row: Row) -> Reply:
    return Reply(
        row["text"],
        stop_reason="length" if row["cut"] else "stop",
        usage=row["tokens"] and Tokens(**row["tokens"]),
        provider_message=row.get("provider_message"),
    )


class Progress:
    """The work of the job that writes `output`. Threads may share it.

    Set `is_done` once the output holds every episode. Until then, the file stays.
    """

    def __init__(self, output: Path, resume: bool, same_model: bool = False) -> None:
        self.path = output.with_name(output.name + SUFFIX)
        self._file = jobs.ResumeLog(self.path)
        self._vouched_for = identity.vouched_for(same_model)
        self.resumes = resume and self._file.size() > 0
        self.job: jobs.Identity | None = None
        self.episodes: dict[tuple[str, int, int], Episode] = {}
        self._replies: dict[_Move, Row] = {}
        self.is_done = False

    def _write(self, rows: Iterable[Row]) -> None:
        self._file.append(map(json.dumps, rows), sync=False)

    def _load(self) -> jobs.Identity | None:
        """Takes up the stored work, and returns the identity that it was last done under."""
        job = None
        self._file.reopen()
        try:
            for row in self._file.rows():
                if row.get("format_version", 1) > PROGRESS_FORMAT_VERSION:
                    raise UsageError(f"{self.path} was made by a later release: upgrade Sparring")
                if "job" in row:
                    job = row["job"] | {"policies": redacted_fields(row["job"]["policies"])}
                    if row.get("resets"):
                        job["tasks"] = identity.tasks_digest(row["resets"])
                elif "episode" in row:
                    episode = Episode.model_validate(row["episode"])
                    self.episodes[episode.key] = episode
                else:
                    self._replies[tuple(row["move"])] = row["reply"]
        except (KeyError, TypeError, ValueError):
            raise UsageError(f"{self.path} is damaged: --force starts again") from None
        return job

    def begin(self, job: jobs.Identity, may_differ: Collection[str] = ()) -> None:
        """Takes up the stored work, or starts afresh. Raises AnotherJob if it is not this job's."""
        stored = self._load() if self.resumes else None
        if stored:
            identity.require_same(stored, job, self.path, [*self._vouched_for, *may_differ])
            job = identity.with_earlier_endpoints(stored, job)
        else:
            self._file.cut_to(0)
        if job != stored:
            self._write([{"format_version": PROGRESS_FORMAT_VERSION, "job": job}])
        self.job = job

    def add(self, episodes: Sequence[Episode]) -> None:
        """An unscored episode is not finished: a resumed job plays it again."""
        scored = [episode for episode in episodes if episode.scored]
        self._write({"episode": episode.model_dump()} for episode in scored)
        self.episodes |= {episode.key: episode for episode in scored}

    def replies(self, policy: Policy, requests: Sequence[Request]) -> list[Reply | Failure]:
        """The stored reply for each request that has one, and the policy's for the others."""
        new = [request for request in requests if _move(request) not in self._replies]
        answers = dict(zip(map(_move, new), policy.generate(new) if new else (), strict=True))
        rows = {move: _stored(one) for move, one in answers.items() if isinstance(one, Reply)}
        self._write({"move": move, "reply": row} for move, row in rows.items())
        self._replies |= rows
        return [
            answers.get(move) or _restored(self._replies[move]) for move in map(_move, requests)
        ]

    def recording(self, policies: Mapping[str, Policy]) -> dict[str, Policy]:
        return {role: _Recorded(self, policy) for role, policy in policies.items()}

    def close(self) -> None:
        """Removes the file, unless it holds work that the output lacks."""
        holds_nothing = self.job is not None and not (self._replies or self.episodes)
        if self.is_done or holds_nothing:
            self.path.unlink(missing_ok=True)


class _Recorded:
    def __init__(self, progress: Progress, policy: Policy) -> None:
        self._progress, self._policy = progress, policy
        self.parallel_calls = getattr(policy, "parallel_calls", 0)

    def generate(self, requests: Sequence[Request]) -> list[Reply | Failure]:
        return self._progress.replies(self._policy, requests)


@contextmanager
def open_progress(
    out: Path | None, resume: bool, force: bool, same_model: bool = False
) -> Iterator[Progress]:
    """Keeps other jobs away from `out`, and says how to go on if this one stops short.

    With no `out`, the progress goes to a temporary folder, which stays if the job is cut off.
    """
    if resume and not out:
        raise UsageError("--resume needs the -o of the run that it goes on with")
    path = out or Path(tempfile.mkdtemp(prefix="sparring-"), "eval.json")
    check_destination(path, force=True)
    try:
        with locked(path, f"another run is writing {path}: choose another -o"):
            progress = Progress(path, resume, same_model)
            if progress.path.exists() and not (resume or force):
                raise UsageError(
                    f"{path} has a run that is not finished: --resume goes on with it, and "
                    "--force starts again"
                )
            try:
                yield progress
            finally:
                progress.close()
                if progress.job and progress.path.exists():
                    _log.warning(
                        "%d finished episodes are kept in %s. To go on, give the same command "
                        "with %s",
                        len(progress.episodes),
                        progress.path,
                        "--resume" if out else f"-o {path} --resume",
                    )
    finally:
        if not out and not any(path.parent.iterdir()):
            shutil.rmtree(path.parent)
