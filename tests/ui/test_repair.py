"""Repair's tab, on a tiny repository, in a real browser."""

import pytest
from playwright.sync_api import expect
from tiny_history import RATES, mined_history
from tiny_repo import mined_pack

from sparring import Space
from sparring.models import Episode, Turn
from sparring.server.games.repair.game import RepairGame
from sparring.server.ui import viewer


@pytest.fixture(scope="module")
def url(serving, tmp_path_factory):
    packs = [str(mined(tmp_path_factory)) for mined in (mined_pack, mined_history)]
    with serving(RepairGame.load(packs), ui=True) as address:
        yield address


@pytest.mark.slow
def test_a_repository_is_repaired_by_commands_and_then_one_function_is_shown(sit, url):
    (taught,) = Space(url).episodes("repair", "teacher", [{"index": 1}])
    solver = sit("repair", "solver", **taught.options).sees("This test fails")
    for move in (turn.reply for turn in taught.turns):
        solver.send("Your edit" if move.startswith("EDIT") else "Your command", move)
    solver.sees("The final diff", "Fixed", "The solver You earned +0.9")

    solver.tab.get_by_text("Choose the task").click()
    solver.tab.get_by_label("Show the solver which function").check()
    solver.press("Play this task").sees("Turn 1 of 3")
    expect(solver.field("Your command")).to_have_count(0)
    for _ in range(3):
        solver.press("Submit").settle()
    solver.sees("Not fixed", "The right answer for the solver")
    solver.choose("The proposer", "You").sees("Plant a bug in", "Make this test fail")


@pytest.mark.slow
def test_a_commit_is_repaired_in_a_shell(sit, url):
    task = Space(url).catalog("repair", source="post", split="train")[-1]
    solver = sit("repair", "solver", task_id=task.task_id, shell=True).sees("Round postage up")
    solver.send("Your shell command", f"sed -i 's|grams // 10|(grams + 9) // 10|' {RATES}")
    solver.sees("The solver's edits so far", "+    return 85 + (grams + 9) // 10")
    solver.send("Your shell command", "printf '<b>%s</b>' text").sees("<b>text</b>")
    solver.send("Your shell command", "SUBMIT").sees("The final diff", "Fixed")


def test_a_stored_patch_is_shown_without_a_server():
    turn = Turn(
        role="solver",
        messages=[{"role": "user", "content": "Fix <it>"}],
        reply="",
        rewards={},
        breakdown={},
    )
    left = {"patch": "-old\n+new", "log": "$ ls <here>"}
    episode = Episode(
        game="repair", task_id="a/b", options={}, turns=[turn], outcome="fixed", artifacts=left
    )
    episode.tags = {"difficulty": "easy", "split": "test"}
    notice, board, transcript = viewer.panels(None, episode)
    assert not notice and "Fix &lt;it&gt;" in board and '"added">+new' in board
    assert "$ ls &lt;here&gt;" in transcript
