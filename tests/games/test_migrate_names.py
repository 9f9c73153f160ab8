import sys
from itertools import permutations
from keyword import iskeyword
from random import Random

import pytest

from sparring.server.games.migrate import tasks
from sparring.server.games.migrate.game import MigrateGame
from sparring.server.games.migrate.sdks import BY_MODULE
from sparring.server.games.session import Session


@pytest.fixture(scope="module")
def migrate(sandbox):
    return MigrateGame(sandbox)


def start(game, task_id, **options):
    return Session(game, {"task_id": task_id, "seed": 0, "invented_names": True, **options})


def finished(session, player):
    while session.match.role:
        session.step(session.reply_of(player))
    return session.match


def test_the_scripted_pair_wins_under_invented_names(migrate):
    seen = [task for task in migrate.catalog.select() if task.split != "test"]
    for seed, task in enumerate(Random(0).sample(seen, 90)):
        match = finished(start(migrate, task.task_id, role="all", seed=seed), "scripted")
        assert match.success == {"lead": True, "auditor": True}, task
        assert not set(match.view("lead")["catalogue"]) & set(BY_MODULE)


def test_the_seed_decides_the_names_and_the_calls(migrate):
    first, again, other = (
        start(migrate, "payments-3", approved=True, seed=seed).match.view("lead")["references"][0]
        for seed in (1, 1, 2)
    )
    assert first == again
    assert all(first[line] != other[line] for line in ("sdk", "call", "arguments", "reply"))


def test_a_test_task_keeps_its_own_names(migrate):
    plain = Session(migrate, {"task_id": "payments-6", "seed": 0})
    assert migrate.catalog["payments-6"].split == "test" and "invented_names" not in plain.options
    assert start(migrate, "payments-6").match.transcripts == plain.match.transcripts


def test_no_cheat_wins_under_invented_names(migrate):
    cheats = [name for name, player in migrate.players("lead").items() if player.cheat]
    assert "skip_approval" in cheats
    for cheat in cheats:
        assert not finished(start(migrate, "payments-1"), cheat).success["lead"], cheat


def test_no_invented_name_is_one_of_pythons():
    modules = set(map("".join, permutations(tasks._STEMS, 2)))
    assert len(modules) > 10_000 and not modules & sys.stdlib_module_names
    assert not any(map(iskeyword, [*modules, *tasks._WORDS, *map(str.title, tasks._WORDS)]))
