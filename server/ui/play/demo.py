"""What all of the tabs share: the server, and who may play a role."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from sparring.client.policies.base import Request
from sparring.client.space import Space
from sparring.errors import UsageError
from sparring.models import Episode, GameInfo
from sparring.server.ui.components.widget import HELD_OUT
from sparring.server.ui.play.model_players import Endpoints, local_models
from sparring.server.ui.play.replays import Replay, replay
from sparring.server.ui.settings import DemoSettings
from sparring.shipped import ShippedAdapter, shipped_adapters

YOU, SCRIPTED, BASE, TRAINED = "You", "Scripted player", "Local model", "Local model, trained"
TEACHER, RECORDED = "Scripted teacher", "Trained model, recorded"
PROGRAMS = {SCRIPTED: "scripted", TEACHER: "teacher", "Scripted, random": "random"}

_CACHED_EPISODES = 64


class Demo:
    def __init__(
        self, space: Space, games: Sequence[GameInfo] = (), settings: DemoSettings | None = None
    ) -> None:
        """`games` saves asking the server, which may not be listening yet."""
        self.space, given = space, settings or DemoSettings()
        self.games = {game.name: game for game in games or space.games}
        # The operator's own adapter for a role takes the place of the shipped one.
        self.shipped = {
            adapter.name: adapter
            for adapter in shipped_adapters()
            if adapter.info.game in self.games and adapter.name not in given.adapters
        }
        self.settings = given.with_adapters(self.shipped)
        self._endpoints = Endpoints(self.settings)
        self._endpoint_names = {f"Endpoint: {name}": name for name in self.settings.endpoints}
        self._models = local_models(self.settings)
        self._replayed = lru_cache(_CACHED_EPISODES)(self._replay_now)
        self._played_honestly = lru_cache(_CACHED_EPISODES)(self._play_honestly)
        roles = [f"{game.name}/{role}" for game in self.games.values() for role in game.roles]
        if unknown := self.settings.adapters.keys() - set(roles):
            raise UsageError(f"--adapter names {min(unknown)}: the roles are {', '.join(roles)}")

    def is_trained(self, game: str, role: str) -> bool:
        return f"{game}/{role}" in self.settings.adapters

    def players(self, game: str, role: str) -> list[str]:
        programs = [label for label, name in PROGRAMS.items() if name in self.games[game].players]
        players = [YOU, *programs, *self._endpoint_names]
        if self.settings.model:
            players.append(BASE)
        if self.is_trained(game, role):
            players.append(TRAINED)
        return players

    def progress(self, player: str, game_role: str) -> str | None:
        """What a model does while its move is awaited. None for any other player."""
        model = self._models[self.settings.model_for(game_role)]
        if player in (BASE, TRAINED) and not model.is_loaded:
            return "Loading the model"
        return None if player in (YOU, RECORDED, *PROGRAMS) else "The model is writing"

    def shipped_for(self, game: GameInfo, role: str) -> ShippedAdapter | None:
        """The role's shipped adapter. Support with tools is another game than support without."""
        adapter = self.shipped.get(f"{game.name}/{role}")
        fits = adapter and self.games[game.name].under(adapter.info.options) is game
        return adapter if fits else None

    def trained_roles(self, game: GameInfo) -> list[str]:
        """The roles in which a trained model can be watched, live or recorded."""
        is_plain = game is self.games[game.name]
        own = self.settings.adapters.keys() - self.shipped.keys() if is_plain else set()
        return [r for r in game.roles if self.shipped_for(game, r) or f"{game.name}/{r}" in own]

    def replay(
        self, game: str, options: dict[str, Any], replies: Sequence[str], by: Sequence[str]
    ) -> Replay:
        """The episode after these replies. It is cached, so `options` must be resolved ones."""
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

    def reply(self, player: str, play: Replay, key: str = "") -> str:
        """The next move of any player but the visitor. `key` is used for this one call."""
        episode, seen, role = play.episode, play.last, str(play.last.role)
        if play.is_held_out:  # A model's win would show the answer as well as the teacher's.
            raise UsageError(HELD_OUT)
        if player in PROGRAMS:
            return self.space.reply(PROGRAMS[player], episode)
        max_tokens = self.games[episode.game].under(episode.options).reply_tokens[role]
        request = Request(role, seen.messages, max_tokens, episode, seen.tools)
        if player in self._endpoint_names:
            return self._endpoints.reply(self._endpoint_names[player], request, key.strip())
        if player == YOU or player not in self.players(episode.game, role):
            raise UsageError("That player is not offered here.")
        game_role = f"{episode.game}/{role}"
        model = self._models[self.settings.model_for(game_role)]
        return model.reply(request, game_role if player == TRAINED else "")
