"""Fills a pack with tasks from a clone's commits, or from rows that name its commits."""

import logging
import math
import re
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

from sparring.errors import UsageError
from sparring.server.functions.task import digest
from sparring.server.repos.history.changed_lines import fix_lines, holds
from sparring.server.repos.history.checking import (
    Candidate,
    Checked,
    Checker,
    Dropped,
    require_source_and_tests,
)
from sparring.server.repos.history.cleaning import cleaned
from sparring.server.repos.history.commits import Change, Clone
from sparring.server.repos.history.store import TreeStore
from sparring.server.repos.history.tasks import HistoryTask, as_test_list, fix_between
from sparring.server.repos.mining.journal import Journal, progress
from sparring.server.repos.trees import File, Files
from sparring.server.sandbox import CORES
from sparring.server.splits import Split

_TEST_SHARE, _VALIDATION_SHARE = 0.2, 0.1
_NATIVE_SOURCE = (".c", ".h", ".cc", ".cpp", ".hpp", ".pyx", ".pxd", ".rs")
_NAME_AND_VERSION = re.compile(rb"(?m)^(?:Metadata-Version|Name|Version): .*\n")
_SUBJECT_CHARS = 60

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """A change, under the name that it is reported by. `trees` may raise Dropped."""

    name: str
    candidate: Candidate
    trees: Callable[[], tuple[Files, Files]]


@dataclass(frozen=True)
class Mined:
    """`trees` is the store's packfile. `flaky` are the tests that no task uses for that reason."""

    tasks: list[HistoryTask]
    trees: bytes
    skipped: dict[str, str]
    tests: int
    flaky: list[str]


def name_and_version(metadata: bytes) -> bytes:
    """The rest of a package's metadata has its authors, and may have its newest changelog."""
    return b"".join(_NAME_AND_VERSION.findall(metadata.partition(b"\n\n")[0] + b"\n"))


def _native_source(files: Files) -> dict[str, bytes]:
    return {name: file.data for name, file in files.items() if name.endswith(_NATIVE_SOURCE)}


@dataclass(frozen=True)
class Trees:
    """A clone's trees, each with what the newest one's build made, as far as that suits it."""

    clone: Clone
    newest: Files
    built: Files

    def at(self, commit: str) -> dict[str, File]:
        """Raises Dropped."""
        try:
            files = self.clone.files_at(commit)
        except UsageError as error:
            raise Dropped(str(error).replace(str(self.clone.folder), "its tree")) from None
        folders = {PurePosixPath(name).parent for name in files}
        # An extension that was built from later source would hold later fixes.
        suits_extensions = _native_source(files) == _native_source(self.newest)
        for name, file in self.built.items():
            path = PurePosixPath(name)
            if path.parent.suffix == ".egg-info":
                data = name_and_version(file.data) if path.name == "PKG-INFO" else file.data
                files.setdefault(f"{path.parent.name}/{path.name}", File(data))
            elif path.parent in folders and (path.suffix != ".so" or suits_extensions):
                files.setdefault(name, file)
        return files

    def _around(self, change: Change) -> tuple[Files, Files]:
        require_source_and_tests(self.clone.changed_files(change))
        before, after = self.at(change.parent), self.at(change.commit)
        if _native_source(before) != _native_source(after):
            raise Dropped("it changes source that must be compiled")
        return before, after

    def entries(self, count: int) -> list[Entry]:
        """For the newest changes, the newest first."""
        found, people = [], self.clone.people
        for change in self.clone.newest_changes(count):
            facts = {
                # The catalogue is public, and a commit's hash would lead to the fix.
                "id": digest(change.commit)[:12],
                "origin": "history",
                "date": change.date,
                "commit": change.commit,
                "base_commit": change.parent,
            }
            subject = cleaned(change.messages[0], people).partition("\n")[0][:_SUBJECT_CHARS]
            name = f"{change.commit[:10]} {subject}".strip()
            candidate = Candidate(dict(facts), change.messages)
            found.append(Entry(name, candidate, partial(self._around, change)))
        return found


def _checking(
    entries: Sequence[Entry], checker: Checker, journal: Journal
) -> Generator[Checked | str, None, None]:
    """In the entries' order, so that the number of cores decides nothing."""
    if earlier := journal.earlier("commits"):
        _log.info("Going on after %d commits", len(earlier))

    def check(entry: Entry) -> Checked | str:
        if entry.name not in earlier:
            try:
                earlier[entry.name] = checker.check(entry.candidate, *entry.trees()).model_dump()
            except Dropped as reason:
                earlier[entry.name] = str(reason)
            journal.add("commits", entry.name, earlier[entry.name])
        found = earlier.pop(entry.name)
        return found if isinstance(found, str) else Checked.model_validate(found)

    threads = ThreadPoolExecutor(CORES)
    try:
        yield from threads.map(check, entries)
    finally:
        threads.shutdown(cancel_futures=True)


