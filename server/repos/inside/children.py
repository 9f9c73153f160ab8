"""Follows a traced test into the processes that it starts, so that it need not run for every edit.

Only a Python process that reports back is followed. Any other might read or run any file.
"""

import marshal
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from sparring.server.repos.inside import child_site
from sparring.server.repos.inside.watching import ANY_FILE, Place, in_workspace


class Children:
    """It watches from when it is made."""

    def __init__(self) -> None:
        self._started: list[bool] = []
        self._folder = Path(tempfile.mkdtemp())
        shutil.copyfile(child_site.__file__, self._folder / "sitecustomize.py")
        os.environ["PYTHONPATH"] += f"{os.pathsep}{self._folder}"
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in child_site.SPAWNING:
            program = os.path.basename(str(arguments[0])) if event == "subprocess.Popen" else ""
            self._started.append(program.startswith("python"))

    def take(self) -> tuple[list[Place], list[str]]:
        """The functions that they called, and the source files that they read as text."""
        started, self._started = self._started, []
        called: list[Place] = []
        reads: list[str] = []
        reports = list(self._folder.glob(f"*{child_site.REPORT_SUFFIX}")) if started else []
        for report in reports:
            places, files = marshal.loads(report.read_bytes())
            called += [(file, line) for path, line in places if (file := in_workspace(path))]
            reads += filter(None, map(in_workspace, files))
            report.unlink()
        is_whole = all(started) and len(reports) == len(started)
        return called, reads if is_whole else [ANY_FILE]
