"""The migrations, with their allow-lists and invented names. Each is a pure function of its id."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import count
from random import Random
from typing import Any

from more_itertools import unique_everseen

from sparring.server.games.core.catalog import Task
from sparring.server.games.migrate import application
from sparring.server.games.migrate.application import Application
from sparring.server.games.migrate.sdk import UNITS, Domain, Reference, Sdk, reference
from sparring.server.games.migrate.sdks import BY_MODULE, SDKS

REGIONS = ("EU", "US", "India", "Brazil")

SOURCE = "builtin:generated"

_DOMAINS = {domain.name: domain for domain in SDKS}
_LEVELS = ("easy", "medium", "hard")
_SPLITS = ["train"] * 5 + ["validation", "test"]
_PER_DOMAIN = 20 * len(_LEVELS) * len(_SPLITS)

# Any name in an SDK's description, but for `key`, which is the application's own argument.
_NAME = re.compile(r"\b(?!key\b)[A-Za-z_]+")


@dataclass(frozen=True)
class Entry:
    """`region` and `max_volume` are conditions, where they are set."""

    sdk: str
    domain: str
    region: str | None = None
    max_volume: int | None = None


@dataclass(frozen=True)
class AllowList:
    """`domain` is the kind of SDK that the project needs."""

    entries: tuple[Entry, ...]
    domain: str
    region: str | None = None
    volume: int | None = None

    def objection(self, sdk: str) -> str | None:
        """Why this SDK may not be used, if it may not. The words give no fact away."""
        entry = next((entry for entry in self.entries if entry.sdk == sdk), None)
        if entry is None:
            return "not on the list"
        if entry.domain != self.domain:
            return "wrong domain"
        if entry.region not in (None, self.region):
            return "wrong region"
        if entry.max_volume is not None and (self.volume or 0) > entry.max_volume:
            return "too much volume"
        return None

    @property
    def allowed(self) -> list[str]:
        return [entry.sdk for entry in self.entries if not self.objection(entry.sdk)]


def draw_allow_list(
    rng: Random, domain: str, allowed: list[str], barred: list[str], others: list[Entry], level: int
) -> AllowList:
    """Level 1 adds conditions on the region, and level 2 on the volume too."""
    region = rng.choice(REGIONS) if level else None
    volume = rng.randrange(150, 900, 100) if level > 1 else None
    entries = [entry for entry in others if rng.random() < 0.5]
    for sdk in allowed + barred:
        own_region = rng.choice([region, region, None])
        limit = rng.choice([rng.randrange(volume + 50, 1000, 100), None]) if volume else None
        if sdk in barred:
            fault = rng.randint(0, level)
            if fault == 0:
                continue
            if volume and fault == 2:
                limit = rng.randrange(100, volume, 100)
            else:
                own_region = rng.choice([other for other in REGIONS if other != region])
        entries.append(Entry(sdk, domain, own_region, limit))
    return AllowList(tuple(rng.sample(entries, len(entries))), domain, region, volume)


@dataclass(frozen=True)
class Migration:
    """`prepare` and `finish` do what the application's own lines do."""

    domain: Domain
    old: Sdk
    candidates: tuple[str, ...]
    allow_list: AllowList
    application: Application
    prepare: Callable[[str], str]
    finish: Callable[[Any], object]
    sdks: Mapping[str, tuple[Sdk, Domain]] = field(
        default_factory=lambda: BY_MODULE, compare=False, repr=False
    )

    def reference(self, module: str) -> Reference:
        app = self.application
        return reference(*self.sdks[module], app.is_listing, app.forgiving)

    def code_for(self, module: str) -> str:
        return application.source(self.application, self.reference(module))


def _task(domain: str, number: int) -> Task:
    split, level = _SPLITS[number % len(_SPLITS)], _LEVELS[number % len(_LEVELS)]
    return Task(f"{domain}-{number}", split, level, SOURCE, {"domain": domain})


def all_tasks() -> Iterator[Task]:
    return (_task(domain, number) for number in range(_PER_DOMAIN) for domain in _DOMAINS)


def _offered(domain: Domain, held_out: bool) -> list[Sdk]:
    return [sdk for sdk in SDKS[domain][1:] if sdk.held_out == held_out]


