"""Reads a task source: a Python file or folder, a file of rows, or a Hub dataset."""

from dataclasses import replace
from pathlib import Path

from sparring.errors import UsageError
from sparring.locations import without_split
from sparring.server.code import syntax
from sparring.server.functions.sources.folders import project_files
from sparring.server.functions.sources.hub import Dataset, HubUnreachable
from sparring.server.functions.sources.python_files import drafts_from_module
from sparring.server.functions.sources.row_files import Row, form_of, read_text, rows_in
from sparring.server.functions.sources.row_sets import Skipped as Skipped
from sparring.server.functions.sources.row_sets import read_dataset, read_rows, task_id_of
from sparring.server.functions.sources.statements import BadStatement
from sparring.server.functions.task import Draft

_FORMS = (".py", ".json", ".jsonl", ".parquet")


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
