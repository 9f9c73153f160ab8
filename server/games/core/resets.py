"""Reads a reset's options: which rules they ask for, and which task."""

import secrets
from collections.abc import Mapping
from random import Random
from typing import Any

from pydantic import ValidationError

from sparring.errors import UsageError, describe_invalid
from sparring.messages import read_calls
from sparring.server.games.core.base import Game, Options, SetsTask
from sparring.server.games.core.catalog import ALIAS_PREFIX, Task
from sparring.server.games.core.tools import BadCall, chosen

_TASK_DRAWS = 200
_CHOOSING = {"split", "index", "difficulty"}


def unaliased(game: Game[Any], task_id: Any) -> Any:
    """The id that an alias stands for. Any other value is returned as it is."""
    if isinstance(task_id, str) and task_id.startswith(ALIAS_PREFIX):
        for rules in (game, game.with_tools):
            if task_id in rules.catalog.ids_by_alias:
                return rules.catalog.ids_by_alias[task_id]
    return task_id


def game_for(game: Game[Any], options: Mapping[str, Any]) -> Game[Any]:
    """A task that only the game with tools has is played by its rules, even as text."""
    task_id, other = options.get("task_id"), game.with_tools
    is_its_task = isinstance(task_id, str) and task_id not in game.catalog
    return (
        other
        if options.get("tools") is True or (is_its_task and task_id in other.catalog)
        else game
    )


def _as_text(game: Game[Any], link: SetsTask, move: object) -> object:
    """The move that sets a task may have been a call."""
    if not (isinstance(move, str) and (calls := read_calls(move)[1])):
        return move
    try:
        called, arguments = chosen(game.tools_for(link.role), calls)
    except BadCall as error:
        raise UsageError(f"bad option {link.option!r}: {error}") from None
    return called.as_text(**arguments)


def checked_options(game: Game[Any], given: Mapping[str, Any]) -> Options:
    values = {name: value for name, value in given.items() if value is not None}
    if (link := game.sets_task) and values.get("tools") and link.option in values:
        values[link.option] = _as_text(game, link, values[link.option])
    if type(values.get("task_id")) is int:
        values["task_id"] = str(values["task_id"])
    if "task_id" not in values and "index" not in values:
        values.setdefault("seed", secrets.randbelow(2**31))
    values.setdefault("role", game.default_role)
    try:
        options: Options = game.options_type.model_validate(values)
    except ValidationError as error:
        known = ", ".join(game.options_type.model_fields)
        unknown = values.keys() - game.options_type.model_fields.keys()
        hint = f" (the options are {known})" if unknown else ""
        raise UsageError(describe_invalid(error, "option") + hint) from None
    if options.role not in (*game.roles, "all"):
        raise UsageError(
            f"bad option 'role' ({options.role!r:.60}): use {', '.join(game.roles)} or all"
        )
    return options


def candidates(game: Game[Any], options: Options) -> list[Task]:
    """The task that the options name, or else a seeded draw of tasks to try in turn."""
    if options.task_id is not None:
        if options.index is not None:
            raise UsageError("give the option 'task_id' or 'index', not both")
        task = game.task_named(options.task_id)
        for name in ("split", "difficulty"):
            if getattr(options, name) not in (None, getattr(task, name)):
                raise UsageError(f"bad option {name!r}: the task's {name} is {getattr(task, name)}")
        return [task]
    split = options.split or "train"
    tasks = game.catalog.select(split, options.difficulty)
    kind = " ".join(filter(None, [options.difficulty, "tasks"]))
    if not tasks:
        raise UsageError(
            f"the {split} split has no {kind}; the splits hold {game.catalog.counts()}"
        )
    if options.index is None:
        return Random(f"task {options.seed}").sample(tasks, min(len(tasks), _TASK_DRAWS))
    if options.index >= len(tasks):
        raise UsageError(
            f"bad option 'index' ({options.index}): the {split} split has {len(tasks)} {kind}"
        )
    return [tasks[options.index]]


def resolved(options: Options, task: Task, task_hash: str) -> dict[str, Any]:
    """A reset with these gives the same episode, whatever is added to the catalogue."""
    unused = _CHOOSING if options.tools else _CHOOSING | {"tools"}
    kept = options.model_dump(exclude=unused, exclude_none=True)
    return kept | {"task_id": task.task_id, "task_hash": task_hash}
