"""Reads a task source: a Python file or folder, or a JSON or JSONL file (gzip too)."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sparring.errors import UsageError
from sparring.server.functions import syntax
from sparring.server.functions.python_files import drafts_from_module
from sparring.server.functions.rows import draft_from_row
from sparring.server.functions.task import Draft, Unusable

MAX_FILE_CHARS = 64 << 20

_FORMS = (".py", ".json", ".jsonl")
_WHITESPACE = re.compile(r"\s*")
_SEPARATOR = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Skipped:
    task_id: str
    reason: str


def _form(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_text(path: Path) -> str:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text: str = file.read(MAX_FILE_CHARS + 1)
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text ({error.reason}): save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None
    if len(text) > MAX_FILE_CHARS:
        raise UsageError(f"{path} is over the limit of {MAX_FILE_CHARS >> 20} MB: split it")
    return text


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _rows(text: str) -> Iterator[tuple[int, object]]:
    """Each row with its offset, from an array or from objects that follow one another."""
    at = _skip(_WHITESPACE, text, 0)
    end = len(text.rstrip())
    if text.startswith("[", at):
        json.loads(text)  # Checks the brackets and commas that the loop below steps over.
        at, end = at + 1, end - 1
    decoder = json.JSONDecoder()
    while (at := _skip(_SEPARATOR, text, at)) < end:
        try:
            row, after = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            # A JSONL row that lacks its end is only noticed on the next line.
            if text.startswith("{", error.pos) and text[error.pos - 1] == "\n":
                raise json.JSONDecodeError("This row is not closed", text, at) from None
            raise
        yield at, row
        at = after


def _read_json(path: Path, text: str, source: str) -> Iterator[Draft | Skipped]:
    try:
        rows = list(_rows(text))
    except json.JSONDecodeError as error:
        line = min(error.lineno, text.rstrip().count("\n") + 1)
        raise UsageError(f"{path}, line {line}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid JSON: {error}") from None
    first_lines: dict[str, int] = {}
    line, counted = 1, 0
    for offset, row in rows:
        line, counted = line + text.count("\n", counted, offset), offset
        item: Draft | Skipped
        try:
            item = draft_from_row(row, source)
        except ValueError as error:
            raise UsageError(f"{path}, line {line}: {error}") from None
        except Unusable as error:
            item = Skipped(str(row["task_id"]), f"{error} (the row on line {line})")  # type: ignore[index]
        if item.task_id in first_lines:
            raise UsageError(
                f"{path}, line {line}: task_id {item.task_id!r} is already used on line "
                f"{first_lines[item.task_id]}"
            )
        first_lines[item.task_id] = line
        yield item


def _read_file(path: Path, source: str, id_prefix: str = "") -> list[Draft | Skipped]:
    if _form(path) not in _FORMS:
        raise UsageError(f"{path} is not a task file: expected .py, .json or .jsonl (or .gz)")
    text = _read_text(path)
    if _form(path) != ".py":
        return list(_read_json(path, text, source))
    try:
        return list(drafts_from_module(syntax.parse(text), source, id_prefix))
    except SyntaxError as error:
        raise UsageError(
            f"{path}, line {error.lineno or 1}: not valid Python: {error.msg}"
        ) from None


def read_source(location: str) -> list[Draft | Skipped]:
    """Raises UsageError, naming the file and the line, for a missing or malformed source."""
    if location.startswith("hf://"):
        raise UsageError(f"{location}: Hub datasets are not supported; download the file first")
    path = Path(location).expanduser()
    if not path.exists():
        raise UsageError(f"task source {location!r} does not exist")
    # The name alone: the catalogue is public, and the operator's paths are not.
    source = path.resolve().name
    if path.is_dir():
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
