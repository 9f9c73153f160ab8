"""Reads a task source: a Python file or folder, a file of rows, or a Hub dataset."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from sparring.errors import UsageError
from sparring.locations import without_split
from sparring.server.code import syntax
from sparring.server.functions.sources.folders import project_files
from sparring.server.functions.sources.hub import Dataset, HubUnreachable
from sparring.server.functions.sources.python_files import drafts_from_module
from sparring.server.functions.sources.row_files import Row, form_of, read_text, rows_in
from sparring.server.functions.sources.rows import draft_from_row, misspelt_keys, with_plain_keys
from sparring.server.functions.sources.statements import BadStatement
from sparring.server.functions.task import Draft, Unusable
from sparring.server.splits import Split

_SPLIT_WORDS: dict[str, Split] = {
    "test": "test",
    "testing": "test",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "train": "train",
}
_log = logging.getLogger(__name__)

_FORMS = (".py", ".json", ".jsonl", ".parquet")


@dataclass(frozen=True)
class Skipped:
    task_id: str
    reason: str


def task_id_of(row: object) -> str | None:
    keys = row.items() if isinstance(row, dict) else ()
    return next((str(v) for key, v in keys if key.strip().lower() == "task_id"), None)


@dataclass
class _Reader:
    """`places` says where each id was first seen."""

    source: str
    places: dict[str, str] = field(default_factory=dict)
    _warned: set[str] = field(default_factory=set)

    def item(self, place: str, row: object) -> Draft | Skipped:
        """Raises ValueError for a malformed row."""
        if isinstance(row, ValueError):
            raise row
        if isinstance(row, dict):
            row = with_plain_keys(row)
            for key, meant in misspelt_keys(row):
                if meant != "difficulty":  # Every other field decides the split or the grading.
                    raise ValueError(f"the key {key!r:.60} is not read: is it {meant!r}?")
                if key not in self._warned:
                    self._warned.add(key)
                    where = f"{self.source}, {place}"
                    _log.warning("In %s, the key %r is not read: is it %r?", where, key, meant)
        item: Draft | Skipped
        try:
            item = draft_from_row(row, self.source)
        except Unusable as error:
            item = Skipped(str(task_id_of(row)), f"{error} (the row on {place})")
        if first := self.places.get(item.task_id):
            raise ValueError(f"task_id {item.task_id!r} is already used on {first}")
        self.places[item.task_id] = place
        return item


def read_rows(path: Path, source: str) -> Iterator[Draft | Skipped]:
    """Raises UsageError for a malformed row."""
    reader = _Reader(source)
    for place, row in rows_in(path, str(path)):
        try:
            yield reader.item(place, row)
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


def _config_of(name: str) -> str:
    """Its folder, less any that only names a split."""
    return "/".join(part for part in PurePosixPath(name).parts[:-1] if part not in _SPLIT_WORDS)


def read_dataset(files: Mapping[str, list[Row]], source: str) -> list[Draft | Skipped]:
    """Others may add to a dataset, so a malformed row is skipped, and stops no other.

    Folders that hold the same ids are configs of one dataset. The first has its rows read.
    """
    items: list[Draft | Skipped] = []
    reader, splits = _Reader(source), _splits_by_name(files)
    configs: dict[str, str] = {}
    repeats: Counter[tuple[str, str]] = Counter()
    for name, rows in files.items():
        config = _config_of(name)
        for position, row in rows:
            place, task_id = f"{position} of {name}", task_id_of(row)
            if task_id and (first := configs.setdefault(task_id, config)) != config:
                repeats[first, config] += 1
                continue
            try:
                item = reader.item(place, row)
            except ValueError as error:
                item = Skipped(f"{task_id or place:.200}", f"{error} ({place})")
            if isinstance(item, Draft):
                item = replace(item, split=item.split or splits.get(name))
            items.append(item)
    for (first, other), count in repeats.items():
        _log.warning(
            f"{source} has several configs. {first or 'its top folder'}/ is read, and {count} rows "
            f"of {other}/ are left out, since they have the same ids. To read those, give "
            f"{source}/{other}"
        )
    return items


def _read_dataset(files: dict[str, Path], source: str) -> list[Draft | Skipped]:
    rows = {name: rows_in(path, f"{source}/{name}", keep_bad=True) for name, path in files.items()}
    return read_dataset(rows, source)


def _read_python(path: Path, label: str, source: str, id_prefix: str = "") -> list[Draft | Skipped]:
    try:
        return list(drafts_from_module(syntax.parse(read_text(path, label)), source, id_prefix))
    except SyntaxError as error:
        raise UsageError(
            f"{label}, line {error.lineno or 1}: not valid Python: {error.msg}"
        ) from None
    except BadStatement as error:
        raise UsageError(f"{label}, {error}") from None


def _read_file(path: Path, source: str) -> list[Draft | Skipped]:
    if form_of(path) not in _FORMS:
        raise UsageError(
            f"{path} is not a task file: expected .py, .json, .jsonl or .ndjson (or .gz), "
            "or .parquet"
        )
    if form_of(path) == ".py":
        return _read_python(path, str(path), source)
    return list(read_rows(path, source))


def _read_folder(folder: Path, source: str) -> list[Draft | Skipped]:
    """A file that cannot be read is skipped. A `.json` file with no task is passed over."""
    items: list[Draft | Skipped] = []
    row_files: dict[str, list[Row]] = {}
    for file in project_files(folder):
        path, name, form = folder / file, file.as_posix(), form_of(file)
        try:
            if form == ".py":
                items += _read_python(path, name, source, f"{file.with_suffix('')}/")
            elif form in _FORMS and (form != ".json" or "task_id" in read_text(path, name).lower()):
                rows = rows_in(path, name, keep_bad=True)
                if not any(task_id_of(row) for _, row in rows):
                    raise UsageError(f"{name} has no row with a task_id")
                row_files[name] = rows
        except UsageError as error:
            items.append(Skipped(name, f"the file is left out: {error}"))
    return items + read_dataset(row_files, source)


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
        try:
            items = _read_folder(path, source)
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    else:
        items = _read_file(path, source)
    if not items:
        raise UsageError(f"task source {location!r} holds no functions")
    return items
