"""Tasks as SWE-smith's rows, in which `patch` turns the working repository into the buggy one."""

import base64
import io
import json
import re
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchedFile, PatchSet

from sparring.server.repos.formats.rows import Row
from sparring.server.repos.manifest import Skipped
from sparring.server.repos.mining.bugs import IMPORTED
from sparring.server.repos.mining.journal import Journal, progress
from sparring.server.repos.mining.planting import Planter
from sparring.server.repos.pack import Pack
from sparring.server.repos.patches import LINE_LENGTHS, as_patch, blob_id
from sparring.server.repos.repository import Edits, Repository
from sparring.server.repos.running.runner import difference
from sparring.server.repos.sources import lines_of
from sparring.server.repos.suite import Suite
from sparring.server.repos.tasks import Hunk, RepairTask
from sparring.server.repos.trees import File
from sparring.server.sandbox import CORES

_BINARY = re.compile(
    r"^diff --git a/(.+) b/\1\nindex (\w+)\.\..*\nGIT binary patch\nliteral \d+\n((?:.+\n)+)\n",
    re.M,
)
_MAX_FILE_BYTES = 8 << 20


class _Unusable(Exception):
    pass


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


def _binary_edit(repository: Repository, file: str, old_id: str, lines: str) -> str:
    if (
        not repository.is_editable(file)
        or blob_id((repository.folder / file).read_bytes()) != old_id
    ):
        raise _Unusable(f"its patch does not apply: the repository has no such source as {file}")
    try:
        parts = (
            base64.b85decode(one[1:])[: LINE_LENGTHS.index(one[0]) + 1] for one in lines.split()
        )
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
    return found.model_copy(
        update={"id": row.task_id or found.id, "statement": row.problem_statement}
    )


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

    tasks: dict[tuple[Hunk, ...], RepairTask] = {}
    skipped = []
    with ThreadPoolExecutor(CORES) as threads, progress("Checking the rows", len(rows)) as advance:
        for name, one in zip(rows, threads.map(judged, rows), strict=True):
            advance(1)
            if isinstance(one, Skipped):
                skipped.append(one)
            elif tasks.setdefault(tuple(one.hunks), one) is not one:
                skipped.append(Skipped(name=name, reason="an earlier row has the same patch"))
    return list(tasks.values()), skipped


def patch_of(task: RepairTask, repository: Repository) -> str:
    """For `git apply`, so with the file's own encoding and line ends."""
    changes = repository.as_changes(task.edits(repository))
    return as_patch(
        {name: File((repository.folder / name).read_bytes()) for name in changes}, changes
    )


def _row_of(task: RepairTask, pack: Pack) -> dict[str, Any]:
    """Mining stops at a bug's first few failures, so all the tests that it can affect run now."""
    suite, edits = pack.suite, task.edits(pack.repository)
    failures = suite.every_failure(edits, {*task.failing, *suite.affected(edits)}).failures
    shown = (f"{test} fails:\n{failure.message}" for test, failure in task.shown.items())
    return {
        "instance_id": task.id
        if task.origin == "imported"
        else f"{pack.name}.{task.family}__{task.id}",
        "repo": pack.name,
        "patch": patch_of(task, pack.repository),
        "FAIL_TO_PASS": [test for test in suite.tests if test in failures],
        "PASS_TO_PASS": [test for test in suite.tests if test not in failures],
        "problem_statement": task.statement or "\n\n".join(shown),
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
