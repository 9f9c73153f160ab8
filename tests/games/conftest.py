import pytest

from sparring.server.games.debug.game import DebugGame
from sparring.server.games.registry import load_bank
from sparring.server.games.session import Session

REFERENCE = '''
import math

def area(sides: list[int], scale: int) -> int:
    """Scale the product of the sides above 2."""
    kept = [side for side in sides if side > 2]
    return math.prod(kept) * scale
'''


@pytest.fixture(scope="session")
def area_game(sandbox, tmp_path_factory):
    path = tmp_path_factory.mktemp("tasks") / "area.py"
    path.write_text(REFERENCE)
    return DebugGame(load_bank([str(path)], sandbox))


@pytest.fixture(scope="session")
def original(area_game):
    return Session(area_game, {"task_id": "area", "role": "proposer"}).match.view("proposer")[
        "code"
    ]