def splits_by_date(count: int) -> list[Split]:
    """For tasks that stand newest first."""
    test, validation = math.ceil(_TEST_SHARE * count), round(_VALIDATION_SHARE * count)
    sizes: dict[Split, int] = {
        "test": test,
        "validation": validation,
        "train": count - test - validation,
    }
    return [split for split, size in sizes.items() for _ in range(size)]


def _stored(
    kept: dict[str, tuple[Entry, Checked]], flaky: set[str], store: TreeStore
) -> tuple[dict[str, HistoryTask], dict[str, str]]:
    """Adds each task's trees to the store. Returns the tasks, and the reasons for the others."""
    tasks, skipped, seen = {}, {}, set()
    for name, (entry, checked) in reversed(kept.items()):
        task, (before, after) = checked.task, entry.trees()
        lines = fix_lines(before, after, fix_between(before, after, task.scope))
        key = frozenset(lines.items()), frozenset(task.failing)
        if not (failing := [test for test in task.failing if test not in flaky]):
            skipped[name] = "its tests were flaky in another commit"
        elif key in seen:
            skipped[name] = "an earlier one makes the same change"
        else:
            seen.add(key)
            tests = as_test_list([test for test in checked.tests if test not in flaky])
            trees = {"tree": before, "fixed_tree": after, "test_list": tests}
            ids = {field: store.add(files) for field, files in trees.items()}
            tasks[name] = task.model_copy(update={"failing": failing, **ids})
    return dict(reversed(tasks.items())), skipped


def seen_in_training(
    held_out: Mapping[str, tuple[HistoryTask, TreeStore]],
    training: Mapping[str, Callable[[], Files]],
) -> list[tuple[str, str]]:
    """Each training tree that holds the fix of a held-out task, with that task."""
    fixes = {}
    for name, (task, store) in held_out.items():
        before, after = store.read(task.tree), store.read(task.fixed_tree)
        fixes[name] = fix_lines(before, after, fix_between(before, after, task.scope))
    found = []
    for tree, read in training.items() if fixes else ():
        files = read()
        found += [(tree, name) for name, fix in fixes.items() if holds(files, fix)]
    return found


def _split(tasks: dict[str, HistoryTask], store: TreeStore) -> dict[str, str]:
    """Sets each task's split. A change that was undone, and later made again, must then go."""
    for (name, task), split in zip(list(tasks.items()), splits_by_date(len(tasks)), strict=True):
        tasks[name] = task.model_copy(update={"split": split})
    held_out = {name: (task, store) for name, task in tasks.items() if task.split != "train"}
    training = {
        name: partial(store.read, task.fixed_tree)
        for name, task in tasks.items()
        if task.split == "train"
    }
    seen = seen_in_training(held_out, training)
    return {name: "a training task's tree already holds its fix" for _, name in seen}


def mine_history(
    entries: Sequence[Entry], checker: Checker, limit: int | None, by_date: bool, journal: Journal
) -> Mined:
    """`entries` stand newest first."""
    kept: dict[str, tuple[Entry, Checked]] = {}
    skipped = dict.fromkeys((entry.name for entry in entries), "--limit was reached first")
    with (
        progress("Checking commits", len(entries)) as advance,
        closing(_checking(entries, checker, journal)) as results,
    ):
        for entry, found in zip(entries, results, strict=True):
            advance(1)
            if isinstance(found, str):
                skipped[entry.name] = found
            else:
                kept[entry.name] = entry, found
                del skipped[entry.name]
            if len(kept) == limit:
                break
    flaky, store = {test for _, checked in kept.values() for test in checked.flaky}, TreeStore()
    tasks, reasons = _stored(kept, flaky, store)
    seen = _split(tasks, store)
    skipped |= reasons | (seen if by_date else {})
    tasks = {name: task for name, task in tasks.items() if name not in skipped}
    trees = (tree for t in tasks.values() for tree in (t.tree, t.fixed_tree, t.test_list))
    tests = {test for name in tasks for test in kept[name][1].tests} - flaky
    return Mined(list(tasks.values()), store.packed(trees), skipped, len(tests), sorted(flaky))
