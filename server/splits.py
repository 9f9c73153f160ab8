"""The three splits, and how a task is given one."""

from typing import Literal

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")

_TENTHS: tuple[Split, ...] = ("train",) * 7 + ("validation", "test", "test")


def split_for(digest: str) -> Split:
    """The split of a hex digest of what a model could memorise: 70%, 10% and 20%."""
    return _TENTHS[int(digest, 16) % len(_TENTHS)]
