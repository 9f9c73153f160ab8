"""Runs a model on two parts of a batch at once.

A small model's operations are too short to share among cores: the cores spend their time passing
activations to each other. Two threads that each take whole sequences do not, and torch releases
Python's lock while it computes. More than two would queue for that lock.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

LANES = 2


@cache
def _pool(cores: int) -> ThreadPoolExecutor:
    ready = Barrier(LANES)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # The first call in a thread sets it from the global number.
        torch.set_num_threads(cores // LANES)
        ready.wait()

    pool = ThreadPoolExecutor(LANES, "sparring-model")
    list(pool.map(take_share, range(LANES)))
    torch.set_num_threads(cores)  # For the threads that are started later.
    return pool


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The results are in the items' order. The caller's gradient mode applies to the work."""
    cores = torch.get_num_threads()
    if cores < LANES or len(items) < LANES:
        return list(map(work, items))
    is_inference, has_gradient = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def as_caller(item: Item) -> Result:
        with torch.inference_mode(is_inference), torch.set_grad_enabled(has_gradient):
            return work(item)

    return list(_pool(cores).map(as_caller, items))


def lanes() -> int:
    return min(LANES, torch.get_num_threads())
