"""Openers from CSV files in Banking77's form, and the map from their categories to intents."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from unicodedata import normalize

from sparring.errors import UsageError
from sparring.locations import without_split
from sparring.server.functions.bank import Refresh
from sparring.server.functions.behaviour import split_for
from sparring.server.functions.row_files import form_of, read_text
from sparring.server.functions.sources import Skipped, source_name
from sparring.server.functions.task import digest
from sparring.server.games.support import personas
from sparring.server.games.support.personas import Persona
from sparring.server.games.support.wordings import REQUESTS

MAX_OPENER_CHARS = 1_000

# Of Banking77's categories, only these two plainly ask for something that the API does.
_KNOWN = {"lost_or_stolen_card": "block_card", "compromised_card": "block_card"}
_log = logging.getLogger(__name__)


def is_csv(location: str) -> bool:
    place = without_split(location)[0]
    return not place.startswith("hf://") and form_of(Path(place)) in (".csv", ".tsv")


def _label(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def _rows(location: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row with the line that it ends on. Errors name the file, and not its folder."""
    name = source_name(location)
    # An accent may be saved as one character or two, and an opener's split must not depend on it.
    whole = normalize("NFC", read_text(Path(without_split(location)[0]).expanduser(), name))
    text = re.sub(r"\A\s*(sep=.\n)?", "", whole)  # The last is Excel's own note of its delimiter.
    above = whole.count("\n") - text.count("\n")
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = list(map(_label, next(reader, [])))
        if "category" not in header or not {"text", "intent"} & set(header):
            raise UsageError(
                f"{name} needs the columns text and category, or category and intent, "
                f"and has {', '.join(header) or 'none':.200}"
            )
        for cells in reader:
            if any(map(str.strip, cells[len(header) :])):
                raise csv.Error(f"it has more cells than the header: quote text with {delimiter!r}")
            if any(map(str.strip, cells)):
                yield (
                    above + reader.line_num,
                    dict.fromkeys(header, "") | dict(zip(header, cells, strict=False)),
                )
    except csv.Error as error:
        raise UsageError(f"{name}, line {above + reader.line_num}: {error}") from None


def _intents(files: dict[str, list[tuple[int, dict[str, str]]]]) -> dict[str, str]:
    given: dict[str, str] = {}
    for name, rows in files.items():
        for line, row in rows:
            category, intent = _label(row["category"]), _label(row.get("intent", ""))
            if intent and intent not in REQUESTS:
                known = ", ".join(REQUESTS)
                raise UsageError(f"{name}, line {line}: unknown intent {intent!r:.60}: use {known}")
            if intent and given.setdefault(category, intent) != intent:
                raise UsageError(
                    f"{name}, line {line}: {category!r:.60} is already mapped to {given[category]}"
                )
    return {intent: intent for intent in REQUESTS} | _KNOWN | given


def read_openers(locations: Sequence[str]) -> tuple[dict[str, Persona], list[Skipped]]:
    """Raises UsageError for a malformed file. A wording that comes again is kept once."""
    files = {source_name(location): list(_rows(location)) for location in locations}
    given = {source_name(location): without_split(location)[1] for location in locations}
    intents = _intents(files)
    found: dict[str, Persona] = {}
    skipped: list[Skipped] = []
    unmapped: Counter[str] = Counter()
    for name, rows in files.items():
        for line, row in rows if rows and "text" in rows[0][1] else ():
            opener, category = " ".join(row["text"].split()), _label(row["category"])
            wording = digest(re.findall(r"\w+", opener.casefold()))
            if category not in intents:
                unmapped[category] += 1
            elif not 0 < len(opener) <= MAX_OPENER_CHARS:
                reason = f"its text must have 1 to {MAX_OPENER_CHARS:,} characters"
                skipped.append(Skipped(f"line {line} of {name}", reason))
            elif (task_id := f"opener-{wording}") not in found:
                split = split_for(wording) if given[name] in (None, "auto") else str(given[name])
                found[task_id] = personas.around(task_id, name, split, intents[category], opener)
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
