"""Tries many versions of one function in one process, which costs far less than a fork for each.

One version can leave state behind that the next one meets. So nothing that is found here is a
verdict: mining checks it against the original, and runs what it keeps in a new process.
"""

from contextlib import ExitStack, suppress
from dataclasses import replace

from sparring.server.repos.inside.bodies import Body
from sparring.server.repos.repository import Edits
from sparring.server.repos.running.reports import Job, Report
from sparring.server.repos.running.runner import KEEP_ENDING, MAX_RESTARTS, Runner
from sparring.server.repos.running.worker import Worker, WorkerLost
from sparring.server.repos.sources import Function
from sparring.server.sandbox import SandboxFault


class Rehearsal:
    """It holds one of the pool's workers from a `run` until `close`, after which it can run again.

    A function that runs at import has done so in its original form.
    """

    def __init__(self, runner: Runner, function: Function) -> None:
        self._runner, self._function = runner, function
        self._holding = ExitStack()
        self._worker: Worker | None = None
        self._sent: set[Body] = set()

    @property
    def is_used(self) -> bool:
        """Whether the next run shares its process with an earlier one."""
        return self._worker is not None and self._worker.has_kept_process

    def _run(self, worker: Worker, job: Job, edits: Edits) -> Report:
        runner, function = self._runner, self._function
        if not self.is_used:
            self._sent = set()
        bodies = runner.bodies(edits)
        if function.name in runner.on_import:
            source = runner.repository.source(function.file, edits)
            body = source.functions[function.name].snippet.text, source.postpones_hints
            bodies.append((function.name, function.file, function.lines_before_snippet, body))
            job = replace(job, hollows={function.name: (function.file, function.start + 1)})
        # A module that the tests import for themselves would stay as it was first imported.
        keeps_process = function.name in runner.on_import or runner.is_hollow(function.name)
        changed, self._sent = [one for one in bodies if one not in self._sent], set(bodies)
        return worker.run(replace(job, keeps_process=keeps_process), edits, changed)

    def run(self, job: Job, edits: Edits) -> Report:
        """The edits change only the function's body."""
        for _ in range(MAX_RESTARTS):
            self._worker = self._worker or self._holding.enter_context(self._runner.warm_worker())
            with suppress(WorkerLost):
                return self._run(self._worker, job, edits)
            self.close()
        raise SandboxFault(KEEP_ENDING)

    def close(self) -> None:
        with self._holding:
            if self._worker:
                self._worker.end_kept_process()
            self._worker = None
