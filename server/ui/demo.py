"""What all of the tabs share: the server, and who may take a seat."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from sparring.client.policies.base import Failure, Request
from sparring.client.space import Space
from sparring.errors import SparringError, UsageError
from sparring.models import Episode, GameInfo, Observation
from sparring.server.ui.local_model import LocalModel
from sparring.server.ui.replays import Replay, replay
from sparring.server.ui.settings import DemoSettings
from sparring.shipped import ShippedAdapter, shipped_adapters

YOU, SCRIPTED, BASE, TRAINED = "You", "Scripted player", "Local model", "Local model, trained"
TEACHER, RECORDED = "Scripted teacher", "Trained model, recorded"
PROGRAMS = {SCRIPTED: "scripted", TEACHER: "teacher", "Scripted, random": "random"}

_ENDPOINT_TOKENS = 2048
_CACHED_EPISODES = 64
_ENDPOINT_PROBLEMS = {
    401: "The endpoint refused the key. Check it, and press Continue.",
    403: "The endpoint refused the key. Check it, and press Continue.",
    429: "The endpoint is over its rate limit or its quota. Wait, and press Continue.",
    None: "The endpoint is down, or gave no reply. Press Continue to try again.",
}


class Demo:
    def __init__(
        self, space: Space, games: Sequence[GameInfo] = (), settings: DemoSettings | None = None
    ) -> None:
        """`games` saves asking the server, which may not be listening yet."""
        self.space, given = space, settings or DemoSettings()
        self.games = {game.name: game for game in games or space.games}
        # The operator's own adapter for a seat takes the place of the shipped one.
        self.shipped = {
            seat: adapter
            for adapter in shipped_adapters()
            if adapter.info.game in self.games
            and (seat := f"{adapter.info.game}/{adapter.info.role}") not in given.adapters
        }
        self.settings = given.with_adapters(self.shipped)
        self._endpoints = {f"Endpoint: {name}": name for name in self.settings.endpoints}
        self._model = LocalModel(str(self.settings.model), self.settings.adapters)
        self._replayed = lru_cache(_CACHED_EPISODES)(self._replay_now)
        self._played_honestly = lru_cache(_CACHED_EPISODES)(self._play_honestly)
        seats = [f"{game.name}/{role}" for game in self.games.values() for role in game.roles]
        if unknown := self.settings.adapters.keys() - set(seats):
            raise UsageError(f"--adapter names {min(unknown)}: the seats are {', '.join(seats)}")

    def is_trained(self, game: str, role: str) -> bool:
        return f"{game}/{role}" in self.settings.adapters

    def players(self, game: str, role: str) -> list[str]:
        local = [BASE] * bool(self.settings.model) + [TRAINED] * self.is_trained(game, role)
        programs = [label for label, name in PROGRAMS.items() if name in self.games[game].players]
        return [YOU, *programs, *self._endpoints, *local]

    def shipped_for(self, game: GameInfo, role: str) -> ShippedAdapter | None:
        """Support with tools is another game than support without, and has its own adapters."""
        adapter = self.shipped.get(f"{game.name}/{role}")
        fits = adapter and self.games[game.name].under(adapter.info.options) is game
        return adapter if fits else None

    def trained_roles(self, game: GameInfo) -> list[str]:
        """Those in which a trained model can be watched, live or recorded."""
        is_plain = game is self.games[game.name]
        own = self.settings.adapters.keys() - self.shipped.keys() if is_plain else set()
        return [r for r in game.roles if self.shipped_for(game, r) or f"{game.name}/{r}" in own]

    def replay(
        self, game: str, options: dict[str, Any], replies: Sequence[str], by: Sequence[str]
    ) -> Replay:
        """`options` must be resolved ones: recent replays are cached."""
        return self._replayed(game, json.dumps(options), tuple(replies), tuple(by))

    def _replay_now(
        self, game: str, options: str, replies: Sequence[str], by: Sequence[str]
    ) -> Replay:
        return replay(self.space, game, json.loads(options), replies, by)

    def honest_episode(self, like: Episode) -> Episode:
        """The same task as the teacher plays it, or the scripted player if there is no teacher."""
        return self._played_honestly(like.game, json.dumps(like.options))

    def _play_honestly(self, game: str, options: str) -> Episode:
        player = "teacher" if self.games[game].has_teacher else "scripted"
        return self.space.episodes(game, player, [json.loads(options)])[0]

    def reply(
        self, player: str, episode: Episode, seen: Observation, key: str | None = None
    ) -> str:
        """The next move of any player but the visitor. `key` is used for this one call."""
        role = str(seen.role)
        if player in PROGRAMS:
            return self.space.reply(PROGRAMS[player], episode)
        room = self.games[episode.game].under(episode.options).reply_tokens[role]
        request = Request(role, seen.messages, room, episode, seen.tools)
        if player in self._endpoints:
            return self._from_endpoint(self._endpoints[player], request, (key or "").strip())
        if player == YOU or player not in self.players(episode.game, role):
            raise UsageError("That player is not offered here.")
        return self._model.reply(request, f"{episode.game}/{role}" if player == TRAINED else "")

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
