"""The server's handle on one confined pytest process that has collected a repository's tests."""

import json
import os
import pickle
import secrets
import select
import socket
import threading
import weakref
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from sparring.server.repos.inside.bodies import Body
from sparring.server.repos.repository import Edits, Repository
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.launch import PATIENCE_SECONDS, destroy, launch
from sparring.server.repos.running.reports import (
    Collected,
    Ending,
    Failure,
    Job,
    Report,
    Result,
    repeatable,
)
from sparring.server.repos.running.temporary import temporary_folder
from sparring.server.repos.running.tree import FOLDERS, Tree
from sparring.server.repos.running.watchdog import EXITED, Stopped, Watchdog
from sparring.server.sandbox import SandboxFault, jail

MAX_COLLECTION_SECONDS = 120

_CALLS_SECONDS = 5


class CollectionFailed(Exception):
    """The message is what pytest printed, or why it was ended."""


class WorkerLost(Exception):
    """It was gone before the job began, which is not the doing of that job's code."""


def _has_ended(channel: socket.socket) -> bool:
    """A child that waits for its job writes nothing."""
    poll = select.poll()
    poll.register(channel, select.POLLIN)
    return bool(poll.poll(0))


class Worker:
    """It has a workspace of its own, and runs one job at a time. Raises CollectionFailed."""

    def __init__(
        self,
        repository: Repository,
        interpreter: Interpreter,
        view: Mapping[str, Any],
        edits: Edits,
        *,
        is_hollow: bool = False,
        probed: Collection[str] = (),
        early_fixtures: Sequence[str] = (),
        leftovers: Mapping[str, bytes] | None = None,
        copies_pages: bool = False,
        test_files: Collection[str] = (),
        seconds: float = MAX_COLLECTION_SECONDS,
    ) -> None:
        home, has_namespaces = temporary_folder(), jail.is_available() and jail.has_namespaces()
        self._home, self._repository = Path(home.name), repository
        self._tree = Tree(self._home, repository, edits)
        self._process, self._control = launch(
            interpreter,
            self._home,
            view=view,
            has_namespaces=has_namespaces,
            import_roots=[str(self._home / "repo" / root) for root in repository.import_roots],
            test_files=set(test_files),
            is_hollow=is_hollow,
            probed=list(probed),
            early_fixtures=list(early_fixtures),
            leftovers=dict(leftovers or {}),
            sources=set(repository.sources),
            editable=list(filter(repository.is_editable, repository.sources)),
            copies_pages=copies_pages,
        )
        self._control.settimeout(PATIENCE_SECONDS)
        self._is_reused, self._is_abandoned = is_hollow, False
        self._spare: socket.socket | None = None
        # While a job's process waits for the next job: the edits that its files hold.
        self._kept_edits: Edits | None = None
        self._preparing: threading.Thread | None = None
        self._destroy = weakref.finalize(
            self, destroy, self._process, self._control, home, has_namespaces
        )
        self._watchdog = Watchdog(self._process.pid, [f"{self._home}/{name}" for name in FOLDERS])
        try:
            self.collected = self._collect(seconds)
        except BaseException:
            self.close()
            raise

    def _collect(self, seconds: float) -> Collected:
        try:
            if jail.is_available():
                self._watchdog.listener = socket.recv_fds(self._control, 1, 1)[1][0]
            collected = Collected.model_validate(self._read(self._control, seconds))
            self._tree.remember()
            self._watchdog.leave_out_the_worker()
            return collected
        except (Stopped, ValueError, IndexError, OSError, RecursionError) as error:
            printed = (self._home / "log").read_text(errors="replace").strip()[-1_500:]
            why = f"it {error}" if isinstance(error, Stopped) else f"it {EXITED}"
            text = printed if printed and why.endswith(EXITED) else why
            raise CollectionFailed(repeatable(text, str(self._home))) from None

    def _read(self, channel: socket.socket, seconds: float, key: bytes = b"") -> Any:
        line = self._watchdog.read_line(channel, seconds)
        if not line.startswith(key):
            raise Stopped("wrote to the test runner's own channel")
        try:
            return json.loads(line[len(key) :].replace(f"{self._home}/repo/".encode(), b""))
        except (ValueError, RecursionError):
            raise Stopped("wrote to the test runner's own channel") from None

    @property
    def is_open(self) -> bool:
        return self._destroy.alive

    @property
    def has_kept_process(self) -> bool:
        return self._kept_edits is not None

    def _changed_files(self, old: Edits, new: Edits) -> dict[str, bytes]:
        repository = self._repository
        return {
            f"{self._home}/repo/{file}": repository.text(file, new).encode(
                repository.encoding(file), "backslashreplace"
            )
            for file in {*old, *new}
            if old.get(file) != new.get(file)
        }

    def run(self, job: Job, edits: Edits, bodies: Sequence[Body] = ()) -> Report:
        """The workspace holds `edits` meanwhile. Raises WorkerLost."""
        self._wait_until_prepared()
        kept_edits, self._kept_edits = self._kept_edits, None
        channel = self._take_child()
        key, report = secrets.token_hex(16).encode(), Report()
        message = vars(job) | {"tests": list(job.tests), "key": key, "bodies": bodies}
        message["orphan_seconds"] = 2 * int(sum(job.tests.values())) + PATIENCE_SECONDS
        del message["on_result"]
        if kept_edits is None:
            self._tree.write(edits)
        else:
            message["files"] = self._changed_files(kept_edits, edits)
        try:
            channel.settimeout(PATIENCE_SECONDS)
            channel.sendall(pickle.dumps(message, 4))
            self._listen(channel, key, job, report)
            if job.keeps_process and not report.ending.problem:
                self._spare, self._kept_edits = channel, edits
        except (Stopped, ValueError, ConnectionError, TimeoutError, PermissionError) as error:
            problem = str(error) if isinstance(error, Stopped) else EXITED
            report.ending = Ending(problem=problem)
            if test := next((one for one in job.tests if one not in report.results), None):
                failure = Failure(error="Stopped", message=f"The code {problem}.")
                self._add(test, Result(outcome="stopped", failure=failure), job, report)
        finally:
            if not self.has_kept_process:
                self._end_process(channel)
        return report

    def _end_process(self, channel: socket.socket, forks_ahead: bool = True) -> None:
        channel.close()
        self._preparing = threading.Thread(target=self._prepare, args=[forks_ahead], daemon=True)
        self._preparing.start()

    def end_waiting_fork(self) -> None:
        """Frees the memory that it has copied. The next job then waits for a fork of its own."""
        self._wait_until_prepared()
        if self.is_open and not self.has_kept_process and (channel := self._spare):
            self._spare = None
            self._end_process(channel, forks_ahead=False)

    def end_kept_process(self) -> None:
        if self.has_kept_process and (channel := self._spare):
            self._spare = self._kept_edits = None
            self._end_process(channel)

    def _wait_until_prepared(self) -> None:
        if self._preparing and self._preparing is not threading.current_thread():
            self._preparing.join()

    def _take_child(self) -> socket.socket:
        spare, self._spare = self._spare, None
        if spare and (_has_ended(spare) or self._process.poll() is not None):
            spare.close()
            self.close()
        if not self.is_open:
            raise WorkerLost
        return spare or self._fork()

    def _fork(self) -> socket.socket:
        self._watchdog.begin()
        channel, theirs = socket.socketpair()
        try:
            with theirs:
                socket.send_fds(self._control, [b"F"], [theirs.fileno()])
            self._read(self._control, PATIENCE_SECONDS)
        except (Stopped, OSError):
            channel.close()
            self.close()
            raise WorkerLost from None
        return channel

    def _add(self, test: str, result: Result, job: Job, report: Report) -> None:
        if self._is_abandoned:
            raise SandboxFault("the run was abandoned")
        if failure := result.failure:
            texts = {"message": failure.message, "parameters": failure.parameters}
            steady = {name: repeatable(text, str(self._home)) for name, text in texts.items()}
            result.failure = failure.model_copy(update=steady)
        report.results[test] = result
        if job.on_result:
            job.on_result(test, result)

    def _listen(self, channel: socket.socket, key: bytes, job: Job, report: Report) -> None:
        last_seconds = _CALLS_SECONDS if job.repeats_calls else PATIENCE_SECONDS
        for test, seconds in [*job.tests.items(), ("", last_seconds)]:
            message = self._read(channel, seconds, key)
            if test and isinstance(message, dict) and "outcome" in message:
                self._add(test, Result.model_validate(message), job, report)
                continue
            report.ending = Ending.model_validate(message)
            if test and not (report.failing or report.ending.problem):
                raise Stopped(EXITED)
            if not job.keeps_process:
                report.ending.replaced += self._tree.changed_tests()
            return

    def _prepare(self, forks_ahead: bool) -> None:
        """Ends the last job. If any process or file of it cannot be removed, there is no next."""
        try:
            self._control.sendall(b"R")
            self._watchdog.begin()
            if self._read(self._control, PATIENCE_SECONDS) is not True:
                raise Stopped("left a process behind")
            self._tree.restore()
            self._spare = self._fork() if self._is_reused and forks_ahead else None
        except (Stopped, OSError, RecursionError, WorkerLost):
            self.close()

    def abandon(self) -> None:
        """Makes the running job raise SandboxFault when its present test ends."""
        self._is_abandoned = True

    def close(self) -> None:
        self._wait_until_prepared()
        if self.is_open:
            self._destroy()
            if self._spare:
                self._spare.close()
            if self._watchdog.listener is not None:
                os.close(self._watchdog.listener)
