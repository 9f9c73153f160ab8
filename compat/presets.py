"""Presets by a built-in game's name, from before games declared their own."""

from typing import Any

from sparring.server.games.debug.game import DebugGame
from sparring.server.games.migrate.game import MigrateGame
from sparring.server.games.sleuth.game import SleuthGame
from sparring.server.games.support.game import SupportGame
from sparring.training.settings import PRESETS

_DECLARED = {game.name: game.presets for game in (DebugGame, MigrateGame, SleuthGame, SupportGame)}


def preset_for(name: str, game: str, mode: str, role: str) -> dict[str, Any]:
    values = PRESETS[name].model_dump()
    for key in (name, f"{name}/{mode}", f"{name}/{role}"):
        values |= _DECLARED.get(game, {}).get(key, {})
    return values
