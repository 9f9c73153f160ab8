"""RL environments whose rewards can be trusted, and the trainer that goes with them."""

from importlib import import_module
from typing import Any

# Exported lazily: OpenEnv's base types import Gradio, which takes seconds.
_HOMES = {
    "Action": "models",
    "Episode": "models",
    "Observation": "models",
    "State": "models",
    "TaskInfo": "models",
    "SparringEnv": "client.env",
    "Space": "client.space",
    "play_episodes": "client.rollout",
    "SparringError": "errors",
    "UsageError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"sparring.{_HOMES[name]}"), name)
