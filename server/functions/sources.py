"""Reads a task source: a Python file or folder, a file of rows, or a Hub dataset."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from sparring.errors import UsageError
from sparring.locations import without_split
from sparring.server.functions import syntax
from sparring.server.functions.hub import Dataset, HubUnreachable
from sparring.server.functions.python_files import drafts_from_module
from sparring.server.functions.row_files import MAX_FILE_CHARS as MAX_FILE_CHARS
from sparring.server.functions.row_files import (
    Row,
    form_of,
    json_rows,
    parquet_rows,
    read_text,
    rows_by_line,
)
from sparring.server.functions.rows import draft_from_row
from sparring.server.functions.statements import BadStatement
from sparring.server.functions.task import Draft, Split, Unusable

_FORMS = (".py", ".json", ".jsonl", ".parquet")
_SPLIT_WORDS: dict[str, Split] = {
    "test": "test",
    "validation": "validation",
    "valid": "validation",
    "dev": "validation",
    "train": "train",
}


@dataclass(frozen=True)
class Skipped:
    task_id: str
    reason: str


def _rows(path: Path, label: str, forgiving: bool = False) -> list[Row]:
    if form_of(path) == ".parquet":
        return list(parquet_rows(path, label))
    text = read_text(path, label)
    try:
        return list(json_rows(text, label))
    except UsageError:
        if forgiving and form_of(path) == ".jsonl":
            return list(rows_by_line(text))
        raise


def _item(place: str, row: object, source: str, used: dict[str, str]) -> Draft | Skipped:
    """`used` gives the place of each id so far. Raises ValueError for a malformed row."""
    if isinstance(row, ValueError):
        raise row
    item: Draft | Skipped
    try:
        item = draft_from_row(row, source)
    except Unusable as error:
        item = Skipped(str(row["task_id"]), f"{error} (the row on {place})")  # type: ignore[index]
    if item.task_id in used:
        raise ValueError(f"task_id {item.task_id!r} is already used on {used[item.task_id]}")
    used[item.task_id] = place
    return item


def _read_rows(path: Path, source: str) -> Iterator[Draft | Skipped]:
    used: dict[str, str] = {}
    for place, row in _rows(path, str(path)):
        try:
            yield _item(place, row, source, used)
        except ValueError as error:
            raise UsageError(f"{path}, {place}: {error}") from None


def _splits_by_name(names: Iterable[str]) -> dict[str, Split]:
    """Uploaders call a lone file `train`, so that name counts only beside a test file."""
    splits: dict[str, Split] = {}
    for name in names:
        words = re.findall("[a-z]+", name.lower())
        if named := [split for word, split in _SPLIT_WORDS.items() if word in words]:
            splits[name] = named[0]
    has_test = "test" in splits.values()
    return {name: split for name, split in splits.items() if has_test or split != "train"}


def _read_dataset(files: dict[str, Path], source: str) -> list[Draft | Skipped]:
    """Others may add to a dataset, so a malformed row is skipped, and stops no other."""
    items: list[Draft | Skipped] = []
    used: dict[str, str] = {}
    splits = _splits_by_name(files)
    for name, path in files.items():
        for position, row in _rows(path, f"{source}/{name}", forgiving=True):
            place = f"{position} of {name}"
            try:
                item = _item(place, row, source, used)
            except ValueError as error:
                task_id = row.get("task_id") if isinstance(row, dict) else None
                item = Skipped(f"{task_id or place!s:.200}", f"{error} ({place})")
            if isinstance(item, Draft):
                item = replace(item, split=item.split or splits.get(name))
            items.append(item)
    return items


def _read_file(path: Path, source: str, id_prefix: str = "") -> list[Draft | Skipped]:
    if form_of(path) not in _FORMS:
        raise UsageError(
            f"{path} is not a task file: expected .py, .json or .jsonl (or .gz), or .parquet"
        )
    if form_of(path) != ".py":
        return list(_read_rows(path, source))
    try:
        return list(drafts_from_module(syntax.parse(read_text(path, str(path))), source, id_prefix))
    except SyntaxError as error:
        raise UsageError(
            f"{path}, line {error.lineno or 1}: not valid Python: {error.msg}"
        ) from None
    except BadStatement as error:
        raise UsageError(f"{path}, {error}") from None


def source_name(location: str) -> str:
    """A file's name alone: the catalogue is public, and the operator's paths are not."""
    location = without_split(location)[0]
    if location.startswith("hf://"):
        return Dataset.at(location).name
    return Path(location).expanduser().resolve().name


def _in_given_split(items: list[Draft | Skipped], location: str) -> list[Draft | Skipped]:
    if not (given := without_split(location)[1]):
        return items
    split = None if given == "auto" else given
    return [replace(item, split=split) if isinstance(item, Draft) else item for item in items]


def read_cached_dataset(location: str, outage: HubUnreachable) -> list[Draft | Skipped]:
    if not (files := Dataset.at(without_split(location)[0]).cached()):
        raise outage
    return _in_given_split(_read_dataset(files, source_name(location)), location)


def read_source(location: str) -> list[Draft | Skipped]:
    """Raises UsageError, naming the file and the line, for a missing or malformed source."""
    return _in_given_split(_read_place(without_split(location)[0]), location)


def _read_place(location: str) -> list[Draft | Skipped]:
    path, source = Path(location).expanduser(), source_name(location)
    if location.startswith("hf://"):
        items = _read_dataset(Dataset.at(location).fetch(), source)
    elif not path.exists():
        raise UsageError(f"task source {location!r} does not exist")
    elif path.is_dir():
        items = [
            item
            for file in sorted(path.rglob("*.py"))
            if not any(part.startswith(".") for part in file.relative_to(path).parts)
            for item in _read_file(file, source, f"{file.relative_to(path).with_suffix('')}/")
        ]
    else:
        items = _read_file(path, source)
    if not items:
        raise UsageError(f"task source {location!r} holds no functions")
    return items
