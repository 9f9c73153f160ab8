"""One of the server's own players. It is a program, and never a model."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparring.client.policies.base import Reply, Request
from sparring.client.space import Space


@dataclass(frozen=True)
class BuiltInPolicy:
    space: Space
    player: str

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        return [Reply(self.space.reply(self.player, request.episode)) for request in requests]
