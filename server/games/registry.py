"""Builds the games that a server offers."""

import logging
from collections.abc import Sequence
from typing import Any

from sparring.errors import UsageError
from sparring.locations import is_desk, is_pack
from sparring.server.functions.bank import FunctionBank
from sparring.server.games.base import Game
from sparring.server.games.debug.bugs import require_a_bug
from sparring.server.games.debug.game import DebugGame
from sparring.server.games.desk.files import load_desk
from sparring.server.games.migrate.game import MigrateGame
from sparring.server.games.plugins import check_name, load_plugins
from sparring.server.games.repair.game import RepairGame
from sparring.server.games.sleuth.game import SleuthGame
from sparring.server.games.support.game import SupportGame
from sparring.server.games.support.openers import Openers, is_csv
from sparring.server.sandbox import Sandbox

_log = logging.getLogger(__name__)


def load_bank(sources: Sequence[str], sandbox: Sandbox) -> FunctionBank:
    return FunctionBank.load(sources or ["builtin"], sandbox, require_a_bug)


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
        *([RepairGame.load(packs)] if packs else []),
        *load_plugins(sandbox),
    ]
    for source in desks:
        _add_desk(games, source)
    return games