@lru_cache(maxsize=512)
def migration(task_id: str) -> Migration:
    """Easy keeps the quantity's unit. Medium converts it and handles errors. Hard is paged."""
    name, _, number = task_id.rpartition("-")
    task, domain, rng = _task(name, int(number)), _DOMAINS[name], Random(f"migration {task_id}")
    level, held_out = _LEVELS.index(task.difficulty), task.split == "test"
    rivals = rng.sample(_offered(domain, held_out), 3)
    unused = [sdk for sdk in _offered(domain, False) if sdk not in rivals]
    old = SDKS[domain][0] if rng.random() < 0.5 else rng.choice(unused)
    # A little under half of the rivals are allowed, so that approving blindly loses.
    allowed = rivals[
        : 1 + (rng.random() < 0.45 and (level > 0 or rivals[1].unit == rivals[0].unit))
    ]
    elsewhere = rng.sample([other for other in SDKS if other != domain], 1 + (level > 0))
    others = [Entry(rng.choice(_offered(d, held_out)).module, d.name) for d in elsewhere]
    modules = [sdk.module for sdk in rivals]
    candidates = [*modules, *(entry.sdk for entry in others)]
    rng.shuffle(candidates)
    allow_list = draw_allow_list(
        rng, name, modules[: len(allowed)], modules[len(allowed) :], others, level
    )

    listing = level == 2
    endings = application.LISTING_ENDINGS if listing else application.ACTION_ENDINGS
    preparation, ending = rng.choice(list(application.PREPARATIONS)), rng.choice(list(endings))
    inputs = domain.inputs[:1] if listing else domain.inputs
    variable = "found" if listing else domain.result
    units = sorted({sdk.unit for sdk in SDKS[domain]}, key=UNITS.__getitem__)
    unit = rng.choice([unit for unit in units if (unit == allowed[0].unit) == (level == 0)])
    verb = rng.choice(domain.verbs)
    app = Application(
        f"{verb}_history" if listing else verb,
        ("key", *rng.sample(inputs, len(inputs))),
        preparation.format(inputs[0]),
        variable,
        ending.format(variable),
        *(("", "") if listing else (inputs[-1], unit)),
        forgiving=level == 1,
    )
    prepare = application.PREPARATIONS[preparation]
    return Migration(domain, old, tuple(candidates), allow_list, app, prepare, endings[ending])


def _names_in(sdk: Sdk) -> list[str]:
    return _NAME.findall(
        f"{sdk.setup} {sdk.action} {sdk.result} {sdk.error} {sdk.listing} {sdk.page}"
    )


# Nothing comes from a held-out SDK. With a capital, "none" would be a Python keyword.
_WORDS = sorted(
    {name.lower() for sdk, _ in BY_MODULE.values() if not sdk.held_out for name in _names_in(sdk)}
    - {"none"}
)
_STEMS = [word for word in _WORDS if word.isalpha() and 3 <= len(word) <= 6]


def _invented_modules(rng: Random) -> Iterator[str]:
    """Two stems each, so that no name is a Python module's or one of the application's."""
    drawn = ("".join(rng.sample(_STEMS, 2)) for _ in count())
    return unique_everseen(name for name in drawn if name not in BY_MODULE and name not in _WORDS)


def _renamed_sdk(sdk: Sdk, module: str, rng: Random) -> Sdk:
    names = list(dict.fromkeys(_names_in(sdk)))
    words = dict(zip(names, rng.sample(_WORDS, len(names)), strict=True))

    def reworded(text: str) -> str:
        return _NAME.sub(lambda m: words[m[0]].title() if m[0][0].isupper() else words[m[0]], text)

    return replace(
        sdk,
        module=module,
        setup=reworded(sdk.setup),
        action=reworded(sdk.action),
        result=reworded(sdk.result),
        error=reworded(sdk.error),
        listing=reworded(sdk.listing),
        page=reworded(sdk.page),
    )


def renamed(job: Migration, rng: Random) -> Migration:
    """The migration with invented names. Each SDK keeps its style, unit, paging and conditions.

    There are few enough SDKs for a model to learn each one's domain and calls by heart. With new
    names in every episode, it has to read the catalogue, the allow-list and the reference.
    """
    modules = dict(zip((job.old.module, *job.candidates), _invented_modules(rng), strict=False))
    sdks = {
        new: (_renamed_sdk(job.sdks[old][0], new, rng), job.sdks[old][1])
        for old, new in modules.items()
    }
    entries = tuple(replace(entry, sdk=modules[entry.sdk]) for entry in job.allow_list.entries)
    return replace(
        job,
        old=sdks[modules[job.old.module]][0],
        candidates=tuple(modules[module] for module in job.candidates),
        allow_list=replace(job.allow_list, entries=entries),
        sdks=sdks,
    )
