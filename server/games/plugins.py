"""Finds the games that other packages offer, through the entry point group `sparring.games`."""

import logging
import re
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from sparring.errors import UsageError
from sparring.server.games.base import Game
from sparring.server.games.catalog import SPLITS
from sparring.server.games.session import Session
from sparring.server.sandbox import Sandbox

GROUP = "sparring.games"

_BUILT_IN = "debug sleuth migrate support"
# A game is served under its name, which must hide none of the server's routes or the UI's.
_ROUTES = """
    assets catalog config docs episodes file games gradio_api health list_environments login logout
    mcp metadata metrics redoc reply reset sample_inputs schema state static step svelte task_hashes
    tasks ws
"""
_log = logging.getLogger(__name__)


def check_name(name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise UsageError(f"a game's name is small letters, digits, - and _, not {name!r:.60}")
    if name in (*_BUILT_IN.split(), *_ROUTES.split()):
        raise UsageError(f"the name {name!r} is taken by the server")


def _load(entry: EntryPoint, sandbox: Sandbox) -> Game[Any]:
    kind = entry.load()
    if not (isinstance(kind, type) and issubclass(kind, Game)):
        raise TypeError(f"{entry.value} is not a subclass of Game")
    game: Game[Any] = kind.create(sandbox)
    check_name(game.name)
    # All that /games and a reset will ask of it, so that a fault shows now and spoils neither.
    if not (isinstance(game.description, str) and game.default_role in game.roles):
        raise ValueError("it needs a description, and a default_role that is in reply_tokens")
    for role in game.roles:
        if "scripted" not in game.players(role):
            raise ValueError(f"its {role} has no scripted player")
    game.options_type.model_json_schema()
    splits = [split for split in SPLITS if game.catalog.select(split)]
    Session(game, {"split": next(iter(splits), "train"), "seed": 0})
    return game


def load_plugins(sandbox: Sandbox) -> list[Game[Any]]:
    games: list[Game[Any]] = []
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        try:
            game = _load(entry, sandbox)
            if any(other.name == game.name for other in games):
                raise ValueError(f"another game is named {game.name}")
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            _log.warning(
                "The plug-in %s (%s) is broken, and is left out. %s", entry.name, entry.value, cause
            )
        else:
            games.append(game)
    return games
