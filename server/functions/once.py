"""A cache whose entries are each worked out once, however many threads ask at the same moment."""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar

Value = TypeVar("Value")


def once_each(function: Callable[..., Value], size: int) -> Callable[..., Value]:
    """A GRPO group resets all at once, and `lru_cache` would let every member miss."""

    @lru_cache(maxsize=size)
    def entry(*arguments: Hashable) -> "tuple[threading.Lock, list[Value]]":
        return threading.Lock(), []

    def cached(*arguments: Hashable) -> Value:
        lock, found = entry(*arguments)
        with lock:
            if not found:
                found.append(function(*arguments))
        return found[0]

    return cached
