"""Shares work among the processes of `accelerate launch`, or does it all in a lone one."""

import atexit
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if count() > 1 else 0


def is_main() -> bool:
    """Only the main process writes files, or prints results."""
    return rank() == 0


def join(device: str) -> None:
    if count() > 1:
        from accelerate import PartialState

        # Left to the interpreter's shutdown, the group's threads can abort a finished run.
        atexit.register(PartialState(cpu=device == "cpu").destroy_process_group)


def gathered(items: list[Item]) -> list[Item]:
    """Every process's items, in order of rank. Each process must call it."""
    if count() == 1:
        return items
    import torch

    parts: list[Any] = [None] * count()
    torch.distributed.all_gather_object(parts, items)
    return [item for part in parts for item in part]


def wait_for_all() -> None:
    gathered([])


def own_part(items: Sequence[Item]) -> list[Item]:
    return list(items[len(items) * rank() // count() : len(items) * (rank() + 1) // count()])


def shared(
    items: Sequence[Item], work: Callable[[list[Item]], list[Result]], main_only: bool = False
) -> list[Result]:
    """Each process works on a part of the items, or the main one on all. All get every result."""
    if main_only:
        return gathered(work(list(items)) if is_main() else [])
    return gathered(work(own_part(items)))
