"""A pack as a server reads it: its tasks, and the environment that their tests run in."""

import logging
import os
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Generic

from sparring.errors import UsageError
from sparring.locations import without_split
from sparring.server.repos.grading import Grader
from sparring.server.repos.manifest import (
    OWN_ENVIRONMENT,
    Manifest,
    Task,
    finished_manifest,
    read_tasks,
    splits_of,
)
from sparring.server.repos.mining.lost_tests import functions_named_by
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.suite import Suite
from sparring.server.repos.tasks import RepairTask
from sparring.server.repos.trees import Files, read_files
from sparring.server.sandbox import SandboxFault, jail

_REGAINED_TEST_SECONDS = 25
_log = logging.getLogger(__name__)


class NeedsNamespaces(UsageError):
    """On this system, the jail loses tests that every task of a pack needs."""


def _python_for(folder: Path, manifest: Manifest) -> str | None:
    """The pack's own environment, or else the one that it was mined in, or else Sparring's."""
    choices = [str(folder / OWN_ENVIRONMENT), manifest.python]
    return next((path for path in choices if path and os.path.exists(path)), None)


class BasePack(Generic[Task]):
    def __init__(self, source: str, kind: type[Task]) -> None:
        location, split = without_split(source)
        self.folder = Path(location).expanduser().absolute()
        self.manifest, _ = finished_manifest(self.folder)
        self.name = self.manifest.name
        self.interpreter = self.manifest.interpreter(_python_for(self.folder, self.manifest))
        tasks = read_tasks(self.folder, kind)
        self.tasks: dict[str, Task] = {
            task.id: task.model_copy(update={"split": own})
            for task, own in zip(tasks, splits_of(self.manifest, tasks, split), strict=True)
        }
        # Tasks that could reward a wrong fix here, or teach a held-out one, each with the reason.
        self.withheld: dict[str, str] = {}

    def withhold(self, reasons: Mapping[str, str]) -> None:
        self.withheld |= reasons
        self.tasks = {key: task for key, task in self.tasks.items() if key not in reasons}
        for reason, count in Counter(reasons.values()).items():
            _log.warning("%d tasks of %s are not served. For each, %s", count, self.name, reason)

    def no_longer_passes(self, problem: str) -> UsageError:
        interpreter = self.interpreter
        return UsageError(
            f"the pack {self.folder} no longer passes its tests under {interpreter.executable} "
            f"({interpreter.version}; it was mined with {self.manifest.environment}): "
            f"{problem}\nMine it again, or make its environment in {self.folder}/.venv"
        )


class Pack(BasePack[RepairTask]):
    """Bugs in one tree. Raises UsageError if it is damaged, or has no Python to run on."""

    def __init__(self, source: str, pool: Pool) -> None:
        super().__init__(source, RepairTask)
        assert self.manifest.survey is not None
        self.repository = self.manifest.repository(self.folder)
        self.suite = Suite(self.repository, self.manifest.survey, self.interpreter, pool)
        self.grader = Grader(self.suite)

    @cached_property
    def files(self) -> Files:
        return read_files(self.repository.folder, self.repository.names)

    def _fit_the_jail(self) -> None:
        """The jail here may be narrower or wider than the one that the pack was mined in."""
        suite, is_narrow = self.suite, jail.is_available() and not jail.has_namespaces()
        if is_narrow and suite.survey.has_every_test:
            if lost := suite.every_failure({}, suite.tests).failures:
                suite.lose(lost)
        elif is_narrow and self.manifest.format_version == 1:
            refused = [t for t, why in suite.survey.dropped.items() if "not permitted" in why]
            suite.unguarded |= functions_named_by(self.repository, refused)
        elif not (is_narrow or suite.survey.has_every_test):
            suite.regain(_REGAINED_TEST_SECONDS)

    def _withhold_unsafe_tasks(self) -> None:
        suite, lost = self.suite, f"it needs a test that cannot run here: {jail.NO_NAMESPACES}"
        unsafe = {}
        for task in self.tasks.values():
            has_its_tests = suite.tests.keys() >= {*task.failing, *task.passing}
            if not self.repository.test_functions.isdisjoint(task.functions):
                unsafe[task.id] = "its bug is in code that only tests use"
            elif suite.unguarded.intersection(task.functions) or not has_its_tests:
                unsafe[task.id] = lost
        if len(unsafe) == len(self.tasks) and lost in unsafe.values():
            raise NeedsNamespaces(f"no task of {self.folder} can be served: {jail.NO_NAMESPACES}")
        self.withhold(unsafe)

    def check(self) -> None:
        """Runs all of its tests, and raises UsageError unless they pass here.

        A task whose verdict would lack a test that the jail loses is then withheld.
        """
        try:
            self._fit_the_jail()
            report = self.suite.run({}, self.suite.tests, 1)
            if report.failing:  # A test that watches the clock may fail once on a busy machine.
                report = self.suite.run({}, self.suite.tests, 1)
            # Another version of pytest, or of a plug-in, patches other things.
            self.suite.patched.update(report.ending.replaced)
            problem = self.suite.verdict(report).reason
        except SandboxFault as fault:
            problem = str(fault)
        if problem:
            raise self.no_longer_passes(problem)
        self._withhold_unsafe_tasks()
