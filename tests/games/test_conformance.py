"""Every game that this environment offers, a plug-in's too, and games that break each rule."""

import random
import runpy
from importlib.metadata import entry_points

import pytest

from sparring.server.conformance import problems
from sparring.server.games.registry import GROUP

NAMES = ["debug", "sleuth", "migrate", "support", *entry_points(group=GROUP).names]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("size", [(1, 2), pytest.param((2, 8), marks=pytest.mark.slow)])
def test_a_game_keeps_the_rules(games, name, size):
    assert problems(games[name], *size) == []


@pytest.fixture
def altered(cli, tmp_path):
    def altered(old, new):
        assert cli("new-game", "fifth", "-o", tmp_path / "fifth")[0] == 0
        file = tmp_path / "fifth/sparring_fifth.py"
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
        return runpy.run_path(str(file), {"random": random})["FifthGame"]()

    return altered


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('Random(f"{numbers} {seed}")', "random", "not deterministic"),
        ("return self.answer", "self.count('asked'); return self.answer", "does not replay"),
        ("(1.0, -0.1, -0.1)", "(2.0, -0.1, -0.1)", "outside -1 to 1"),
        ("self.ask(PLAYER, self.feedback)", "self.transcripts[PLAYER].reverse()", "only grow"),
        ("return self.answer", "return '1'", "the teacher fails"),
        ("won or turn == self.max_turns", "won", "does not end"),
        ('list(map(int, task.task_id.split("-")))', "[1, 2, 3]", "not disjoint"),
        ("kit.split_of(a, b, c)", "'train'", "the test split is empty"),
    ],
)
def test_a_broken_rule_is_found(altered, old, new, problem):
    assert any(problem in found for found in problems(altered(old, new), 1, 3))
