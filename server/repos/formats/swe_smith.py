"""Tasks as SWE-smith's rows, in which `patch` turns the working repository into the buggy one."""

import base64
import difflib
import hashlib
import io
import json
import re
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from more_itertools import sliced
from pydantic import BaseModel, Json, ValidationError
from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchedFile, PatchSet

from sparring.errors import UsageError, describe_invalid
from sparring.server.functions.sources.row_files import rows_in
from sparring.server.repos.mining.bugs import IMPORTED
from sparring.server.repos.mining.journal import Journal, progress
from sparring.server.repos.mining.planting import Planter
from sparring.server.repos.pack import Pack, Skipped
from sparring.server.repos.repository import Edits, Repository
from sparring.server.repos.running.runner import difference
from sparring.server.repos.sources import lines_of
from sparring.server.repos.suite import Suite
from sparring.server.repos.tasks import RepairTask
from sparring.server.sandbox import CORES

_NO_NEWLINE = "\n\\ No newline at end of file\n"
# In git's binary patches, a line's first letter gives its number of bytes, from 1.
_LENGTHS = ascii_uppercase + ascii_lowercase
_BINARY = re.compile(
    r"^diff --git a/(.+) b/\1\nindex (\w+)\.\..*\nGIT binary patch\nliteral \d+\n((?:.+\n)+)\n",
    re.M,
)
_MAX_FILE_BYTES = 8 << 20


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


def _blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def _binary_patch(file: str, old: bytes, new: bytes) -> str:
    parts = sliced(zlib.compress(new), len(_LENGTHS))
    lines = (f"{_LENGTHS[len(p) - 1]}{base64.b85encode(p, pad=True).decode()}\n" for p in parts)
    heading = f"index {_blob_id(old)}..{_blob_id(new)}\nGIT binary patch\nliteral {len(new)}\n"
    return f"diff --git a/{file} b/{file}\n{heading}{''.join(lines)}\n"


def _binary_edit(repository: Repository, file: str, old_id: str, lines: str) -> str:
    if (
        not repository.is_editable(file)
        or _blob_id((repository.folder / file).read_bytes()) != old_id
    ):
        raise _Unusable(f"its patch does not apply: the repository has no such source as {file}")
    try:
        parts = (base64.b85decode(one[1:])[: _LENGTHS.index(one[0]) + 1] for one in lines.split())
        data = zlib.decompressobj().decompress(b"".join(parts), _MAX_FILE_BYTES)
        return io.TextIOWrapper(io.BytesIO(data), repository.encoding(file)).read()
    except (ValueError, zlib.error) as error:
        raise _Unusable(f"its patch is malformed: {error}") from None


def _edits_of(patch: str, repository: Repository) -> Edits:
    patch = patch.replace("\r\n", "\n")
    edits = {found[0]: _binary_edit(repository, *found) for found in _BINARY.findall(patch)}
    try:
        files = PatchSet(lines_of(_BINARY.sub("", patch)))
    except UnidiffParseError as error:
        raise _Unusable(f"its patch is malformed: {error}") from None
    for file in files:
        if file.source_file == "/dev/null" or file.target_file == "/dev/null" or file.is_rename:
            raise _Unusable(f"its patch adds, removes or renames {file.path}")
        if file.path not in repository.names:
            raise _Unusable(f"its patch does not apply: the repository has no {file.path}")
        if not repository.is_editable(file.path):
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
    for function in functions:
        if function.name in suite.unguarded | suite.repository.test_functions:
            raise _Unusable(f"its patch changes {function.name}, which no test here can check")
    tests = [test for test in row.FAIL_TO_PASS if test in suite.tests]
    if row.FAIL_TO_PASS and not tests:
        raise _Unusable(f"none of its FAIL_TO_PASS passes before the patch: {row.FAIL_TO_PASS[0]}")
    found = Planter(suite).judge(edits, IMPORTED, functions, tests or list(suite.affected(edits)))
    if isinstance(found, str):
        raise _Unusable(f"a bug may not {found}")
    return found


def import_rows(
    rows: dict[str, Row], suite: Suite, journal: Journal
) -> tuple[list[RepairTask], list[Skipped]]:
    """Each row is checked by running its tests."""

    earlier = journal.earlier("rows")

    def judged(name: str) -> RepairTask | Skipped:
        if name not in earlier:
            try:
                earlier[name] = _task_of(rows[name], suite).model_dump()
            except _Unusable as problem:
                earlier[name] = str(problem)
            journal.add("rows", name, earlier[name])
        if isinstance(earlier[name], str):
            return Skipped(name=name, reason=earlier[name])
        return RepairTask.model_validate(earlier[name])

    tasks: dict[str, RepairTask] = {}
    skipped = []
    with ThreadPoolExecutor(CORES) as threads, progress("Checking the rows", len(rows)) as advance:
        for name, one in zip(rows, threads.map(judged, rows), strict=True):
            advance(1)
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
        lines = list(difflib.unified_diff(old, new, f"a/{file}", f"b/{file}"))
        if (text := "".join(lines)).encode(encoding, "replace") != text.encode():
            # A row is UTF-8 text, which would not match the file's bytes.
            data = "".join(new).encode(encoding, "backslashreplace")
            parts.append(_binary_patch(file, (repository.folder / file).read_bytes(), data))
            continue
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
        with progress("Exporting", len(pack.tasks)) as advance:
            for row in threads.map(lambda task: _row_of(task, pack), pack.tasks.values()):
                advance(1)
                yield json.dumps(row) + "\n"
    finally:
        threads.shutdown(cancel_futures=True)
