"""Users' files: atomic writes, locks, and rows of JSON."""

import gzip
import json
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sparring.errors import SparringError, UsageError

PARTIAL = ".partial"

_SEPARATORS = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder()


def check_destination(path: Path, force: bool) -> None:
    """Raise UsageError unless a new file can be written at `path`."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder: -o takes a file")
    if path.exists() and not force:
        raise UsageError(f"{path} already exists: choose another file, or pass --force")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"cannot write {path}: {folder} is not a folder that can be written to")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError in the block, such as a full disk, into a SparringError that names `path`."""
    try:
        yield
    except OSError as error:
        raise SparringError(f"cannot write {path}: {error.strerror or error}") from error


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


def _flush(path: Path) -> None:
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file() and not file.is_symlink():
            with file.open("rb") as opened:
                os.fsync(opened.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path for a new file or folder, which takes the place of `path` when the block ends.

    If the block fails, `path` stays as it was, and nothing is left beside it.
    """
    partial = path.with_name(path.name + PARTIAL)
    # A folder cannot be renamed over another, so the old one steps aside for a moment.
    old = path.with_name(f"{path.name}.old{PARTIAL}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove(partial)
        try:
            yield partial
            _flush(partial)
            if partial.is_dir() and path.is_dir():
                _remove(old)
                path.rename(old)
            partial.replace(path)
        finally:
            _remove(partial)
            if old.exists() and not path.exists():
                old.rename(path)
            _remove(old)


def write_whole(path: Path, content: str | bytes) -> None:
    """Write a file atomically, so that no reader sees half of it. Text is written as UTF-8."""
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def locked(path: Path, if_busy: str | None = None) -> Iterator[None]:
    """Hold the lock of a file or folder, which need not exist, against processes and threads.

    If another holds it, raise UsageError with the message `if_busy`, or without one wait.
    """
    path = path.resolve()
    lock_file = path.with_name(f".{path.name}.lock")
    held: list[os.stat_result] = []
    lock = FileLock(
        lock_file,
        blocking=if_busy is None,
        thread_local=False,
        on_acquired=lambda descriptor: held.append(os.fstat(descriptor)),
    )
    with writing(path):
        try:
            lock.acquire()
            while not held[-1].st_nlink:  # The last holder removed the file that we had opened.
                lock.release()
                lock.acquire()
        except Timeout:
            raise UsageError(if_busy) from None
    try:
        yield
    finally:
        _remove(lock_file)
        lock.release()


class BadRow(ValueError):
    """The message says what is wrong with one row."""


def _lines(
    path: Path, label: str, max_bytes: int | None, unfinished: bool
) -> Iterator[tuple[int, str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    number, size = 0, 0
    try:
        with opener(path, "rb") as file:
            while line := file.readline(-1 if max_bytes is None else max_bytes + 1):
                number, size = number + 1, size + len(line)
                if max_bytes is not None and size > max_bytes:
                    raise UsageError(f"{label} is over the limit of {max_bytes >> 20} MB: split it")
                if not unfinished or line.endswith(b"\n"):
                    yield number, line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{label}, line {number}: not UTF-8 text: save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"cannot read {label}: {reason}") from None


def _after_separators(text: str, at: int) -> int:
    match = _SEPARATORS.match(text, at)
    return match.end() if match else at


def _values(text: str, line: int, is_array: bool = False) -> Iterator[tuple[int, Any]]:
    """Each JSON value in a text that starts at `line`, with its own line. A BadRow ends them."""
    text = text.rstrip()
    first, at, end, counted = line, 0, len(text), 0
    try:
        if is_array:
            json.loads(text)  # Checks the brackets and commas that the loop steps over.
            at, end = text.index("[") + 1, end - 1
        while (at := _after_separators(text, at)) < end:
            line, counted = line + text.count("\n", counted, at), at
            value, at = _DECODER.raw_decode(text, at)
            yield line, value
    except json.JSONDecodeError as error:
        reason = f"not valid JSON: {error.msg} (column {error.colno})"
        yield first + error.lineno - 1, BadRow(reason)
    except (ValueError, RecursionError):
        yield line, BadRow("not valid JSON: it is nested too deeply, or a number is too long")


def _is_jsonl(first: str, second: str) -> bool:
    """Whether the first two lines are rows. One of them may be broken."""
    return first.rstrip(", \t\r\n").endswith("}") or second.startswith("{") or "{" not in first


def json_rows(
    path: Path,
    label: str | None = None,
    *,
    keep_bad: bool = False,
    unfinished: bool = False,
    max_bytes: int | None = None,
) -> Iterator[tuple[int, Any]]:
    """Each row of a JSONL file, a JSON array or a run of objects, after the line that it starts on.

    JSONL is streamed, and a `.gz` file is unpacked. Errors are UsageErrors, which call the file
    `label`. With `keep_bad`, a broken line of JSONL is yielded as a BadRow, and spoils no other.
    With `unfinished`, a last line with no line end is left out, as a killed writer leaves one.
    """
    label = label or str(path)
    lines = _lines(path, label, max_bytes, unfinished)
    # Read ahead to the second line that is not blank.
    head: list[tuple[int, str]] = []
    filled: list[str] = []
    for number, text in lines:
        head.append((number, text))
        if text.strip():
            filled.append(text)
        if len(filled) == 2:
            break
    first, second, *_ = *filled, "", ""
    is_array = first.lstrip().startswith("[")
    by_line = not is_array and _is_jsonl(first, second)
    if by_line:
        rows = chain.from_iterable(_values(text, number) for number, text in chain(head, lines))
    else:
        rows = chain(_values("".join(text for _, text in chain(head, lines)), 1, is_array))
    for number, row in rows:
        if isinstance(row, BadRow) and not (keep_bad and by_line):
            raise UsageError(f"{label}, line {number}: {row}")
        yield number, row
