"""Chooses the episodes that an evaluation, an audit or a training stage plays."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from itertools import cycle, islice, zip_longest
from random import Random
from typing import Any

from sparring.client.space import Space
from sparring.errors import UsageError
from sparring.models import TaskInfo

_COMMON_OPTIONS = frozenset({"role", "max_turns", "difficulty"})
_MAX_REFUSALS_IN_A_ROW = 200


def _in_turn(tasks: list[TaskInfo], rng: Random, repeat_small_sources: bool) -> Iterator[TaskInfo]:
    sources: dict[str, list[TaskInfo]] = {}
    for task in tasks:
        sources.setdefault(task.source, []).append(task)
    shuffled = [rng.sample(members, len(members)) for _, members in sorted(sources.items())]
    rows = (
        zip(*map(cycle, shuffled), strict=False)
        if repeat_small_sources
        else cycle(zip_longest(*shuffled))
    )
    return (task for row in rows for task in row if task)


def _playable(
    space: Space, game: str, resets: Iterator[dict[str, Any]]
) -> Generator[dict[str, Any], None, None]:
    """A game's own option may not suit every task, as when a function has no place for a bug."""
    refusals = 0
    with space.env(game) as env:
        for options in resets:
            try:
                env.reset(**options)
            except UsageError:
                refusals += 1
                if refusals > _MAX_REFUSALS_IN_A_ROW:
                    raise
            else:
                refusals = 0
                yield options


def draw_episodes(
    space: Space,
    game: str,
    split: str | None,
    count: int,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    *,
    repeat_small_sources: bool = False,
) -> list[dict[str, Any]]:
    """Reset options for `count` episodes. Sources take turns, so a large one hides no small one.

    No task comes twice until all have come once, unless `repeat_small_sources` asks for an equal
    share of each source. A task that comes again has a new seed.
    """
    options = dict(options or {})
    for name in ("split", "index", "seed"):
        if name in options:
            raise UsageError(f"the option {name!r} is set for each episode, and cannot be given")
    tasks = space.catalog(game, split=split, difficulty=options.get("difficulty"))
    if "task_id" in options:
        named = space.reset(game, {**options, "split": split})["task_id"]
        tasks = [task for task in tasks if task.task_id == named]
    if not tasks:
        kind = " ".join(filter(None, [options.get("difficulty"), split, "tasks"]))
        raise UsageError(f"{game} has no {kind}; its splits hold {space.game(game).tasks}")
    rng = Random(f"{split} {seed}")
    resets = (
        {**options, "task_id": task.task_id, "seed": rng.randrange(2**31)}
        for task in _in_turn(tasks, rng, repeat_small_sources)
    )
    if options.keys() - _COMMON_OPTIONS:
        with closing(_playable(space, game, resets)) as playable:
            return list(islice(playable, count))
    return list(islice(resets, count))
