"""Builds the games that a server offers: ours, and plug-ins in the group `sparring.games`."""

import logging
import re
from collections.abc import Sequence
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from sparring.errors import UsageError
from sparring.locations import is_desk, is_pack
from sparring.server.functions.bank import FunctionBank
from sparring.server.games.core.base import Game
from sparring.server.games.debug.bugs import require_a_bug
from sparring.server.games.debug.game import DebugGame
from sparring.server.games.desk.game import load_desk
from sparring.server.games.migrate.game import MigrateGame
from sparring.server.games.repair.game import RepairGame
from sparring.server.games.session import Session
from sparring.server.games.sleuth.game import SleuthGame
from sparring.server.games.support.game import SupportGame
from sparring.server.games.support.openers import Openers, is_csv
from sparring.server.repos.pack import NeedsNamespaces
from sparring.server.sandbox import Sandbox
from sparring.server.splits import SPLITS

GROUP = "sparring.games"

_BUILT_IN = (DebugGame, SleuthGame, MigrateGame, SupportGame, RepairGame)
_log = logging.getLogger(__name__)


def check_name(name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise UsageError(f"a game's name is small letters, digits, - and _, not {name!r:.60}")
    if any(game.name == name for game in _BUILT_IN):
        raise UsageError(f"the name {name!r} is taken by a built-in game")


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


def load_bank(sources: Sequence[str], sandbox: Sandbox) -> FunctionBank:
    return FunctionBank.load(sources or ["builtin"], sandbox, require_a_bug)


def _load_repair(packs: Sequence[str]) -> list[RepairGame]:
    """A system that cannot isolate the packs still serves the other games."""
    try:
        return [RepairGame.load(packs)] if packs else []
    except NeedsNamespaces as problem:
        _log.warning("%s", problem)
        return []


def _add_desk(games: list[Game[Any]], source: str) -> None:
    desk = load_desk(source)
    check_name(desk.name)
    if any(game.name == desk.name for game in games):
        raise UsageError(f"{source}: another game is named {desk.name}")
    if not desk.catalog.select():
        raise UsageError(f"{source} has no usable scenario: `sparring tasks {source}` says why")
    if desk.unplayable():
        _log.warning("Some scenarios are refused: `sparring tasks %s` says why", source)
    games.append(desk)


def load_games(sources: Sequence[str], sandbox: Sandbox) -> list[Game[Any]]:
    """CSV files hold support's openers, `desk:` files desks, and packs repair's tasks.

    The other sources hold functions.
    """
    desks, packs = list(filter(is_desk, sources)), list(filter(is_pack, sources))
    sources = [source for source in sources if source not in (*desks, *packs)]
    openers = Openers(list(filter(is_csv, sources)))
    if openers.skipped:
        _log.warning("Some openers are skipped: `sparring tasks SOURCE` says why")
    bank = load_bank([source for source in sources if not is_csv(source)], sandbox)
    if not (bank.listings or bank.set_aside):
        first = bank.skipped[0]
        raise UsageError(f"no function is usable; the first, {first.task_id}: {first.reason}")
    if bank.skipped:
        _log.warning("Skipped %d functions: `sparring tasks SOURCE` says why", len(bank.skipped))
    games: list[Game[Any]] = [
        DebugGame(bank),
        SleuthGame(bank),
        MigrateGame(sandbox),
        SupportGame(openers),
        *_load_repair(packs),
        *load_plugins(sandbox),
    ]
    for source in desks:
        _add_desk(games, source)
    return games
