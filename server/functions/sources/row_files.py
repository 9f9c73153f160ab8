"""Reads the text of a task file, and the rows of a JSON, JSONL or Parquet one."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from sparring.errors import UsageError
from sparring.files import json_rows

MAX_FILE_BYTES = 64 << 20

# A place such as "line 3", and the row that is there.
Row = tuple[str, object]


def form_of(path: Path) -> str:
    """The suffix that says how to read the file."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return ".jsonl" if suffix == ".ndjson" else suffix


def _too_large(label: str) -> UsageError:
    return UsageError(f"{label} is over the limit of {MAX_FILE_BYTES >> 20} MB: split it")


def read_text(path: Path, label: str) -> str:
    """The text of a UTF-8 file, which may be gzipped. `label` is what an error calls it."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text: str = file.read(MAX_FILE_BYTES + 1)
    except UnicodeDecodeError as error:
        raise UsageError(f"{label} is not UTF-8 text ({error.reason}): save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"cannot read {label}: {reason}") from None
    if len(text) > MAX_FILE_BYTES:
        raise _too_large(label)
    return text


def _parquet_rows(path: Path, label: str) -> Iterator[Row]:
    # Imported here: it takes tens of megabytes, and most servers never meet such a file.
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(group.total_byte_size for group in groups) > MAX_FILE_BYTES:
                raise _too_large(label)
            rows = file.read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        reason = str(error).replace(str(path), label)
        raise UsageError(f"{label} is not a Parquet file that can be read: {reason}") from None
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def rows_in(path: Path, label: str, keep_bad: bool = False) -> list[Row]:
    """The file's rows. With `keep_bad`, a broken line of JSONL gives the ValueError to raise."""
    if form_of(path) == ".parquet":
        return list(_parquet_rows(path, label))
    rows = json_rows(path, label, keep_bad=keep_bad, max_bytes=MAX_FILE_BYTES)
    return [(f"line {line}", row) for line, row in rows]
