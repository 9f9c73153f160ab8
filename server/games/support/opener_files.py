"""The rows of a CSV or TSV file of openers, as spreadsheets and people write them."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from sparring.errors import UsageError
from sparring.server.functions.sources.row_files import read_text

_MAX_LINES_ABOVE_HEADER = 20
# The names that each column goes by. Where a file has several of them, the first is read.
_NAMES = {
    "text": ("text", "utterance", "query", "sentence", "message"),
    "category": ("category", "label_text", "label"),
    "intent": ("intent",),
}
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')

_Lines = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class OpenerRow:
    """A cell is None where the file has no such column."""

    file: str
    line: int
    text: str | None
    category: str | None
    intent: str | None

    @property
    def place(self) -> str:
        return f"line {self.line} of {self.file}"


def label(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def _columns(header: list[str]) -> dict[str, str]:
    return {
        column: name
        for column, names in _NAMES.items()
        for name in reversed(names)
        if name in header
    }


def _header(lines: list[str], name: str) -> tuple[int, str]:
    """The header's position among the lines, and its delimiter. A title may come before it."""
    headers = []
    for at, line in enumerate(lines[:_MAX_LINES_ABOVE_HEADER]):
        delimiter = max(",;\t", key=line.count)
        headers.append([label(cell.strip().strip('"')) for cell in line.split(delimiter)])
        if len(_columns(headers[-1])) > 1:
            return at, delimiter
    found = ", ".join(filter(None, max(headers, key=lambda cells: sum(map(bool, cells)))))
    raise UsageError(
        f"{name} needs the columns text and category, text and intent, or category and intent, "
        f"and has {found or 'none':.200}"
    )


def _quoted_lines(text: str, delimiter: str, name: str, above: int) -> _Lines:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return [(above + reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        raise UsageError(f"{name}, line {above + reader.line_num}: {error}") from None


def _tabbed_lines(text: str, name: str, above: int) -> _Lines:
    """A spreadsheet quotes a TSV's cells as it does a CSV's. Other programs quote nothing."""
    try:
        lines = _quoted_lines(text, "\t", name, above)
        if not any("\t" in cell and "\n" in cell for _, cells in lines for cell in cells):
            return lines
    except UsageError:
        pass

    def unquoted(cell: str) -> str:
        whole = _QUOTED.fullmatch(cell)
        return whole[1].replace('""', '"') if whole else cell

    numbered = enumerate(text.split("\n"), above + 1)
    return [(number, list(map(unquoted, line.split("\t")))) for number, line in numbered]


def opener_rows(path: Path, name: str) -> Iterator[OpenerRow]:
    """`name` is what errors call the file. Raises UsageError."""
    # An accent may be saved as one character or two, and an opener's split must not depend on it.
    lines = normalize("NFC", read_text(path, name)).split("\n")
    above, delimiter = _header(lines, name)
    text = "\n".join(lines[above:])
    (_, first), *rows = (
        _tabbed_lines(text, name, above)
        if delimiter == "\t"
        else _quoted_lines(text, delimiter, name, above)
    )
    header = list(map(label, first))
    columns = _columns(header)
    for twice in (title for title in columns.values() if header.count(title) > 1):
        raise UsageError(f"{name}, line {above + 1}: two columns are named {twice}: rename one")
    for number, cells in rows:
        if any(map(str.strip, cells[len(header) :])):
            raise UsageError(
                f"{name}, line {number}: it has more cells than the header: quote text with "
                f"{delimiter!r}"
            )
        if any(map(str.strip, cells)) and list(map(label, cells)) != header:
            named = dict(zip(header, cells, strict=False))
            values = (named.get(columns[c], "") if c in columns else None for c in _NAMES)
            yield OpenerRow(name, number, *values)
