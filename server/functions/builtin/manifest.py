"""The list of built-in functions, vetted ahead of time so that start-up does not wait for them."""

import json
from collections.abc import Iterable
from dataclasses import astuple, replace
from functools import cache
from pathlib import Path

from sparring.server.code import syntax
from sparring.server.functions.builtin import grammar
from sparring.server.functions.sources.python_files import drafts_from_module
from sparring.server.functions.task import Draft, Listing

PATH = Path(__file__).with_name("manifest.json")
WRITTEN_SOURCE = "builtin:written"


@cache
def written_drafts() -> dict[str, Draft]:
    """Read as text and never imported: like any task, they run only in the sandbox.

    Each was written for all inputs of its examples' kinds, so no narrower domain is inferred.
    """
    files = sorted(PATH.with_name("written").glob("*.py"))
    modules = [syntax.parse(file.read_text(encoding="utf-8")) for file in files]
    return {
        draft.task_id: replace(draft, infer=False)
        for module in modules
        for draft in drafts_from_module(module, WRITTEN_SOURCE)
    }


def draft_for(task_id: str) -> Draft:
    if task_id.startswith(grammar.ID_PREFIX):
        return grammar.compose(int(task_id.removeprefix(grammar.ID_PREFIX)))
    return written_drafts()[task_id]


def read() -> list[Listing]:
    return [
        Listing(f"{grammar.ID_PREFIX}{task}" if isinstance(task, int) else task, *group)
        for *group, tasks in json.loads(PATH.read_text(encoding="utf-8"))
        for task in tasks
    ]


def write(listings: Iterable[Listing], path: Path = PATH) -> None:
    """One line for each split, difficulty, source and domain. A generated task is its number."""
    groups: dict[tuple[str, ...], list[str | int]] = {}
    for listing in listings:
        task_id, *group = astuple(listing)
        number = task_id.removeprefix(grammar.ID_PREFIX)
        groups.setdefault(tuple(group), []).append(task_id if number == task_id else int(number))
    lines = [json.dumps([*group, groups[group]], separators=(",", ":")) for group in sorted(groups)]
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")
