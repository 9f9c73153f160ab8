"""The functions that a server plays, gathered from its sources."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Condition
from time import monotonic

from cachetools import LRUCache, cached

from sparring.errors import UsageError
from sparring.locations import without_split
from sparring.server.functions.builtin import manifest
from sparring.server.functions.contracts.inference import with_contract
from sparring.server.functions.inputs.cases import hidden_cases
from sparring.server.functions.sources.drafts import (
    Skipped,
    read_cached_dataset,
    read_source,
    source_name,
)
from sparring.server.functions.sources.hub import HubUnreachable
from sparring.server.functions.task import Case, Dispute, Draft, Function, Listing, Unusable
from sparring.server.functions.vet import Vetted, prepare, vet
from sparring.server.sandbox import Sandbox
from sparring.server.splits import split_for

# A game's own demand on a function. It raises Unusable.
Requirement = Callable[[Function, list[Case], Sandbox], None]
# The function if it is sound, and the reason if it is skipped. One that fails the demand has both.
_Verdict = tuple[Vetted | None, Skipped | None]

_log = logging.getLogger(__name__)
_PROGRESS_SECONDS = 3
_DOMAINS: dict[type, str] = {
    str: "strings",
    list: "lists",
    tuple: "lists",
    set: "lists",
    dict: "dicts",
}


def _judge(sandbox: Sandbox, requirement: Requirement, item: Draft | Skipped) -> _Verdict:
    if isinstance(item, Skipped):
        return None, item
    vetted = None
    try:
        vetted = vet(item, sandbox)
        requirement(vetted.function, vetted.cases, sandbox)
    except Unusable as error:
        if vetted and vetted.function.contract.narrows:
            # A bug may show only on inputs that inference has left out.
            wider = _judge(sandbox, requirement, replace(item, infer=False))
            if not wider[1]:
                return wider
        return vetted, Skipped(item.task_id, str(error))
    return vetted, None


def _judge_all(
    items: Sequence[Draft | Skipped], sandbox: Sandbox, requirement: Requirement
) -> list[_Verdict]:
    verdicts: list[_Verdict] = []
    reported = monotonic()
    with ThreadPoolExecutor(4) as pool:
        for verdict in pool.map(partial(_judge, sandbox, requirement), items):
            verdicts.append(verdict)
            if monotonic() - reported >= _PROGRESS_SECONDS:
                _log.info("Checked %s of %s functions", f"{len(verdicts):,}", f"{len(items):,}")
                reported = monotonic()
    return verdicts


def vet_all(
    items: Sequence[Draft | Skipped], sandbox: Sandbox, requirement: Requirement
) -> list[Vetted | Skipped]:
    verdicts = _judge_all(items, sandbox, requirement)
    return [result for vetted, skipped in verdicts if (result := skipped or vetted)]


def listing_for(draft: Draft, vetted: Vetted) -> Listing:
    domain = _DOMAINS.get(type(vetted.cases[0].arguments[0]), "numbers")
    split = draft.split or split_for(vetted.behaviour)
    return Listing(draft.task_id, split, vetted.difficulty, draft.source, domain)


@dataclass(frozen=True)
class Refresh:
    """`stale` gives, for each source that could not be read, the reason."""

    added: list[str]
    changed: list[str]
    removed: list[str]
    skipped: list[Skipped]
    stale: dict[str, str]

    @classmethod
    def between(
        cls,
        before: Mapping[str, object],
        after: Mapping[str, object],
        skipped: list[Skipped],
        stale: dict[str, str],
    ) -> "Refresh":
        """`before` and `after` give each task's content, by its id."""
        return cls(
            added=[task_id for task_id in after if task_id not in before],
            changed=[key for key, content in after.items() if before.get(key, content) != content],
            removed=[task_id for task_id in before if task_id not in after],
            skipped=skipped,
            stale=stale,
        )


