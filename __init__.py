"""RL environments whose rewards can be trusted, and the trainer that goes with them."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy_exports(
    package: str, names_by_module: Mapping[str, str]
) -> tuple[list[str], Callable[[str], Any]]:
    """A package's `__all__` and `__getattr__`, from the names that each of its modules gives.

    A module is imported when a name is first used, since torch and Gradio take seconds.
    """
    homes = {name: module for module, names in names_by_module.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f".{homes[name]}", package), name)

    return sorted(homes), find


__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "client.env": "SparringEnv",
        "client.rollout": "play_episodes",
        "client.space": "Space",
        "client.tasks": "TaskFilter draw_episodes",
        "errors": "NeedsAnswerKey SparringError UsageError",
        "models": "Action Episode Observation State TaskInfo",
    },
)
