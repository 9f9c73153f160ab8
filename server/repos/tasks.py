"""One task of a pack: a bug, and the tests that catch it."""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import Literal

from pydantic import BaseModel, ConfigDict

from sparring.server.code import syntax
from sparring.server.functions.task import digest
from sparring.server.repos.repository import Edits, Repository
from sparring.server.repos.running.reports import Failure
from sparring.server.repos.sources import Function, changed_lines, lines_of
from sparring.server.repos.splicing import plain_tree
from sparring.server.splits import split_for

MAX_SHOWN_TESTS, SHOWN_TEST_LINES = 2, 12


class Hunk(BaseModel):
    """`text` takes the place of the file's lines from `start` up to `end`, counted from 0."""

    model_config = ConfigDict(frozen=True)

    file: str
    start: int
    end: int
    text: str


class RepairTask(BaseModel):
    """`failing` are known to fail, and others may. `shown` has the output of the first of them.

    `passing` are some tests that reach the bug and still pass. `survival` is the share of the
    function's other bugs that no test caught, where mining measured it. `statement` is what an
    imported row said.
    """

    model_config = ConfigDict(frozen=True)

    id: str
    family: str
    split: Literal["train", "validation", "test"]
    difficulty: Literal["easy", "medium", "hard"]
    functions: list[str]
    hunks: list[Hunk]
    failing: list[str]
    shown: dict[str, Failure]
    passing: list[str] = []
    survival: float | None = None
    statement: str = ""

    @property
    def origin(self) -> str:
        return "imported" if self.family == "imported" else "planted"

    def edits(self, repository: Repository) -> dict[str, str]:
        return edits_from(self.hunks, repository)

    def __hash__(self) -> int:
        return hash(self.id)


def edits_from(hunks: Sequence[Hunk], repository: Repository) -> dict[str, str]:
    lines = {hunk.file: list(repository.sources[hunk.file].lines) for hunk in hunks}
    for hunk in reversed(hunks):
        lines[hunk.file][hunk.start : hunk.end] = [hunk.text]
    return {file: "".join(own) for file, own in lines.items()}


def hunks_of(edits: Edits, repository: Repository) -> tuple[Hunk, ...]:
    lines = {file: repository.sources[file].lines for file in sorted(edits)}
    return tuple(h for f, old in lines.items() for h in _hunks_between(f, old, lines_of(edits[f])))


def _hunks_between(file: str, old: list[str], new: list[str]) -> list[Hunk]:
    start, old_end, new_end = changed_lines(old, new)
    matcher = SequenceMatcher(None, old[start:old_end], new[start:new_end], autojunk=False)
    return [
        Hunk(file=file, start=start + a, end=start + b, text="".join(new[start + c : start + d]))
        for kind, a, b, c, d in matcher.get_opcodes()
        if kind != "equal"
    ]


def standard_code(function: Function) -> str:
    """With no comment or docstring, as debug shows a function."""
    return syntax.unparse([plain_tree(function.snippet)])


def split_of(function: Function) -> str:
    """By its code, so that a copy in another file or pack is in the same split."""
    return split_for(digest(standard_code(function)))


def to_show(failing: Sequence[str]) -> list[str]:
    """At least half of the failing tests stay hidden, if there are two or more."""
    return list(failing[: max(1, min(MAX_SHOWN_TESTS, len(failing) // 2))])


def is_in_traceback(function: Function, failure: Failure) -> bool:
    name = function.snippet.node.name
    return any(file == function.file and own == name for file, _, own in failure.frames)


def _difficulty(
    repository: Repository, functions: Sequence[Function], shown: Mapping[str, Failure]
) -> str:
    """By what the failures give away: the function in a traceback, its name, or nothing."""
    if len(functions) != 1:
        return "hard"
    [function] = functions
    if any(is_in_traceback(function, failure) for failure in shown.values()):
        return "easy"
    *classes, name = function.name.partition("::")[2].partition("#")[0].split(".")
    word = classes[-1] if classes and name.startswith("__") else name.strip("_")
    texts = [test.partition("::")[2] for test in shown]
    for failure in shown.values():
        texts += [failure.message, failure.example]
        texts += [
            repository.statement_at(file, line, {}, SHOWN_TEST_LINES)
            for file, line, _ in failure.frames[:1]
        ]
    is_named = re.search(rf"(?i)(?<![a-z]){re.escape(word)}(?![a-z])", "\n".join(texts))
    return "medium" if is_named else "hard"


def make_task(
    repository: Repository,
    edits: Edits,
    family: str,
    functions: Sequence[Function],
    failing: Sequence[str],
    shown: Mapping[str, Failure],
    passing: Sequence[str] = (),
) -> RepairTask:
    hunks = hunks_of(edits, repository)
    # A solver sees the id and the buggy text. With a hash of the hunks alone, it could try each
    # line and find the bug's place.
    key = digest(repository.digest, [tuple(dict(hunk).values()) for hunk in hunks])
    return RepairTask.model_validate(
        {
            "id": key[:12],
            "family": family,
            "split": split_of(functions[0]) if functions else split_for(key),
            "difficulty": _difficulty(repository, functions, shown),
            "functions": [function.name for function in functions],
            "hunks": hunks,
            "failing": failing,
            "shown": shown,
            "passing": passing,
        }
    )
