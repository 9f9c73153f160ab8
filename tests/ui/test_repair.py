"""Repair's tab, on a tiny repository, in a real browser."""

import pytest
from playwright.sync_api import expect
from tiny_repo import mined_pack

from sparring import Space
from sparring.server.games.repair.game import RepairGame


@pytest.fixture(scope="module")
def url(serving, tmp_path_factory):
    with serving(RepairGame.load([str(mined_pack(tmp_path_factory))]), ui=True) as address:
        yield address


@pytest.mark.slow
def test_a_repository_is_repaired_by_commands_and_then_one_function_is_shown(sit, url):
    (taught,) = Space(url).episodes("repair", "teacher", [{"seed": 1}])
    solver = sit("repair", "solver", **taught.options).sees("This test fails")
    for move in (turn.reply for turn in taught.turns):
        solver.send("Your edit" if move.startswith("EDIT") else "Your command", move)
    solver.sees("The solver's edits so far", "Fixed", "The solver You earned +0.9")

    solver.tab.get_by_text("Choose the task").click()
    solver.tab.get_by_label("Show the solver which function").check()
    solver.press("Play this task").sees("Turn 1 of 3")
    expect(solver.field("Your command")).to_have_count(0)
    for _ in range(3):
        solver.press("Submit").settle()
    solver.sees("Not fixed", "The right answer for the solver")
    solver.choose("The proposer", "You").sees("Plant a bug in", "Make this test fail")
