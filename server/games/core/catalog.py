"""A game's list of tasks."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from sparring.errors import UsageError
from sparring.server.splits import SPLITS

ALIAS_PREFIX = "alias:"


def alias_of(task_id: str) -> str:
    """A name for the task that says nothing about it, and is the same on every server."""
    return ALIAS_PREFIX + hashlib.sha256(task_id.encode(errors="replace")).hexdigest()[:16]


@dataclass(frozen=True)
class Task:
    """`roles` are those that can play it, if not all can.

    `added_in` is the version of the built-in tasks that brought it. An earlier run never draws it.
    """

    task_id: str
    split: str
    difficulty: str
    source: str
    tags: Mapping[str, str]
    roles: tuple[str, ...] = ()
    added_in: int = 1

    @property
    def all_tags(self) -> dict[str, str]:
        listed = {"source": self.source, "split": self.split, "difficulty": self.difficulty}
        return listed | dict(self.tags)


class Catalog:
    def __init__(self, tasks: Iterable[Task]) -> None:
        self._tasks = {task.task_id: task for task in tasks}
        self.select = lru_cache(maxsize=64)(self._select)

    def __contains__(self, task_id: object) -> bool:
        return task_id in self._tasks

    def __getitem__(self, task_id: str) -> Task:
        if task_id not in self._tasks:
            raise UsageError(
                f"unknown task_id {task_id!r:.80}: the game's /catalog lists its tasks"
            )
        return self._tasks[task_id]

    @cached_property
    def ids_by_alias(self) -> dict[str, str]:
        return {alias_of(task_id): task_id for task_id in self._tasks}

    def counts(self) -> dict[str, int]:
        counts = Counter(task.split for task in self.select())
        return {split: counts[split] for split in SPLITS}

    def _select(
        self,
        split: str | None = None,
        difficulty: str | None = None,
        source: str | None = None,
        tag: str | None = None,
    ) -> list[Task]:
        """The source `a` also matches `a:b`. A tag is its value, or `name:value`.

        A starter task is listed only when asked for, so that it shifts no released seed or index.
        """
        return [
            task
            for task in self._tasks.values()
            if split in (None, task.split)
            and difficulty in (None, task.difficulty)
            and (task.difficulty != "starter" or difficulty or source)
            and source in (None, task.source, task.source.partition(":")[0])
            and (tag is None or any(tag in (v, f"{name}:{v}") for name, v in task.tags.items()))
        ]
