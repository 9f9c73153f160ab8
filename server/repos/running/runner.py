"""Runs a repository's tests on edited source: in a fork of a warm worker where that is sound."""

import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from cachetools import LRUCache, cached
from more_itertools import flatten

from sparring.server.repos.inside.bodies import Body
from sparring.server.repos.repository import Edits, Repository
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.reports import Ending, Job, Report
from sparring.server.repos.running.watchdog import EXITED
from sparring.server.repos.running.worker import (
    MAX_COLLECTION_SECONDS,
    CollectionFailed,
    Worker,
    WorkerLost,
)
from sparring.server.repos.sources import Function
from sparring.server.sandbox import CORES, SandboxFault

MAX_WARM_WORKERS = max(12, CORES)
# A fork that waits for a job doubles its worker's memory, so only the latest workers keep one.
MAX_WAITING_FORKS = max(3, CORES)
# Every idle worker may have been killed.
MAX_RESTARTS, KEEP_ENDING = MAX_WARM_WORKERS + 2, "the processes that run the tests keep ending"


class Pool:
    """Safe to share between threads and packs. The worker that has waited longest goes first.

    With `is_busy`, jobs come without a pause, so a fork has no idle time in which to get ready.
    """

    def __init__(self, max_warm: int = MAX_WARM_WORKERS, is_busy: bool = False) -> None:
        self.is_busy = is_busy
        self._max_warm, self._busy = max_warm, 0
        # Jobs queue here, off the clock.
        self.slots = threading.Semaphore(min(CORES, max_warm))
        self._idle: list[tuple[object, Worker]] = []
        self._lock, self._lent = threading.Lock(), set[Worker | None]()
        self._is_abandoned = False

    def _take(self, owner: object) -> Worker | None:
        with self._lock:
            self._busy += 1
            for entry in reversed(self._idle):
                if entry[0] is owner:
                    self._idle.remove(entry)
                    return entry[1]
            if self._idle and len(self._idle) + self._busy > self._max_warm:
                self._idle.pop(0)[1].close()
        return None

    @contextmanager
    def worker(self, owner: object, start: Callable[[], Worker]) -> Iterator[Worker]:
        """One of the owner's idle workers, or else a new one."""
        with self.slots:
            worker = self._take(owner)
            try:
                if self._is_abandoned:
                    raise SandboxFault("the run was abandoned")
                worker = worker or start()
                self._lent.add(worker)
                yield worker
            finally:
                with self._lock:
                    self._busy -= 1
                    self._lent.discard(worker)
                    if worker and worker.is_open:
                        self._idle.append((owner, worker))
                    for _, older in self._idle[:-MAX_WAITING_FORKS]:
                        older.end_waiting_fork()

    def abandon(self) -> None:
        """Ends the jobs that other threads are running, and refuses any more."""
        self._is_abandoned = True
        for worker in filter(None, list(self._lent)):
            worker.abandon()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop()[1].close()


NOT_IMPORTED = "cannot be imported"


@dataclass(frozen=True)
class Difference:
    """How some edits differ from the repository. `functions` pairs each old one with its new one.

    `is_in_bodies` says that nothing else differs: no signature, docstring or top-level code.
    """

    functions: list[tuple[Function, Function]]
    is_in_bodies: bool


def difference(repository: Repository, edits: Edits) -> Difference:
    """Raises SyntaxError."""
    pairs, is_in_bodies = [], True
    for file in edits:
        old, new = repository.sources[file], repository.source(file, edits)
        is_in_bodies &= old.outside == new.outside
        for name, before in old.functions.items():
            if (after := new.functions.get(name, before)).snippet != before.snippet:
                pairs.append((before, after))
                is_in_bodies &= after.snippet.interface == before.snippet.interface
                is_in_bodies &= after.snippet.uses_its_class <= before.snippet.uses_its_class
    return Difference(pairs, is_in_bodies)


@cached(LRUCache(MAX_WARM_WORKERS), lock=threading.Lock())
def leftovers_of(*key: object) -> dict[str, bytes]:
    """What the workers of one repository, with one environment, leave for those that follow."""
    return {}


