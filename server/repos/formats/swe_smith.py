"""Tasks as SWE-smith's rows, in which `patch` turns the working repository into the buggy one."""

import difflib
import json
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Json, ValidationError
from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchedFile, PatchSet

from sparring.errors import UsageError, describe_invalid
from sparring.server.functions.sources.row_files import rows_in
from sparring.server.repos.mining.bugs import IMPORTED
from sparring.server.repos.mining.planting import Planter
from sparring.server.repos.pack import Pack, Skipped
from sparring.server.repos.repository import Edits, Repository
from sparring.server.repos.running.runner import CORES, difference
from sparring.server.repos.sources import lines_of
from sparring.server.repos.suite import Suite
from sparring.server.repos.tasks import RepairTask

_NO_NEWLINE = "\n\\ No newline at end of file\n"
_PROGRESS_ROWS = 200
_log = logging.getLogger(__name__)


class Row(BaseModel):
    """Some datasets hold their lists as JSON text."""

    instance_id: str | int | None = None
    patch: str
    FAIL_TO_PASS: list[str] | Json[list[str]] = []


class _Unusable(Exception):
    pass


def read_rows(path: Path) -> dict[str, Row]:
    """By the name to report each under. Raises UsageError, naming the place of a bad row."""
    rows = {}
    for place, fields in rows_in(path, str(path)):
        if not isinstance(fields, dict):
            raise UsageError(f"{path}, {place}: a row must be an object")
        try:
            row = Row.model_validate({key: v for key, v in fields.items() if v is not None})
        except ValidationError as error:
            raise UsageError(f"{path}, {place}: {describe_invalid(error, 'field')}") from None
        rows[f"{row.instance_id} ({place})" if row.instance_id else place] = row
    if not rows:
        raise UsageError(f"{path} has no rows")
    return rows


def _patched(text: str, file: PatchedFile) -> str:
    """As with `git apply`, a hunk may have moved, but its lines must match exactly."""
    lines = text.split("\n")
    for hunk in reversed(file):
        old, new = (
            [one.value.rstrip("\r\n") for one in side]
            for side in (hunk.source_lines(), hunk.target_lines())
        )
        old, new = ([line.removeprefix("\ufeff") for line in side] for side in (old, new))
        stated = hunk.source_start - bool(old)
        places = [at for at in range(len(lines) + 1) if lines[at : at + len(old)] == old]
        if not places:
            raise _Unusable(
                f"its patch does not apply: {file.path} does not have the lines of the hunk at "
                f"line {hunk.source_start}"
            )
        at = min(places, key=lambda place: abs(place - stated))
        lines[at : at + len(old)] = new
    return "\n".join(lines)


def _edits_of(patch: str, repository: Repository) -> Edits:
    try:
        files = PatchSet(lines_of(patch.replace("\r\n", "\n")))
    except UnidiffParseError as error:
        raise _Unusable(f"its patch is malformed: {error}") from None
    edits: dict[str, str] = {}
    for file in files:
        if file.source_file == "/dev/null" or file.target_file == "/dev/null" or file.is_rename:
            raise _Unusable(f"its patch adds, removes or renames {file.path}")
        if file.path not in repository.names:
            raise _Unusable(f"its patch does not apply: the repository has no {file.path}")
        if file.path not in repository.sources:
            raise _Unusable(
                f"its patch changes {file.path}, which is a test or is not Python source"
            )
        edits[file.path] = _patched(repository.text(file.path, edits), file)
    if not edits:
        raise _Unusable("its patch is not a unified diff")
    return edits


def _task_of(row: Row, suite: Suite) -> RepairTask:
    edits = _edits_of(row.patch, suite.repository)
    try:
        functions = [old for old, _ in difference(suite.repository, edits).functions]
    except SyntaxError as error:
        raise _Unusable(f"its patch leaves a syntax error in line {error.lineno}") from None
    tests = [test for test in row.FAIL_TO_PASS if test in suite.tests]
    if row.FAIL_TO_PASS and not tests:
        raise _Unusable(f"none of its FAIL_TO_PASS passes before the patch: {row.FAIL_TO_PASS[0]}")
    found = Planter(suite).judge(edits, IMPORTED, functions, tests or list(suite.affected(edits)))
    if isinstance(found, str):
        raise _Unusable(f"a bug may not {found}")
    return found


def import_rows(rows: dict[str, Row], suite: Suite) -> tuple[list[RepairTask], list[Skipped]]:
    """Each row is checked by running its tests."""

    def judged(name: str) -> RepairTask | Skipped:
        try:
            return _task_of(rows[name], suite)
        except _Unusable as problem:
            return Skipped(name=name, reason=str(problem))

    tasks: dict[str, RepairTask] = {}
    skipped = []
    with ThreadPoolExecutor(CORES) as threads:
        for name, one in zip(rows, threads.map(judged, rows), strict=True):
            if isinstance(one, Skipped):
                skipped.append(one)
            elif tasks.setdefault(one.id, one) is not one:
                skipped.append(Skipped(name=name, reason="an earlier row has the same patch"))
    return list(tasks.values()), skipped


def patch_of(task: RepairTask, repository: Repository) -> str:
    """For `git apply`, so with the file's own line ends."""
    parts = []
    for file in dict.fromkeys(hunk.file for hunk in task.hunks):
        encoding = repository.encoding(file).removesuffix("-sig")
        old = lines_of((repository.folder / file).read_bytes().decode(encoding, "replace"))
        new = list(old)
        for hunk in reversed([hunk for hunk in task.hunks if hunk.file == file]):
            text = hunk.text.replace("\n", "\r\n") if old[0].endswith("\r\n") else hunk.text
            new[hunk.start : hunk.end] = lines_of(text)
        lines = difflib.unified_diff(old, new, f"a/{file}", f"b/{file}")
        parts.append(f"diff --git a/{file} b/{file}\n")
        parts += [line if line.endswith("\n") else line + _NO_NEWLINE for line in lines]
    return "".join(parts)


def _row_of(task: RepairTask, pack: Pack) -> dict[str, Any]:
    """Mining stops at a bug's first few failures, so all the tests that it can affect run now."""
    suite, edits = pack.suite, task.edits(pack.repository)
    failures = suite.every_failure(edits, {*task.failing, *suite.affected(edits)}).failures
    shown = (f"{test} fails:\n{failure.message}" for test, failure in task.shown.items())
    return {
        "instance_id": f"{pack.name}.{task.family}__{task.id}",
        "repo": pack.name,
        "patch": patch_of(task, pack.repository),
        "FAIL_TO_PASS": [test for test in suite.tests if test in failures],
        "PASS_TO_PASS": [test for test in suite.tests if test not in failures],
        "problem_statement": "\n\n".join(shown),
        "split": task.split,
    }


def export_rows(pack: Pack) -> Iterator[str]:
    """Lines of JSON."""
    threads = ThreadPoolExecutor(CORES)
    try:
        rows = threads.map(lambda task: _row_of(task, pack), pack.tasks.values())
        for done, row in enumerate(rows, 1):
            if done % _PROGRESS_ROWS == 0:
                _log.info("Exported %d of %d tasks", done, len(pack.tasks))
            yield json.dumps(row) + "\n"
    finally:
        threads.shutdown(cancel_futures=True)
