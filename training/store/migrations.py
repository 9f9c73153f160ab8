"""What a run that an earlier release began needs, to resume as the same job."""

import re
from typing import Any

from sparring.client.run_folder import BUILT_IN_TASKS, RunFiles
from sparring.client.space import Space
from sparring.models import TaskInfo

# Each is given with the value that turned it off.
_REMOVED_SETTINGS = {"sampler": "fixed", "ladder": []}
# In version 1 of the built-in tasks, support had so many personas for each intent.
_FIRST_PERSONAS = {"train": 320, "validation": 80, "test": 120}
_PERSONA_ID = re.compile(r"(?:transfer|check_balance|block_card)-(train|validation|test)-(\d+)")


def current_settings(run: RunFiles) -> dict[str, Any]:
    return {name: value for name, value in run.settings().items() if name not in _REMOVED_SETTINGS}


def removed_settings_in_use(run: RunFiles) -> dict[str, Any]:
    stored = run.settings()
    return {k: stored[k] for k, off in _REMOVED_SETTINGS.items() if stored.get(k, off) != off}


def _is_added_persona(task: TaskInfo) -> bool:
    found = _PERSONA_ID.fullmatch(task.task_id) if task.source.startswith("builtin:") else None
    return bool(found and int(found[2]) >= _FIRST_PERSONAS[found[1]])


class _FirstCatalog(Space):
    def __init__(self, space: Space) -> None:
        vars(self).update(vars(space))

    def catalog(self, game: str, **filters: str | bool | None) -> list[TaskInfo]:
        tasks = super().catalog(game, **filters)
        return [task for task in tasks if game != "support" or not _is_added_persona(task)]


def as_when_it_began(space: Space, run: RunFiles) -> Space:
    """The server less the built-in tasks that came later, so that the run draws what it drew."""
    is_earlier = run.has_begun() and BUILT_IN_TASKS not in run.record()
    return _FirstCatalog(space) if is_earlier else space
