"""A migration whose SDKs go by invented names.

There are few enough SDKs for a model to learn each one's domain and calls by heart. With new names
in every episode, it has to read them from the catalogue, the allow-list and the reference.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from random import Random

from more_itertools import unique_everseen

from sparring.server.games.migrate.sdk import Sdk
from sparring.server.games.migrate.sdks import BY_MODULE
from sparring.server.games.migrate.tasks import Migration

# Any name in an SDK's description, but for `key`, which is the application's own argument.
_NAME = re.compile(r"\b(?!key\b)[A-Za-z_]+")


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


def _modules(rng: Random) -> Iterator[str]:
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
    """Each SDK keeps its style, unit and paging, and its place on the allow-list."""
    modules = dict(zip((job.old.module, *job.candidates), _modules(rng), strict=False))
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
