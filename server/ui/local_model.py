"""The one model that runs in the server, with an adapter for each trained seat."""

import logging
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from sparring.client.policies.base import Request
from sparring.errors import SparringError, UsageError

_log = logging.getLogger(__name__)


def _adapter_name(seat: str) -> str:
    return seat.replace("/", "-")


class LocalModel:
    """`adapters` maps each `GAME/ROLE` to its location."""

    def __init__(self, name: str, adapters: Mapping[str, str]) -> None:
        self._name, self._adapters, self._lock = name, adapters, threading.Lock()

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        """At its first use, so that the server starts as quickly as without it."""
        from sparring.client.policies.adapter_files import adapter_folder
        from sparring.client.policies.local import load_adapters, load_model

        try:
            model, tokenizer = load_model(self._name)
            folders = {
                _adapter_name(seat): str(adapter_folder(location, seat.partition("/")[2]))
                for seat, location in self._adapters.items()
            }
            return load_adapters(model, folders), tokenizer
        except UsageError as error:
            _log.warning("The demo's model failed: %s", error)
            raise SparringError(
                "The local model cannot be loaded: the server's log says why."
            ) from None

    def reply(self, request: Request, seat: str) -> str:
        """With that seat's adapter, or with none if `seat` is empty."""
        # One copy serves every visitor, and has one active adapter.
        with self._lock:
            from sparring.client.policies.local import LocalPolicy

            policy = LocalPolicy(*self._loaded, adapters=list(map(_adapter_name, self._adapters)))
            return policy.generate([replace(request, role=_adapter_name(seat))])[0].move
