"""Reads a clone's history as changes: a commit, or a merged branch as one."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from sparring.errors import UsageError
from sparring.server.repos.git import GitFailed, git
from sparring.server.repos.history.store import read_tree
from sparring.server.repos.mining import checkout
from sparring.server.repos.trees import File

LISTS_OF_PEOPLE = [
    f"{folder}{name}{suffix}"
    for folder in ("", "*/")
    for name in (
        ".mailmap",
        "AUTHORS",
        "authors",
        "CONTRIBUTORS",
        "contributors",
        "CREDITS",
        "THANKS",
    )
    for suffix in ("", ".txt", ".md", ".rst")
]

# The merge of a branch that gathers others' work, as a maintenance branch does.
_GATHERING = re.compile(
    r"Merge (?:(?:remote[- ]tracking )?branch '|pull request #\d+ from )(?:\S+/)?"
    r"(?:main|master|stable|dev|develop|v?[\d.]+x?(?:-maintenance|-line)?)(?:'|\s|$)"
)
_SQUASHED = re.compile(r"\(#\d+\)$")
_CO_AUTHOR = re.compile(r"(?im)^[\w-]+-by: *(.+?) *<")


@dataclass(frozen=True)
class Commit:
    id: str
    parents: list[str]
    date: str
    people: list[str]
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


@dataclass(frozen=True)
class Change:
    """`messages` are the commit's own, and then those of a merged branch, oldest first."""

    commit: str
    parent: str
    date: str
    messages: list[str]


def _followed(files: Mapping[str, File], links: Mapping[str, str]) -> dict[str, File]:
    """Each link, as the tree's own files that it leads to."""
    found = {}
    for link, target in links.items():
        path = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
        for name, file in files.items():
            if f"{name}/".startswith(f"{path}/") and not link.startswith(f"{path}/"):
                found[link + name.removeprefix(path)] = file
    return found


class Clone:
    """`folder` may lie inside its repository, and is then the top of every tree."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._git = folder, partial(git, folder)
        try:
            self.head = self._git("rev-parse", "--verify", "HEAD").decode().strip()
        except GitFailed as error:
            raise UsageError(f"{folder} has no git history to read: {error.said}") from None

    @cached_property
    def commits(self) -> dict[str, Commit]:
        """The newest first, and never a commit before one that descends from it."""
        form = "--format=%H%n%P%n%cs%n%an%n%cn%n%B"
        text = self._git("log", "-z", "--date-order", "--no-show-signature", form, self.head, "--")
        found = {}
        for row in text.decode(errors="replace").split("\0")[:-1]:
            key, parents, date, author, committer, message = row.split("\n", 5)
            people = [author, committer, *_CO_AUTHOR.findall(message)]
            found[key] = Commit(key, parents.split(), date, people, message.strip())
        return found

    @property
    def people(self) -> set[str]:
        return {name for commit in self.commits.values() for name in commit.people}

    def _branch_of(self, merge: Commit) -> list[Commit]:
        ids = self._git("rev-list", "--date-order", merge.id, f"^{merge.parents[0]}", "--")
        return [self.commits[key] for key in ids.decode().split()[:0:-1]]

    def _changes(self) -> Iterator[Change]:
        merged: set[str] = set()
        for commit in self.commits.values():
            if commit.id in merged or not commit.parents:
                continue
            branch = self._branch_of(commit) if commit.parents[1:] else []
            own = {one.id for one in branch}
            gathered = sum(bool(_SQUASHED.search(one.subject)) for one in branch) > 1 or any(
                own.intersection(one.parents[1:]) for one in branch
            )
            # Many work on their fork's main branch, so its name alone says little of a request.
            is_named_so = _GATHERING.match(commit.subject) and (
                "pull request" not in commit.subject or any(one.parents[1:] for one in branch)
            )
            if not (branch and (gathered or is_named_so)):
                merged |= own
                messages = [commit.message, *(one.message for one in branch if not one.parents[1:])]
                yield Change(commit.id, commit.parents[0], commit.date, messages)

    def newest_changes(self, count: int) -> list[Change]:
        """Raises UsageError if a shallow clone lacks some of them."""
        changes = list(islice(self._changes(), count))
        if len(changes) < count and self.is_shallow:
            raise UsageError(
                f"{self.folder} is a shallow clone, with {len(changes)} of the {count} commits "
                "that were asked for: run `git fetch --unshallow` in it"
            )
        return changes

    @property
    def is_shallow(self) -> bool:
        return self._git("rev-parse", "--is-shallow-repository").strip() == b"true"

    def changed_files(self, change: Change) -> list[str]:
        options = "-r", "-z", "--name-only", "--no-renames", "--relative"
        names = self._git("diff-tree", *options, change.parent, change.commit, "--")
        return list(map(os.fsdecode, names.split(b"\0")[:-1]))

    @cached_property
    def _present_names(self) -> set[str]:
        names = self._git("ls-tree", "-r", "-z", "--name-only", self.head)
        return set(map(os.fsdecode, names.split(b"\0")))

    def _belongs(self, name: str) -> bool:
        """A secret that was once committed by mistake is gone from the newest tree."""
        path = Path(name)
        if name not in self._present_names and checkout.may_be_secret(path):
            return False
        lists_people = path.name in LISTS_OF_PEOPLE
        is_plain = name.isprintable() and not name.startswith('"')
        return is_plain and not (lists_people or name.endswith(checkout.OLD_COPIES))

    def files_at(self, commit: str) -> dict[str, File]:
        """Raises UsageError."""
        files, links = read_tree(self._git, commit)
        files = {name: file for name, file in files.items() if self._belongs(name)}
        files |= {n: file for n, file in _followed(files, links).items() if self._belongs(n)}
        checkout.check_size(self.folder, [len(file.data) for file in files.values()])
        return files
