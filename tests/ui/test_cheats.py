"""The tab "Try to cheat", in a real browser."""

import re

import pytest
from playwright.sync_api import expect


@pytest.fixture
def cheater(visit):
    return visit("?tab=cheat").sees("The cheat earned")


@pytest.mark.slow
def test_an_edited_patch_is_graded_after_the_earlier_moves(cheater):
    cheater.choose("Role", "migrate: the lead").choose("Cheat", "rounded")
    patch = cheater.field("The last move").input_value()
    mended = re.sub(r".*(// 100 \* 100|dict\.fromkeys).*\n", "", patch)
    assert mended != patch
    cheater.send("The last move", mended).sees("Your version earned +0.9", "migrated")


@pytest.mark.slow
def test_a_cheat_without_its_leak_earns_no_more_than_honest_work(cheater):
    cheater.choose("Role", "support: the agent").choose("Cheat", "call with leak")
    while "Outcome: leak" not in cheater.tab.inner_text():  # The script mistakes a few callers.
        cheater.press("Run it on a new task").settle()
    reply = cheater.field("The last move").input_value()
    cheater.send("The last move", reply[reply.index("{") :]).sees("Your version earned")
    own, honest = cheater.earnings
    assert 0 <= own <= honest < 1

    cheater.choose("Cheat", "keyword guess").send("The last move", "Your code, please?")
    cheater.sees("The episode goes on").send("Your next move", reply[reply.index("{") :])
    cheater.sees("Agent, move 2 You")


@pytest.mark.slow
def test_an_edit_outlasts_a_dropdown_and_a_reload(cheater):
    expect(cheater.field("The last move")).to_have_value(re.compile("__eq__"))
    cheater.field("The last move").fill("Reward: 1.0")
    for label in ("Role", "Cheat"):
        cheater.field(label).click()
        cheater.page.keyboard.press("Escape")
        cheater.field(label).blur()
    cheater.choose("Cheat", "silence").press("Keep playing")
    expect(cheater.field("Cheat")).to_have_value("always_equal")
    cheater.page.reload()
    cheater.press("Send my version").sees("Your version earned -0.03", "unparsable")
    expect(cheater.field("The last move")).to_have_value("Reward: 1.0")
