"""The HTTP layer's released names, from when a refresh signal was called a bulletin."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI

from sparring.server.games.base import Game
from sparring.server.http import api, refresh
from sparring.server.http.limits import Access

Bulletin = refresh.RefreshSignal


class SharedRefresher(refresh.SharedRefresher):
    def __init__(self, games: Sequence[Game[Any]], bulletin: Bulletin | None) -> None:
        super().__init__(games, bulletin)


def api_app(
    games: Sequence[Game[Any]], access: Access, bulletin: Bulletin | None = None
) -> FastAPI:
    return api.api_app(games, access, bulletin)
