"""Tasks as SWE-bench's rows, in which `patch` fixes the tree of `base_commit`."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial

from sparring.server.functions.task import digest
from sparring.server.repos.formats.rows import Row
from sparring.server.repos.git import GitFailed, git
from sparring.server.repos.history.checking import Candidate, Dropped
from sparring.server.repos.history.commits import LISTS_OF_PEOPLE
from sparring.server.repos.history.mining import Entry, Trees
from sparring.server.repos.history.pack import HistoryPack
from sparring.server.repos.patches import BadPatch, as_patch, read_patch
from sparring.server.repos.trees import Files, changes_between, with_changes


def _found(trees: Trees, row: Row) -> tuple[str, int, str] | None:
    """The row's commit, its time and its date, if the clone has it."""
    if not re.fullmatch(r"[0-9a-fA-F]{4,64}", row.base_commit or ""):
        return None
    try:
        asked = (
            "log",
            "-1",
            "--no-show-signature",
            "--format=%H %ct %cs",
            f"{row.base_commit}",
            "--",
        )
        commit, seconds, date = git(trees.clone.folder, *asked).decode().split()
    except GitFailed:
        return None
    return commit, int(seconds), date


def _around(trees: Trees, row: Row, commit: str) -> tuple[Files, Files]:
    if not commit:
        advice = ": run `git fetch --unshallow`" if trees.clone.is_shallow else ""
        raise Dropped(f"the clone does not have its base_commit{advice}")
    before = trees.at(commit)
    try:
        changes = read_patch(
            before, row.patch.encode(), row.test_patch.encode(), ignored=LISTS_OF_PEOPLE
        )
    except BadPatch as problem:
        raise Dropped(f"its patch {problem}") from None
    return before, with_changes(before, changes)


def entries(trees: Trees, rows: Mapping[str, Row]) -> list[Entry]:
    """The newest first."""
    dated = []
    order = {commit: at for at, commit in enumerate(trees.clone.commits)}
    for name, row in rows.items():
        commit, seconds, date = _found(trees, row) or ("", 0, "")
        facts = {
            "id": row.task_id or digest(commit, row.patch)[:12],
            "origin": "imported",
            "date": date,
            "commit": None,
            "base_commit": commit,
        }
        # Some rows name their tests as unittest does. Then the tests are found by running them.
        failing, passing = (
            [test for test in tests if "::" in test]
            for tests in (row.FAIL_TO_PASS, row.PASS_TO_PASS)
        )
        candidate = Candidate(facts, (), row.problem_statement, failing, passing)
        entry = Entry(name, candidate, partial(_around, trees, row, commit))
        dated.append(((-seconds, order.get(commit, 0)), entry))
    return [entry for _, entry in sorted(dated, key=lambda pair: pair[0])]


def export_rows(pack: HistoryPack) -> Iterator[str]:
    """Lines of JSON."""
    for task in pack.tasks.values():
        grader = pack.grader(task)
        changes = changes_between(grader.before, grader.after)
        row = {
            "instance_id": task.id,
            "repo": pack.name,
            "base_commit": task.base_commit,
            "patch": as_patch(grader.before, grader.fix),
            "test_patch": as_patch(
                grader.before, {n: d for n, d in changes.items() if n not in grader.fix}
            ),
            "problem_statement": task.statement,
            "FAIL_TO_PASS": task.failing,
            "PASS_TO_PASS": [test for test in grader.tests if test not in set(task.failing)],
            "created_at": task.date,
            "split": task.split,
        }
        yield json.dumps(row) + "\n"