class Runner:
    """`on_import` names the functions that run before any test does.

    A warm worker sets up the session's `early_fixtures` once, for all its forks.
    """

    def __init__(
        self,
        repository: Repository,
        interpreter: Interpreter,
        pool: Pool,
        on_import: Collection[str] = (),
        collection_seconds: float = MAX_COLLECTION_SECONDS,
        early_fixtures: Sequence[str] = (),
    ) -> None:
        self._early_fixtures = early_fixtures
        self.repository, self.interpreter, self.pool = repository, interpreter, pool
        self.on_import, self._collection_seconds = frozenset(on_import), collection_seconds
        secret = [repository.folder.parent, Path(tempfile.gettempdir())]
        self._visible = interpreter.visible(repository.top_level_names, secret)
        self._compiled: dict[str, bytes] | None = None

    def start_worker(self, edits: Edits, **settings: Any) -> Worker:
        """Raises CollectionFailed."""
        return Worker(
            self.repository,
            self.interpreter,
            self._visible,
            edits,
            seconds=self._collection_seconds,
            leftovers=self._leftovers(),
            **settings,
        )

    def _leftovers(self) -> dict[str, bytes]:
        interpreter = self.interpreter
        return leftovers_of(
            self.repository.digest, interpreter.executable, *interpreter.pytest_args
        )

    def _start_unedited(self, texts: Edits, **settings: Any) -> Worker:
        """No edited code has run in it, so what it leaves can be given to other workers."""
        worker = self.start_worker(texts, **settings)
        while worker.collected.leftovers:
            key, content = worker.collected.leftovers.popitem()
            self._leftovers()[key] = bytes.fromhex(content)
        return worker

    @cached_property
    def _hollow_texts(self) -> Edits:
        sources = self.repository.sources
        return {file: source.hollow_text(self.on_import) for file, source in sources.items()}

    def _start_warm_worker(self) -> Worker:
        try:
            worker = self._start_unedited(
                self._hollow_texts,
                is_hollow=True,
                copies_pages=not self.pool.is_busy,
                early_fixtures=self._early_fixtures,
            )
        except CollectionFailed as error:
            raise SandboxFault(f"the tests cannot be collected: {error}") from None
        if self._compiled is None:
            bodies = [one for file in self.repository.sources for one in self._bodies_in(file, {})]
            ending = worker.run(Job(compiles=True), {}, bodies).ending
            if ending.problem:
                worker.close()
                raise SandboxFault(f"the repository's own code {ending.problem}")
            self._compiled = {name: bytes.fromhex(code) for name, code in ending.compiled.items()}
        return worker

    def _bodies_in(self, file: str, edits: Edits) -> list[Body]:
        bodies: list[Body] = []
        original, compiled = self.repository.sources[file], self._compiled
        for name, function in self.repository.source(file, edits).functions.items():
            if compiled is not None and name not in compiled:
                continue
            old = original.functions[name]
            if compiled is not None and (function is old or function.snippet == old.snippet):
                bodies.append((name, file, function.start - old.start, compiled[name]))
            else:
                body = function.snippet.text, original.postpones_hints
                bodies.append((name, file, function.lines_before_snippet, body))
        return bodies

    @cached_property
    def _unedited_bodies(self) -> dict[str, list[Body]]:
        return {file: self._bodies_in(file, {}) for file in self.repository.sources}

    def is_hollow(self, name: str) -> bool:
        """Whether a warm worker has imported the function, without its body. One has started."""
        return name in (self._compiled or ())

    def bodies(self, edits: Edits) -> list[Body]:
        """What a warm worker's fork needs. A warm worker has started."""
        edited = {file: self._bodies_in(file, edits) for file in edits}
        return list(flatten((self._unedited_bodies | edited).values()))

    def can_stay_warm(self, edits: Edits) -> bool:
        """Whether importing the edited source would leave things as importing the original did."""
        found = difference(self.repository, edits)
        names = (function.name for function, _ in found.functions)
        return found.is_in_bodies and self.on_import.isdisjoint(names)

    def warm_worker(self) -> AbstractContextManager[Worker]:
        return self.pool.worker(self, self._start_warm_worker)

    def _run_warm(self, edits: Edits, job: Job) -> Report:
        for _ in range(MAX_RESTARTS):
            with suppress(WorkerLost), self.warm_worker() as worker:
                return worker.run(job, edits, self.bodies(edits))
        raise SandboxFault(KEEP_ENDING)

    @contextmanager
    def session(self, edits: Edits, tests: Iterable[str]) -> Iterator[Callable[[Job], Report]]:
        """Runs jobs among these tests. Raises SyntaxError for edits that cannot be parsed.

        Edits that are not only in bodies get a new pytest, which never sees any other source.
        """
        if self.can_stay_warm(edits):
            yield partial(self._run_warm, edits)
            return
        with self.pool.slots:
            try:
                worker = self.start_worker(edits, test_files={t.split("::")[0] for t in tests})
            except CollectionFailed as error:
                failed = Report(ending=Ending(problem=f"{NOT_IMPORTED}: {error}"))
                yield lambda job: failed
                return
            with closing(worker):
                yield partial(_run_fresh, worker, edits)

    def run(self, job: Job, edits: Edits) -> Report:
        with self.session(edits, job.tests) as run:
            return run(job)


class ProbedRunner(Runner):
    """Runs the unedited source with probes, so that a job that `traces` is hardly slower."""

    def _start_warm_worker(self) -> Worker:
        return self._start_unedited({}, probed=self.repository.sources)

    def bodies(self, edits: Edits) -> list[Body]:
        return []


def _run_fresh(worker: Worker, edits: Edits, job: Job) -> Report:
    try:
        report = worker.run(job, edits)
    except WorkerLost:  # Here the edited code has run in the worker itself.
        return Report(ending=Ending(problem=EXITED))
    is_missing = any(result.outcome == "missing" for result in report.results.values())
    if is_missing and worker.collected.errors:
        error = next(iter(worker.collected.errors.values()))
        report.ending = Ending(problem=f"{NOT_IMPORTED}: {error.splitlines()[-1]}")
    return report
