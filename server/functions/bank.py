"""The functions that a server plays, gathered from its sources."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from sparring.errors import UsageError
from sparring.server.functions.behaviour import split_for
from sparring.server.functions.builtin import manifest
from sparring.server.functions.cases import hidden_cases
from sparring.server.functions.sources import Skipped, read_source
from sparring.server.functions.task import Case, Draft, Function, Listing, Unusable
from sparring.server.functions.vet import Vetted, prepare, vet
from sparring.server.sandbox import Sandbox

# A game's own demand on a function. It raises Unusable.
Requirement = Callable[[Function, list[Case], Sandbox], None]

_DOMAINS: dict[type, str] = {
    str: "strings",
    list: "lists",
    tuple: "lists",
    set: "lists",
    dict: "dicts",
}


def _vet_one(sandbox: Sandbox, requirement: Requirement, item: Draft | Skipped) -> Vetted | Skipped:
    if isinstance(item, Skipped):
        return item
    try:
        vetted = vet(item, sandbox)
        requirement(vetted.function, vetted.cases, sandbox)
    except Unusable as error:
        return Skipped(item.task_id, str(error))
    return vetted


def vet_all(
    items: Iterable[Draft | Skipped], sandbox: Sandbox, requirement: Requirement
) -> list[Vetted | Skipped]:
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(partial(_vet_one, sandbox, requirement), items))


def listing_for(draft: Draft, vetted: Vetted) -> Listing:
    domain = _DOMAINS.get(type(vetted.cases[0].arguments[0]), "numbers")
    split = draft.split or split_for(vetted.behaviour)
    return Listing(draft.task_id, split, vetted.difficulty, draft.source, domain)


@dataclass
class FunctionBank:
    """Built-in functions are listed from their manifest, and made only when they are played."""

    sandbox: Sandbox
    listings: dict[str, Listing] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    _loaded: dict[str, tuple[Function, list[Case]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._builtin = lru_cache(maxsize=1024)(self._make_builtin)

    def _make_builtin(self, task_id: str) -> tuple[Function, list[Case]]:
        function = prepare(manifest.draft_for(task_id), self.sandbox)
        return function, hidden_cases(function, self.sandbox)

    def get(self, task_id: str) -> tuple[Function, list[Case]]:
        """A listed function, with its hidden cases."""
        return self._loaded.get(task_id) or self._builtin(task_id)

    @classmethod
    def load(
        cls, sources: Sequence[str], sandbox: Sandbox, requirement: Requirement
    ) -> "FunctionBank":
        """A user's task takes the place of a built-in one with the same id."""
        bank = cls(sandbox)
        locations = list(dict.fromkeys(sources))
        if "builtin" in locations:
            locations.remove("builtin")
            bank.listings = {listing.task_id: listing for listing in manifest.read()}
        items = [item for location in locations for item in read_source(location)]
        _refuse_shared_ids(items)
        usable = []
        for item, result in zip(items, vet_all(items, sandbox, requirement), strict=True):
            if isinstance(result, Skipped):
                bank.skipped.append(result)
            elif isinstance(item, Draft):
                usable.append((item, result))
        # A split given for one function also holds for those that behave as it does.
        given = {vetted.behaviour: draft.split for draft, vetted in usable if draft.split}
        for draft, vetted in usable:
            placed = replace(draft, split=draft.split or given.get(vetted.behaviour))
            bank.listings[draft.task_id] = listing_for(placed, vetted)
            bank._loaded[draft.task_id] = (vetted.function, vetted.cases)
        return bank


def _refuse_shared_ids(items: list[Draft | Skipped]) -> None:
    owners: dict[str, str] = {}
    for draft in (item for item in items if isinstance(item, Draft)):
        if draft.task_id in owners:
            raise UsageError(
                f"task_id {draft.task_id!r} is in both {owners[draft.task_id]} and {draft.source}: "
                "rename one of them"
            )
        owners[draft.task_id] = draft.source
