"""Talks to any Sparring URL, and knows no game's rules."""

from typing import Any

import sparring

# OpenEnv's AutoEnv and AutoAction look here, for these names.
_AUTO_NAMES = {
    "SparringEnv": "SparringEnv",
    "SparringAction": "Action",
    "SparringObservation": "Observation",
}


def __getattr__(name: str) -> Any:
    if name not in _AUTO_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(sparring, _AUTO_NAMES[name])
