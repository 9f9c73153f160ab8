"""Openers from CSV files in Banking77's form, and the map from their categories to intents."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from more_itertools import flatten

from sparring.errors import UsageError
from sparring.locations import without_split
from sparring.server.functions.bank import Refresh
from sparring.server.functions.sources.drafts import Skipped, source_name
from sparring.server.functions.sources.row_files import form_of
from sparring.server.functions.task import digest
from sparring.server.games.support import personas
from sparring.server.games.support.opener_files import OpenerRow, label, opener_rows
from sparring.server.games.support.personas import Persona
from sparring.server.games.support.wordings import REQUESTS
from sparring.server.splits import SPLITS, split_for

MAX_OPENER_CHARS = 1_000

# Of Banking77's categories, only these two plainly ask for something that the API does.
_KNOWN = {"lost_or_stolen_card": "block_card", "compromised_card": "block_card"}
_log = logging.getLogger(__name__)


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
