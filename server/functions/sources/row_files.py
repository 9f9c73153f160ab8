"""The rows of a JSON, JSONL or Parquet file, each with its place in the file."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from sparring.errors import UsageError

MAX_FILE_CHARS = 64 << 20

_WHITESPACE = re.compile(r"\s*")
_SEPARATOR = re.compile(r"[\s,]*")

# A place such as "line 3", and the row that is there.
Row = tuple[str, object]


def form_of(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return ".jsonl" if suffix == ".ndjson" else suffix


def _too_large(label: str) -> UsageError:
    return UsageError(f"{label} is over the limit of {MAX_FILE_CHARS >> 20} MB: split it")


def read_text(path: Path, label: str) -> str:
    """`label` is what an error calls the file."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text: str = file.read(MAX_FILE_CHARS + 1)
    except UnicodeDecodeError as error:
        raise UsageError(f"{label} is not UTF-8 text ({error.reason}): save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(
            f"{label} cannot be read: {getattr(error, 'strerror', 0) or error}"
        ) from None
    if len(text) > MAX_FILE_CHARS:
        raise _too_large(label)
    return text


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _with_offsets(text: str) -> Iterator[tuple[int, object]]:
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


def json_rows(text: str, label: str) -> Iterator[Row]:
    try:
        rows = list(_with_offsets(text))
    except json.JSONDecodeError as error:
        line = min(error.lineno, text.rstrip().count("\n") + 1)
        raise UsageError(f"{label}, line {line}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{label}: not valid JSON: {error}") from None
    line, counted = 1, 0
    for offset, row in rows:
        line, counted = line + text.count("\n", counted, offset), offset
        yield f"line {line}", row


def rows_by_line(text: str) -> Iterator[Row]:
    """JSONL in which one bad line spoils no other: its row is the ValueError that says why."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                row = json.loads(line.rstrip().removesuffix(","))
            except (ValueError, RecursionError) as error:
                row = ValueError(f"not valid JSON: {getattr(error, 'msg', error)}")
            yield f"line {number}", row


def parquet_rows(path: Path, label: str) -> Iterator[Row]:
    # Imported here: it takes tens of megabytes, and most servers never meet such a file.
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(group.total_byte_size for group in groups) > MAX_FILE_CHARS:
                raise _too_large(label)
            rows = file.read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        reason = str(error).replace(str(path), label)
        raise UsageError(f"{label} is not a Parquet file that can be read: {reason}") from None
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))
