"""Runs slow calls side by side, on threads that never hold up Ctrl-C or the program's exit."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def as_finished(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Generator[tuple[int, Result], None, None]:
    """Each item's position with its result, as it comes. Closing it drops the items not yet begun.

    A ThreadPoolExecutor would wait at exit for calls in flight, which may take minutes.
    """
    waiting = deque(enumerate(items))
    finished: SimpleQueue[tuple[int, Result] | BaseException] = SimpleQueue()

    def take_items() -> None:
        while True:
            try:
                at, item = waiting.popleft()
            except IndexError:
                return
            try:
                finished.put((at, work(item)))
            except BaseException as error:
                waiting.clear()
                finished.put(error)

    try:
        for _ in range(min(threads, len(items))):
            threading.Thread(target=take_items, daemon=True).start()
        for _ in items:
            if isinstance(outcome := finished.get(), BaseException):
                raise outcome
            yield outcome
    finally:
        waiting.clear()


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """The results, in the items' order."""
    if len(items) == 1:
        return [work(items[0])]
    results = dict(as_finished(work, items, threads))
    return [results[at] for at in range(len(items))]
