"""One of the server's own players. It is a program, and never a model."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparring.client.policies.base import Failure, Reply, Request
from sparring.client.space import Space
from sparring.errors import SparringError


@dataclass(frozen=True)
class BuiltInPolicy:
    space: Space
    player: str
    parallel_calls: int = 4

    def _reply(self, request: Request) -> Reply | Failure:
        game = self.space.game(request.episode.game).under(request.episode.options)
        try:
            return Reply(self.space.reply(self.player, request.episode))
        except SparringError as error:
            if self.player not in (*game.players, *game.cheats[request.role]):
                raise
            return Failure(str(error))

    def generate(self, requests: Sequence[Request]) -> list[Reply | Failure]:
        return list(map(self._reply, requests))
