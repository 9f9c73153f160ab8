"""A user's openers: CSV or TSV files in Banking77's form, and the intents of their categories."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import StringIO
from itertools import product
from pathlib import Path
from unicodedata import normalize

from more_itertools import flatten

from sparring.errors import UsageError
from sparring.locations import without_split
from sparring.server.functions.bank import Refresh
from sparring.server.functions.sources.drafts import Skipped, source_name
from sparring.server.functions.sources.near_misses import gives_a_split, near_miss
from sparring.server.functions.sources.row_files import form_of, read_text
from sparring.server.functions.task import digest
from sparring.server.games.support import personas
from sparring.server.games.support.personas import Persona
from sparring.server.games.support.wordings import REQUESTS
from sparring.server.splits import SPLITS, split_for

_MAX_LINES_ABOVE_HEADER = 20
# The titles that each column goes by. Where a file has several of them, the first is read.
_TITLES = {
    "text": ("text", "utterance", "query", "sentence", "message"),
    "category": ("category", "label_text", "label"),
    "intent": ("intent",),
    "split": ("split",),
}

MAX_OPENER_CHARS = 1_000

# Of Banking77's categories, only these two plainly ask for something that the API does.
_KNOWN = {"lost_or_stolen_card": "block_card", "compromised_card": "block_card"}
_log = logging.getLogger(__name__)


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


def is_csv(location: str) -> bool:
    place = without_split(location)[0]
    return not place.startswith("hf://") and form_of(Path(place)) in (".csv", ".tsv")


def _names(locations: Sequence[str]) -> dict[str, str]:
    """What messages call each file. They are public, and the operator's paths are not."""
    names = [source_name(location) for location in locations]
    return {
        location: name if names.count(name) == 1 else f"{name} (file {number})"
        for number, (location, name) in enumerate(zip(locations, names, strict=True), 1)
    }


def _intents(rows: Iterable[OpenerRow]) -> dict[str, str]:
    """Each category's intent, from the files that have both columns."""
    given: dict[str, str] = {}
    for row in rows:
        category, intent = label(row.category or ""), label(row.intent or "")
        if row.category is not None and intent and intent not in REQUESTS:
            known = ", ".join(REQUESTS)
            raise UsageError(
                f"{row.file}, line {row.line}: unknown intent {intent!r:.60}: use {known}"
            )
        if category and intent and given.setdefault(category, intent) != intent:
            raise UsageError(
                f"{row.file}, line {row.line}: {category!r:.60} is already mapped to "
                f"{given[category]}"
            )
    return {intent: intent for intent in REQUESTS} | _KNOWN | given


def _split_of(row: OpenerRow, given: str | None, wording: str) -> str:
    """The split that the source was given, or else the row's own, or else its wording's."""
    own = label(row.split or "")
    if own and own not in SPLITS:
        known = ", ".join(SPLITS)
        raise UsageError(f"{row.file}, line {row.line}: unknown split {own!r:.60}: use {known}")
    split = given or own or "auto"
    return split_for(wording) if split == "auto" else split


def read_openers(locations: Sequence[str]) -> tuple[dict[str, Persona], list[Skipped]]:
    """Raises UsageError for a malformed file. A wording that comes again is kept once."""
    files = {
        location: list(opener_rows(Path(without_split(location)[0]).expanduser(), name))
        for location, name in _names(list(dict.fromkeys(locations))).items()
    }
    intents = _intents(flatten(files.values()))
    found: dict[str, Persona] = {}
    uses: dict[str, dict[str, str]] = {}
    skipped: list[Skipped] = []
    unmapped: Counter[str] = Counter()
    for location, rows in files.items():
        source, given = source_name(location), without_split(location)[1]
        for row in (row for row in rows if row.text is not None):
            opener = " ".join((row.text or "").split())
            category = label(row.category or "") or label(row.intent or "")
            if not category:
                skipped.append(Skipped(row.place, "it has neither a category nor an intent"))
            elif category not in intents:
                unmapped[category] += 1
            elif not 0 < len(opener) <= MAX_OPENER_CHARS:
                reason = f"its text must have 1 to {MAX_OPENER_CHARS:,} characters"
                skipped.append(Skipped(row.place, reason))
            else:
                wording = digest(re.findall(r"\w+", opener.casefold()))
                task_id, intent = f"opener-{wording}", intents[category]
                split = _split_of(row, given, wording)
                uses.setdefault(task_id, {}).setdefault(intent, row.place)
                if task_id not in found:
                    found[task_id] = personas.around(task_id, source, split, intent, opener)
    for task_id, places in uses.items():
        if len(places) > 1:
            del found[task_id]
            both = " and ".join(f"{intent} on {place}" for intent, place in places.items())
            skipped += [Skipped(at, f"its text has two intents: {both}") for at in places.values()]
    reasons = {category: f"no intent for its {count} rows" for category, count in unmapped.items()}
    return found, skipped + [Skipped(f"category {c!r:.80}", why) for c, why in reasons.items()]


class Openers:
    """A user's openers, as a source that can be refreshed."""

    def __init__(self, locations: Sequence[str] = ()) -> None:
        self._locations = locations
        self.personas, self.skipped = read_openers(locations)

    def refresh(self) -> Refresh:
        before, stale = self.personas, {}
        try:
            self.personas, self.skipped = read_openers(self._locations)
        except UsageError as error:
            _log.warning("The openers may be stale: %s", error)
            stale = dict.fromkeys(map(source_name, self._locations), str(error))
        return Refresh.between(before, self.personas, self.skipped, stale)
