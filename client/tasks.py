"""Chooses the episodes that an evaluation, an audit or a training stage plays."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import cycle, islice
from pathlib import PurePath
from random import Random
from typing import Any

from more_itertools import interleave_longest, map_reduce

from sparring.client.space import Space
from sparring.errors import NeedsAnswerKey, UsageError
from sparring.locations import without_split
from sparring.messages import SUITS_SOME_TASKS
from sparring.models import TaskInfo

# The options of one episode's reset.
Reset = dict[str, Any]

_COMMON_OPTIONS = frozenset({"role", "max_turns", "difficulty", "tools", "blind"})
_MAX_REFUSALS_IN_A_ROW = 200


@dataclass(frozen=True)
class TaskFilter:
    """Keeps the tasks from any of `sources` that any of `include` names. Empty means all.

    The source `a` also matches `a:b`, and a Hub dataset needs no `hf://datasets/`. A name is a
    task's id, the function's name at the end of one, or a pattern such as `Mbpp/1*`.
    """

    sources: tuple[str, ...] = ()
    include: tuple[str, ...] = ()

    def keeps(self, task: TaskInfo) -> bool:
        source = task.source
        aliases = {source, source.partition(":")[0], source.removeprefix("hf://datasets/")}
        return (not self.sources or not aliases.isdisjoint(self._spellings)) and (
            not self.include or any(is_named(task, name) for name in self.include)
        )

    @cached_property
    def _spellings(self) -> set[str]:
        """A source may be given as it was to `--tasks`, with its folder, revision or split."""
        names = [without_split(name)[0].removeprefix("hf://datasets/") for name in self.sources]
        repos = ["/".join(name.partition("@")[0].split("/")[:2]) for name in names]
        return {*names, *repos, *(PurePath(name).name for name in names)}


def is_named(task: TaskInfo, name: str) -> bool:
    if name in (task.task_id, task.task_id.rpartition("/")[2]):
        return True
    return ("*" in name or "?" in name) and fnmatchcase(task.task_id, name)


class NoTasks(UsageError):
    """The filters leave nothing to play."""


def _no_tasks(
    space: Space, game: str, split: str | None, difficulty: str | None, only: TaskFilter
) -> NoTasks:
    kind = " ".join(filter(None, [difficulty, split, "tasks"]))
    splits = f"its splits hold {space.game(game).tasks}"
    flags = [f"--source {name}" for name in only.sources]
    flags += [f"--include {name}" for name in only.include]
    if not flags:
        return NoTasks(f"{game} has no {kind}; {splits}")
    everything = space.catalog(game)
    hint = f"its sources are {', '.join(sorted({task.source for task in everything}))}"
    if near := next(filter(only.keeps, everything), None):
        hint = f"{near.task_id} matches, but is {near.difficulty} and in the {near.split} split"
    if difficulty:
        flags.append(f"--difficulty {difficulty}")
    return NoTasks(f"{game} has no {kind} that match {' '.join(flags):.300}; {hint}")


def _in_turn(tasks: list[TaskInfo], rng: Random, repeat_small_sources: bool) -> Iterator[TaskInfo]:
    sources = map_reduce(tasks, lambda task: task.source)
    shuffled = [rng.sample(members, len(members)) for _, members in sorted(sources.items())]
    if repeat_small_sources:
        return interleave_longest(*map(cycle, shuffled))
    return cycle(interleave_longest(*shuffled))


def seeded_resets(
    tasks: list[TaskInfo],
    split: str | None,
    seed: int,
    options: Mapping[str, Any],
    repeat_small_sources: bool = False,
) -> Iterator[dict[str, Any]]:
    """Reset options without end. Two evaluations with one seed get the same, and can be paired."""
    rng = Random(f"{split} {seed}")
    for task in _in_turn(tasks, rng, repeat_small_sources):
        yield {**options, "task_id": task.task_id, "seed": rng.randrange(2**31)}


def _may_refuse_some_tasks(space: Space, game: str, options: Mapping[str, Any]) -> bool:
    if options.keys() - _COMMON_OPTIONS:
        return True
    return "max_turns" in options and SUITS_SOME_TASKS in space.game(game).options["max_turns"]


def _playable(
    space: Space, game: str, resets: Iterator[dict[str, Any]]
) -> Generator[dict[str, Any], None, None]:
    """A game's own option may not suit every task, as when a function has no place for a bug."""
    refusals = 0
    with space.env(game) as env:
        for options in resets:
            try:
                env.reset(**options)
            except NeedsAnswerKey:
                raise
            except UsageError:
                refusals += 1
                if refusals > _MAX_REFUSALS_IN_A_ROW:
                    raise
            else:
                refusals = 0
                yield options


def pinned(space: Space, game: str, resets: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """With each task's present hash, so that a task which changes later is refused, not played."""
    hashes = space.task_hashes(game, (reset["task_id"] for reset in resets))
    return [{"task_hash": hashes[reset["task_id"]]} | reset for reset in resets]


def draw_episodes(
    space: Space,
    game: str,
    split: str | None,
    count: int,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    *,
    repeat_small_sources: bool = False,
    only: TaskFilter | None = None,
) -> list[dict[str, Any]]:
    """Reset options for `count` episodes. Sources take turns, so a large one hides no small one.

    No task comes twice until all have come once, unless `repeat_small_sources` asks for an equal
    share of each source. A task that comes again has a new seed.
    """
    options = dict(options or {})
    for name in ("split", "index", "seed"):
        if name in options:
            raise UsageError(f"the option {name!r} is set for each episode, and cannot be given")
    only, difficulty = only or TaskFilter(), options.get("difficulty")
    tools = options.get("tools") is True
    listed = space.catalog(game, split=split, difficulty=difficulty, tools=tools)
    tasks = list(filter(only.keeps, listed))
    if "task_id" in options:
        space.reset(game, {**options, "split": split})  # The server says what is wrong with it.
        if space.game(game).with_tools:  # Either catalogue's tasks can be named.
            tasks += filter(only.keeps, space.catalog(game, split=split, tools=not tools))
        tasks = [task for task in tasks if task.task_id == str(options["task_id"])]
    if (role := options.get("role")) not in (None, "all"):
        tasks = [task for task in tasks if role in task.roles or not task.roles]
    if not tasks:
        raise _no_tasks(space, game, split, difficulty, only)
    resets = seeded_resets(tasks, split, seed, options, repeat_small_sources)
    if _may_refuse_some_tasks(space, game, options):
        with closing(_playable(space, game, resets)) as playable:
            return list(islice(playable, count))
    return list(islice(resets, count))
