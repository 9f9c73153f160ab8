"""The keys of a task's row, as people type them."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any


def with_plain_keys(row: dict[str, Any]) -> dict[str, Any]:
    """Case and spaces around a key mean nothing. Raises ValueError if two spellings disagree."""
    plain: dict[str, Any] = {}
    for key, value in row.items():
        name = key.strip().lower()
        if plain.get(name) is None:
            plain[name] = value
        elif value not in (None, plain[name]):
            raise ValueError(f"it has the key {name!r:.60} twice, with different values")
    return plain


@lru_cache(maxsize=1024)
def _nearest(key: str, fields: tuple[str, ...]) -> list[str]:
    return get_close_matches(key[:60], fields, 1, cutoff=0.8)


def misspellings(row: dict[str, Any], fields: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each key that is no field, but is much like one that the row lacks, with that field."""
    lacking = tuple(name for name in fields if name not in row)
    for key in row:
        if key not in fields:
            yield from ((key, meant) for meant in _nearest(key, lacking))
