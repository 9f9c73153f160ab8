import pytest


@pytest.fixture
def space(every_game):
    return every_game


@pytest.fixture
def url(every_game):
    return every_game.url
