import pytest

from sparring.errors import UsageError
from sparring.server.environment import observe
from sparring.server.games.session import Session


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colour": 1}, "unknown option 'colour'"),
        ({"task_id": "nope"}, "unknown task_id 'nope'"),
        ({"seed": "1"}, "bad option 'seed'"),
        ({"seed": True}, "bad option 'seed'"),
        ({"max_turns": 0}, "bad option 'max_turns'"),
        ({"split": "dev"}, "bad option 'split'"),
        ({"role": "judge"}, "bad option 'role'"),
        ({"index": 10**6}, "bad option 'index'"),
        ({"bug_family": "typo"}, "bad option 'bug_family'"),
        ({"task_id": "gcd", "index": 0}, "not both"),
        ({"task_id": "gcd", "task_hash": "0"}, "has changed"),
        ({"task_id": "reverse_string", "difficulty": "hard"}, "bad option 'difficulty'"),
        ({"bug": "def f(): pass"}, "needs the 'task_id'"),
    ],
)
def test_a_bad_option_is_named(game, options, message):
    with pytest.raises(UsageError, match=message):
        Session(game, options)


def test_split_index_and_difficulty_choose_the_task(game):
    session = Session(game, {"split": "test", "difficulty": "medium", "index": 3})
    assert session.task == game.catalog.select("test", "medium")[3]
    assert Session(game, {}).task.split == "train"


def test_a_refused_reply_does_not_use_the_turn(game):
    session = Session(game, {"task_id": "gcd"})
    before = observe(session)
    with pytest.raises(UsageError, match="100,000 characters"):
        session.step("x" * 100_001)
    assert observe(session) == before
