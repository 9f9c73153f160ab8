"""What a run that an earlier release began needs, to resume as the same job."""

from typing import Any

from sparring.client.run_folder import BUILT_IN_TASKS, RunFiles
from sparring.client.space import Space
from sparring.models import TaskInfo

# Each is given with the value that turned it off.
_REMOVED_SETTINGS = {"sampler": "fixed", "ladder": []}


def current_settings(run: RunFiles) -> dict[str, Any]:
    return {name: value for name, value in run.settings().items() if name not in _REMOVED_SETTINGS}


def removed_settings_in_use(run: RunFiles) -> dict[str, Any]:
    stored = run.settings()
    return {k: stored[k] for k, off in _REMOVED_SETTINGS.items() if stored.get(k, off) != off}


class _EarlierCatalog(Space):
    def __init__(self, space: Space, version: int) -> None:
        vars(self).update(vars(space))
        self._version = version

    def catalog(self, game: str, **filters: str | bool | None) -> list[TaskInfo]:
        return [task for task in super().catalog(game, **filters) if task.added_in <= self._version]


def as_when_it_began(space: Space, run: RunFiles) -> Space:
    """The server less the built-in tasks that came later, so that the run draws what it drew."""
    return _EarlierCatalog(space, run.record().get(BUILT_IN_TASKS, 1)) if run.has_begun() else space
