"""Mining's progress: kept in a file, so that a killed run goes on, and shown as bars."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from sparring.jobs import ResumeLog

_LOG_SECONDS = 10
_log = logging.getLogger(__name__)


class Journal:
    """The result of each finished step, by its phase and its name."""

    def __init__(self, path: Path) -> None:
        self._file = ResumeLog(path)
        self._file.reopen()
        self._earlier: dict[str, dict[str, Any]] = {}
        for row in self._file.rows():
            self._earlier.setdefault(row["phase"], {})[row["name"]] = row["result"]

    def earlier(self, phase: str) -> dict[str, Any]:
        """What a run that was killed had finished."""
        return dict(self._earlier.get(phase, {}))

    def add(self, phase: str, name: str, result: object) -> None:
        self._file.append([json.dumps({"phase": phase, "name": name, "result": result})], False)


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that counts steps as done. Off a terminal, the bar is lines of the log."""
    console, told = Console(stderr=True), time.monotonic()
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, disable=not (total and console.is_terminal)) as bar:
        task = bar.add_task(title, total=total)

        def advance(steps: int) -> None:
            nonlocal told
            bar.advance(task, steps)
            if not console.is_terminal and time.monotonic() - told > _LOG_SECONDS:
                told = time.monotonic()
                _log.info("%s: %d of %d", title, bar.tasks[0].completed, total)

        if total and not console.is_terminal:
            _log.info("%s", title)
        yield advance
