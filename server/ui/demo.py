"""What all of the tabs share: the server, and who may take a seat."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from sparring.client.policies.base import Failure, Request
from sparring.client.space import Space
from sparring.errors import SparringError, UsageError
from sparring.models import Episode, GameInfo, Observation
from sparring.server.ui.settings import DemoSettings

YOU, SCRIPTED, BASE, TRAINED = "You", "Scripted player", "Local model", "Local model, trained"
PROGRAMS = {SCRIPTED: "scripted", "Scripted teacher": "teacher", "Scripted, random": "random"}

_ENDPOINT_TOKENS = 2048
_ENDPOINT_PROBLEMS = {
    401: "The endpoint refused the key. Check it, and press Continue.",
    403: "The endpoint refused the key. Check it, and press Continue.",
    429: "The endpoint is over its rate limit or its quota. Wait, and press Continue.",
    None: "The endpoint is down, or gave no reply. Press Continue to try again.",
}
_log = logging.getLogger(__name__)


class Demo:
    def __init__(
        self, space: Space, games: Sequence[GameInfo] = (), settings: DemoSettings | None = None
    ) -> None:
        """`games` saves asking the server, which may not be listening yet."""
        self.space, self.settings = space, settings or DemoSettings()
        self.games = {game.name: game for game in games or space.games}
        self._endpoints = {f"Endpoint: {name}": name for name in self.settings.endpoints}
        self._model_lock = threading.Lock()
        seats = [f"{game.name}/{role}" for game in self.games.values() for role in game.roles]
        if unknown := self.settings.adapters.keys() - set(seats):
            raise UsageError(f"--adapter names {min(unknown)}: the seats are {', '.join(seats)}")

    def is_trained(self, game: str, role: str) -> bool:
        return f"{game}/{role}" in self.settings.adapters

    def players(self, game: str, role: str) -> list[str]:
        local = [BASE] * bool(self.settings.model) + [TRAINED] * self.is_trained(game, role)
        programs = [label for label, name in PROGRAMS.items() if name in self.games[game].players]
        return [YOU, *programs, *self._endpoints, *local]

    def reply(
        self, player: str, episode: Episode, seen: Observation, key: str | None = None
    ) -> str:
        """The next move of any player but the visitor. `key` is used for this one call."""
        role = str(seen.role)
        if player in PROGRAMS:
            return self.space.reply(PROGRAMS[player], episode)
        request = Request(role, seen.messages, self.games[episode.game].reply_tokens[role], episode)
        if player in self._endpoints:
            return self._from_endpoint(self._endpoints[player], request, (key or "").strip())
        if player == YOU or player not in self.players(episode.game, role):
            raise UsageError("That player is not offered here.")
        return self._from_model(request, f"{episode.game}-{role}" if player == TRAINED else "")

    def _from_endpoint(self, name: str, request: Request, key: str) -> str:
        from sparring.client.policies.endpoint import EndpointPolicy

        if not (key.isascii() and key.isprintable()):
            raise UsageError("The key holds a character that no key has. Paste it again.")
        policy = EndpointPolicy(
            name,
            self.settings.endpoints[name],
            temperature=None,
            # The operator's bill is capped. A visitor's own key buys a reasoning model its room.
            max_tokens=None if key else _ENDPOINT_TOKENS,
            retries=0,
            api_key=key or self.settings.shared_key or "",
        )
        (reply,) = policy.generate([request])
        if isinstance(reply, Failure):
            # The reason may quote the operator's address, so the visitor gets its kind alone.
            other = f"The endpoint answered with the error {reply.status}."
            raise SparringError(_ENDPOINT_PROBLEMS.get(reply.status, other))
        return reply.move

    @cached_property
    def _loaded(self) -> tuple[Any, Any, list[str]]:
        """At its first use, so that the server starts as quickly as without it."""
        from sparring.client.policies.adapter_files import adapter_folder
        from sparring.client.policies.local import load_adapters, load_model

        try:
            model, tokenizer = load_model(str(self.settings.model))
            adapters = {
                seat.replace("/", "-"): str(adapter_folder(location, seat.partition("/")[2]))
                for seat, location in self.settings.adapters.items()
            }
            return load_adapters(model, adapters), tokenizer, list(adapters)
        except UsageError as error:
            _log.warning("The demo's model failed: %s", error)
            raise SparringError(
                "The local model cannot be loaded: the server's log says why."
            ) from None

    def _from_model(self, request: Request, adapter: str) -> str:
        from sparring.client.policies.local import LocalPolicy

        # One copy serves every visitor, and has one active adapter.
        with self._model_lock:
            model, tokenizer, adapters = self._loaded
            policy = LocalPolicy(model, tokenizer, adapters=adapters)
            return policy.generate([replace(request, role=adapter)])[0].text
