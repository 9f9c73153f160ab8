"""Loads the desk of `--tasks desk:FILE.py`. The file is the operator's own, and runs unconfined."""

import runpy
import traceback
from pathlib import Path

from sparring.errors import UsageError
from sparring.locations import DESK_PREFIX
from sparring.server.games.desk.definition import Desk
from sparring.server.games.desk.game import DeskGame


def _desk_in(path: Path) -> Desk:
    desks = [value for value in runpy.run_path(str(path)).values() if isinstance(value, Desk)]
    if len(desks) != 1:
        raise UsageError(f"it must define one Desk at its top level, and it has {len(desks)}")
    return desks[0]


def load_desk(source: str) -> DeskGame:
    path = Path(source.removeprefix(DESK_PREFIX)).expanduser()
    if not path.is_file():
        raise UsageError(f"{path} is not a file: a desk is one Python file")
    try:
        return DeskGame.from_desk(_desk_in(path))
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        where = f"{path}, line {lines[-1]}" if lines else path
        cause = error if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
        raise UsageError(f"cannot load the desk in {where}: {cause}") from None