@dataclass
class FunctionBank:
    """Built-in functions are listed from their manifest, and made only when they are played.

    `set_aside` holds sound functions that fail the requirement. They are among the `skipped`, but
    a game with no such requirement can play them.
    """

    sandbox: Sandbox
    listings: dict[str, Listing] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    _loaded: dict[str, tuple[Function, list[Case]]] = field(default_factory=dict)
    set_aside: dict[str, Listing] = field(default_factory=dict)
    stale: dict[str, str] = field(default_factory=dict)
    revision: int = 0
    disputes: dict[str, list[Dispute]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._builtin = cached(LRUCache(1024), condition=Condition())(self._make_builtin)
        self._requirement: Requirement = lambda *_: None
        self._builtins: dict[str, Listing] = {}
        self._read: dict[str, list[Draft | Skipped]] = {}
        self._verdicts: dict[str, _Verdict] = {}

    def _make_builtin(self, task_id: str) -> tuple[Function, list[Case]]:
        if task_id not in self._builtins:
            raise UsageError(f"task {task_id!r:.80} has been removed from its source")
        draft = manifest.draft_for(task_id)
        function = with_contract(draft, prepare(draft, self.sandbox), self.sandbox)
        return function, hidden_cases(function, self.sandbox)

    def get(self, task_id: str) -> tuple[Function, list[Case]]:
        """A listed function, with its hidden cases."""
        return self._loaded.get(task_id) or self._builtin(task_id)

    def loaded(self) -> Mapping[str, tuple[Function, list[Case]]]:
        """The functions that are not built in."""
        return self._loaded

    @classmethod
    def load(
        cls, sources: Sequence[str], sandbox: Sandbox, requirement: Requirement
    ) -> "FunctionBank":
        """A user's task takes the place of a built-in one with the same id."""
        bank = cls(sandbox)
        bank._requirement = requirement
        for location in dict.fromkeys(sources):
            place, split = without_split(location)
            if place == "builtin":
                listed = manifest.read()
                moved = (
                    listed
                    if split in (None, "auto")
                    else [replace(one, split=split) for one in listed]
                )
                bank._builtins = {listing.task_id: listing for listing in moved}
                continue
            try:
                bank._read[location] = read_source(location)
            except HubUnreachable as error:
                bank._read[location] = read_cached_dataset(location, error)
                bank._note_stale(location, error)
            _refuse_shared_ids([item for items in bank._read.values() for item in items])
        bank._stock()
        return bank

    def _note_stale(self, location: str, error: Exception) -> None:
        _log.warning("The tasks of %s may be stale: %s", location, error)
        name = source_name(location)
        # The reason is public, and the operator's paths are not.
        place = without_split(location)[0]
        path = place if place.startswith("hf://") else str(Path(place).expanduser())
        self.stale[name] = str(error).replace(path, name).replace(place, name)

    def refresh(self) -> Refresh:
        """Read every source again. One that cannot be read keeps the tasks that it had."""
        self.stale = {}
        for location in self._read:
            try:
                read = self._read | {location: read_source(location)}
                _refuse_shared_ids([item for items in read.values() for item in items])
            except UsageError as error:
                self._note_stale(location, error)
            else:
                self._read = read
        before = self._contents()
        if self._read:
            self._stock()
        return Refresh.between(before, self._contents(), self.skipped, self.stale)

    def _contents(self) -> dict[str, tuple[str, Listing]]:
        listings = self.listings | self.set_aside
        return {key: (function.hash, listings[key]) for key, (function, _) in self._loaded.items()}

    def _stock(self) -> None:
        """List what has been read. Only rows that are new are vetted."""
        items = {repr(item): item for source in self._read.values() for item in source}
        new = [key for key in items if key not in self._verdicts]
        verdicts = _judge_all([items[key] for key in new], self.sandbox, self._requirement)
        known = self._verdicts | dict(zip(new, verdicts, strict=True))
        self._verdicts = {key: known[key] for key in items}
        sound = [
            (draft, vetted, skipped)
            for draft, (vetted, skipped) in zip(
                items.values(), self._verdicts.values(), strict=True
            )
            if isinstance(draft, Draft) and vetted
        ]
        # A split given for one function also holds for those that behave as it does.
        given = {vetted.behaviour: draft.split for draft, vetted, _ in sound if draft.split}
        listings, loaded = dict(self._builtins), {}
        set_aside: dict[str, Listing] = {}
        for draft, vetted, skipped in sound:
            if skipped and draft.task_id in listings:
                continue
            placed = replace(draft, split=draft.split or given.get(vetted.behaviour))
            (set_aside if skipped else listings)[draft.task_id] = listing_for(placed, vetted)
            loaded[draft.task_id] = (vetted.function, vetted.cases)
        self._loaded, self.listings, self.set_aside = loaded, listings, set_aside
        self.disputes = {draft.task_id: v.disputes for draft, v, _ in sound if v.disputes}
        self.skipped = [skipped for _, skipped in self._verdicts.values() if skipped]
        self.revision += 1


def _refuse_shared_ids(items: list[Draft | Skipped]) -> None:
    owners: dict[str, str] = {}
    for draft in (item for item in items if isinstance(item, Draft)):
        if draft.task_id in owners:
            raise UsageError(
                f"task_id {draft.task_id!r} is in both {owners[draft.task_id]} and {draft.source}: "
                "rename one of them"
            )
        owners[draft.task_id] = draft.source
