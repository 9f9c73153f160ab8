"""The migrations. Each is a pure function of its id."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from random import Random
from typing import Any

from sparring.server.games.core.catalog import Task
from sparring.server.games.migrate import application
from sparring.server.games.migrate.allow_list import AllowList, Entry, draw_allow_list
from sparring.server.games.migrate.application import Application
from sparring.server.games.migrate.sdk import UNITS, Domain, Reference, Sdk, reference
from sparring.server.games.migrate.sdks import BY_MODULE, SDKS

SOURCE = "builtin:generated"

_DOMAINS = {domain.name: domain for domain in SDKS}
_LEVELS = ("easy", "medium", "hard")
_SPLITS = ["train"] * 5 + ["validation", "test"]
_PER_DOMAIN = 20 * len(_LEVELS) * len(_SPLITS)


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
