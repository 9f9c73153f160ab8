import pytest

from sparring.server.games.registry import load_games


@pytest.fixture(scope="session")
def library(root):
    return f"desk:{root / 'examples/library_desk.py'}"


@pytest.fixture(scope="session")
def games(sandbox, library):
    return {game.name: game for game in load_games([library], sandbox)}
