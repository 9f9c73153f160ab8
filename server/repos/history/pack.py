"""A pack of tasks from history, as a server reads it."""

import threading
from pathlib import Path

from cachetools import LRUCache, cached

from sparring.errors import UsageError
from sparring.jobs import file_digest
from sparring.server.repos.grading import run_tests
from sparring.server.repos.history.grading import HistoryGrader
from sparring.server.repos.history.store import TreeStore
from sparring.server.repos.history.tasks import HistoryTask, tests_in
from sparring.server.repos.manifest import TREES
from sparring.server.repos.pack import BasePack, NeedsNamespaces
from sparring.server.repos.running.runner import Pool
from sparring.server.sandbox import SandboxFault, jail

_GRADERS_KEPT = 16


def trees_digest(folder: Path) -> str | None:
    return file_digest(folder / TREES) if (folder / TREES).is_file() else None


class HistoryPack(BasePack[HistoryTask]):
    """Raises UsageError if it is damaged, or has no Python to run on."""

    def __init__(self, source: str, pool: Pool) -> None:
        super().__init__(source, HistoryTask)
        if trees_digest(self.folder) != self.manifest.digest:
            raise UsageError(
                f"{self.folder / TREES} has changed since it was mined: mine again, with --force"
            )
        self.store, self._pool = TreeStore(self.folder / TREES), pool
        self.grader = cached(LRUCache(_GRADERS_KEPT), condition=threading.Condition())(self._grader)

    def _grader(self, task: HistoryTask) -> HistoryGrader:
        before, after, tests = map(self.store.read, (task.tree, task.fixed_tree, task.test_list))
        return HistoryGrader(task, before, after, tests_in(tests), self.interpreter, self._pool)

    def _failure(self, task: HistoryTask) -> str | None:
        """Why the task's own fix does not pass here."""
        grader = self.grader(task)
        try:
            return run_tests(grader.fixed.suite, grader.fixed.edits, grader.tests)[0].reason
        except SandboxFault as fault:
            return str(fault)

    def check(self) -> None:
        """Raises UsageError unless the fix of the newest task, or of the oldest, passes here.

        Where the jail is narrower than it was in mining, every task is tried, and may be withheld.
        """
        history, tasks = self.manifest.history, list(self.tasks.values())
        if history and history.had_namespaces and jail.is_available() and not jail.has_namespaces():
            lost = f"it needs a test that cannot run here: {jail.NO_NAMESPACES}"
            self.withhold({task.id: lost for task in tasks if self._failure(task)})
            if tasks and not self.tasks:
                raise NeedsNamespaces(
                    f"no task of {self.folder} can be served: {jail.NO_NAMESPACES}"
                )
        # One task may fail for a cause of its own. Its episodes are then unscored.
        elif tasks and (problem := self._failure(tasks[0])) and self._failure(tasks[-1]):
            raise self.no_longer_passes(problem)
