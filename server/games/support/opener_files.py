"""Reads the rows of a CSV or TSV file of openers."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import StringIO
from itertools import product
from pathlib import Path
from unicodedata import normalize

from sparring.errors import UsageError
from sparring.server.functions.sources.near_misses import gives_a_split, near_miss
from sparring.server.functions.sources.row_files import read_text

_MAX_LINES_ABOVE_HEADER = 20
# The titles that each column goes by. Where a file has several of them, the first is read.
_TITLES = {
    "text": ("text", "utterance", "query", "sentence", "message"),
    "category": ("category", "label_text", "label"),
    "intent": ("intent",),
    "split": ("split",),
}


@dataclass(frozen=True)
class OpenerRow:
    """One row of a file. A cell is None where the file has no such column."""

    file: str
    line: int
    text: str | None = None
    category: str | None = None
    intent: str | None = None
    split: str | None = None

    @property
    def place(self) -> str:
        return f"line {self.line} of {self.file}"


def label(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def _columns(header: list[str]) -> dict[str, str]:
    """The title of each column that the header has."""
    return {
        column: title
        for column, titles in _TITLES.items()
        for title in reversed(titles)
        if title in header
    }


def _find_header(lines: list[str], name: str) -> tuple[int, str]:
    """The number of lines above the header, and the delimiter."""
    for (above, line), delimiter in product(enumerate(lines[:_MAX_LINES_ABOVE_HEADER]), ",;\t"):
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if len(_columns(list(map(label, cells))).keys() - {"split"}) > 1:
                return above, delimiter
    first = next((line.strip() for line in lines if line.strip()), "")
    raise UsageError(
        f"{name} needs the columns text and category, text and intent, or category and intent, "
        f"and begins with {first!r:.200}"
    )


def _cells(lines: list[str], above: int, delimiter: str, name: str) -> list[tuple[int, list[str]]]:
    """The header and each row, after its line's number."""
    reader = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True, strict=True)
    advice = "a cell that has a quote mark must be in quotes, with that mark doubled"
    rows = []
    try:
        for cells in reader:
            if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise csv.Error("one quoted cell runs over several rows")
            rows.append((above + reader.line_num, cells))
    except csv.Error as error:
        raise UsageError(f"{name}, line {above + reader.line_num}: {error}: {advice}") from None
    return rows


def _check_titles(header: list[str], first_row: list[str], where: str) -> None:
    """Raises UsageError for a column that is named twice, or is misnamed and so not read."""
    columns = _columns(header)
    lacking = tuple(column for column in _TITLES if column not in columns)
    values = dict(zip(header, first_row, strict=False))
    for title in header:
        if title in columns.values():
            if header.count(title) > 1:
                raise UsageError(f"{where}: two columns are named {title}: rename one")
        elif "split" in lacking and gives_a_split(title, values.get(title)):
            raise UsageError(f"{where}: the column {title!r:.60} is not read: is it 'split'?")
        elif meant := near_miss(title, lacking):
            raise UsageError(f"{where}: the column {title!r:.60} is not read: is it {meant!r}?")


def opener_rows(path: Path, name: str) -> Iterator[OpenerRow]:
    """The file's rows that are not blank. Raises UsageError, which calls the file `name`."""
    # An accent may be saved as one character or two, and an opener's split must not depend on it.
    lines = StringIO(normalize("NFC", read_text(path, name))).readlines()
    above, delimiter = _find_header(lines, name)
    (_, titles), *rows = _cells(lines, above, delimiter, name)
    header = list(map(label, titles))
    columns = _columns(header)
    rows = [(line, cells) for line, cells in rows if any(map(str.strip, cells))]
    _check_titles(header, rows[0][1] if rows else [], f"{name}, line {above + 1}")
    for line, cells in rows:
        if any(map(str.strip, cells[len(header) :])):
            raise UsageError(
                f"{name}, line {line}: it has more cells than the header: quote text with "
                f"{delimiter!r}"
            )
        if list(map(label, cells)) != header:
            named = dict(zip(header, cells, strict=False))
            yield OpenerRow(name, line, **{c: named.get(title, "") for c, title in columns.items()})
