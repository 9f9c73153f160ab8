"""The models that play for visitors: those in the server, and the operator's endpoints."""

import logging
import math
import threading
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any

from cachetools import LRUCache

from sparring.client.policies.base import Failure, Reply, Request
from sparring.errors import SparringError, UsageError
from sparring.messages import message_text
from sparring.server.ui.settings import DemoSettings

_SHARED_KEY_TOKENS = 2048
_CHARS_PER_CALL = 16_000
_REPLIES_KEPT = 1024
_TOO_LONG = "The episode no longer fits the model's context. Give its role to another player."
_ENDPOINT_PROBLEMS = {
    401: "The endpoint refused the key. Check it, and press Continue.",
    403: "The endpoint refused the key. Check it, and press Continue.",
    429: "The endpoint is over its rate limit or its quota. Wait, and press Continue.",
    None: "The endpoint is down, or gave no reply. Press Continue to try again.",
}
_log = logging.getLogger(__name__)


def _adapter_name(game_role: str) -> str:
    return game_role.replace("/", "-")


class LocalModel:
    """`adapters` maps each `GAME/ROLE` to its location."""

    def __init__(self, name: str, adapters: Mapping[str, str]) -> None:
        self._name, self._adapters, self._lock = name, adapters, threading.Lock()

    @property
    def is_loaded(self) -> bool:
        return "_loaded" in vars(self)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        """The model and its tokenizer, loaded at first use so that the server starts quickly."""
        from sparring.client.policies.loading import adapter_folder
        from sparring.client.policies.local import load_adapters, load_model

        try:
            model, tokenizer = load_model(self._name)
            folders = {
                _adapter_name(name): str(adapter_folder(location, name.partition("/")[2]))
                for name, location in self._adapters.items()
            }
            return load_adapters(model, folders), tokenizer
        except UsageError as error:
            _log.warning("The demo's model failed: %s", error)
            raise SparringError(
                "The local model cannot be loaded: the server's log says why."
            ) from None

    def reply(self, request: Request, game_role: str) -> str:
        """Its move with the adapter for that `GAME/ROLE`, or with none if that is empty."""
        # One copy serves every visitor, and has one active adapter.
        with self._lock:
            from sparring.client.policies.local import LocalPolicy

            policy = LocalPolicy(*self._loaded, adapters=list(map(_adapter_name, self._adapters)))
            (reply,) = policy.generate([replace(request, role=_adapter_name(game_role))])
        if isinstance(reply, Failure):
            raise SparringError(_TOO_LONG)
        return reply.move


def local_models(settings: DemoSettings) -> dict[str, LocalModel]:
    """Each base model, with the adapters that were made for it."""
    adapters = settings.adapters.items()
    return {
        name: LocalModel(
            name, {role: at for role, at in adapters if settings.model_for(role) == name}
        )
        for name in {str(settings.model), *settings.bases.values()}
    }


def _today() -> date:
    return datetime.now(UTC).date()


class DailyBudget:
    """The calls that all visitors together may make in one day, by UTC."""

    def __init__(self, calls: int) -> None:
        self._calls, self._lock = calls, threading.Lock()
        self._day, self._spent = _today(), 0

    def spend(self, calls: int) -> None:
        with self._lock:
            if self._day != _today():
                self._day, self._spent = _today(), 0
            if self._spent + calls > self._calls:
                raise SparringError(
                    "Today's budget for the shared key is spent. Give a key of your own and "
                    "press Continue, or come back after midnight UTC."
                )
            self._spent += calls


class Endpoints:
    def __init__(self, settings: DemoSettings) -> None:
        self._urls, self._shared_key = settings.endpoints, settings.shared_key
        self._budget, self._lock = DailyBudget(settings.shared_key_budget), threading.Lock()
        # Some providers demand their own messages back, and the browser keeps only their text.
        self._replies: LRUCache[tuple[object, ...], Reply] = LRUCache(_REPLIES_KEPT)

    def reply(self, name: str, request: Request, key: str) -> str:
        """That endpoint's move. The visitor's `key` is used for this one call."""
        from sparring.client.policies.endpoint import EndpointPolicy

        if not (key.isascii() and key.isprintable()):
            raise UsageError("The key holds a character that no key has. Paste it again.")
        if self._shared_key and not key:
            # A visitor can make a prompt very long, so a long one counts as several calls.
            chars = sum(len(message_text(message)) for message in request.messages)
            self._budget.spend(max(1, math.ceil(chars / _CHARS_PER_CALL)))
        policy = EndpointPolicy(
            name,
            self._urls[name],
            temperature=None,
            # With a visitor's own key, a reasoning model may think as long as it needs.
            max_tokens=None if key else _SHARED_KEY_TOKENS,
            retries=0,
            api_key=key or self._shared_key or "",
        )
        chat = name, request.episode.key
        with self._lock:
            kept = [self._replies.get((*chat, turn.reply)) for turn in request.episode.turns]
        (reply,) = policy.generate([replace(request, earlier=list(filter(None, kept)))])
        if isinstance(reply, Failure):
            # The reason may quote the operator's address, so the visitor gets its kind alone.
            other = f"The endpoint answered with the error {reply.status}."
            problem = _ENDPOINT_PROBLEMS.get(reply.status, other)
            raise SparringError(_TOO_LONG if reply.context_full else problem)
        with self._lock:
            self._replies[*chat, reply.move] = reply
        return reply.move
