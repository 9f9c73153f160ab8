"""Reads JSONL, or one JSON array, a row at a time, with the line numbers that an editor shows."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from sparring.errors import UsageError

MAX_LINE_CHARS = 16 << 20
MAX_ARRAY_CHARS = 256 << 20

_PEEKED_CHARS = 4096
_ARRAY_OF_ROWS = re.compile(r"\s*\[\s*[{\]]")
_NEXT_ITEM = re.compile(r"[^\s,]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class BadRow(ValueError):
    """The message says what is wrong with one row."""


def _lines(file: TextIO, path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARS:
            raise UsageError(f"{path}, line {number}: over {MAX_LINE_CHARS >> 20} MB in one line")
        if number == 1 and "\0" in line:
            raise UsageError(f"{path} is not UTF-8 text: save it as UTF-8, with no compression")
        # Files that were joined end to end keep each one's byte order mark.
        if line := line.removeprefix("\ufeff").strip():
            yield number, line


def _array_items(text: str, path: Path) -> Iterator[tuple[int, str]]:
    decoder, at, line, counted = json.JSONDecoder(), text.index("[") + 1, 1, 0
    while (found := _NEXT_ITEM.search(text, at)) and found[0] != "]":
        start = found.start()
        line, counted = line + text.count("\n", counted, start), start
        try:
            at = decoder.raw_decode(text, start)[1]
        except (ValueError, RecursionError) as error:
            where, why = getattr(error, "lineno", line), getattr(error, "msg", "it cannot be read")
            raise UsageError(f"{path}, line {where}: not valid JSON: {why}") from None
        yield line, text[start:at]
    if not found or text[found.end() :].strip():
        raise UsageError(
            f"{path} is neither one whole JSON array, nor JSONL with an object such as "
            '{"messages": [...]} on each line'
        )


def _rows(file: TextIO, path: Path) -> Iterator[tuple[int, str]]:
    is_array = _ARRAY_OF_ROWS.match(file.read(_PEEKED_CHARS))
    file.seek(0)
    if not is_array:
        return _lines(file, path)
    if len(text := file.read(MAX_ARRAY_CHARS + 1)) > MAX_ARRAY_CHARS:
        raise UsageError(f"{path} is an array of over {MAX_ARRAY_CHARS >> 20} MB: save it as JSONL")
    return _array_items(text, path)


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Blank lines are counted, and left out."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            yield from _rows(file, path) if file.seekable() else _lines(file, path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def parse_object(line: str) -> dict[str, Any]:
    if not line.isascii() and _SURROGATE.search(line):
        raise BadRow("not UTF-8 text: save the file as UTF-8")
    try:
        row = json.loads(line)
    except json.JSONDecodeError as error:
        hint = ". JSONL has one whole object on each line" * (line in "[{" or line[-1] == ",")
        raise BadRow(f"not valid JSON: {error.msg} (column {error.colno}){hint}") from None
    except (ValueError, RecursionError):
        raise BadRow("not valid JSON: it is nested too deeply, or a number is too long") from None
    if not isinstance(row, dict):
        raise BadRow('a row must be one object, such as {"messages": [...]}')
    if _ESCAPED_SURROGATE.search(line) and _SURROGATE.search(json.dumps(row, ensure_ascii=False)):
        raise BadRow("the text holds half of a surrogate pair, which no tokenizer can read")
    return row
