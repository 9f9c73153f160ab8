"""Finds the name that a user meant by a key, a column or a label that is not read.

Ignoring one in silence could put a test task into training, or grade it by other rules.
"""

from difflib import get_close_matches
from functools import lru_cache

_SYNONYMS = {
    "atol": "tolerance",
    "abs_tol": "tolerance",
    "rtol": "relative_tolerance",
    "rel_tol": "relative_tolerance",
    "contract": "precondition",
}
_SPLIT_KEYS = ("set", "subset", "partition", "fold")
_SPLIT_VALUES = ("train", "training", "validation", "valid", "val", "dev", "test", "testing")


@lru_cache(maxsize=1024)
def near_miss(name: str, known: tuple[str, ...]) -> str | None:
    """The known name that this one is much like, if there is one."""
    if _SYNONYMS.get(name) in known:
        return _SYNONYMS[name]
    # In a short name, two swapped letters are too large a share for difflib.
    swapped = [one for one in known if sorted(one) == sorted(name)]
    return next(iter(get_close_matches(name[:60], known, 1, cutoff=0.8) + swapped), None)


def gives_a_split(key: str, value: object) -> bool:
    """Whether it is a split under another name, as `"subset": "test"` is."""
    is_split = isinstance(value, str) and value.strip().lower() in _SPLIT_VALUES
    return is_split and ("split" in key or key in _SPLIT_KEYS)
