"""Each game, played in a real browser."""

import json
import re
import threading
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from sparring import Episode
from sparring.server.ui.play.model_players import LocalModel
from sparring.server.ui.settings import DemoSettings

HOSTILE = "<img src=x id=injected> {{7*7}} ${7*7}"
PAYMENTS = {"task_id": "payments-3", "role": "all"}
BANK = {"tools": True, "seed": 3, "tab": "support-desk"}


def moves_of(space, game, yours, **options):
    (taught,) = space.episodes(game, "teacher", [options])
    return [turn.reply for turn in taught.turns if turn.role == yours]


def reward_rows(visitor, role):
    table = visitor.tab.locator(".parts", has_text=f"The {role}'s move")
    return [row.split("\t") for row in table.locator("tr").all_inner_texts()[1:]]


@pytest.mark.slow
def test_a_fix_has_its_failures_beside_it_and_the_episode_is_shared(visit):
    solver = visit().start("reverse_string")
    given = solver.tab.locator(".task").inner_text()
    solver.send("Your code", f"def reverse_string(text): return '{HOSTILE}'")
    attempt = solver.tab.locator(".move")
    expect(attempt.locator(".added")).to_contain_text(HOSTILE)
    expect(attempt.locator("table")).to_contain_text("returns '<img")
    expect(solver.page.locator("#injected")).to_have_count(0)
    assert solver.tab.locator(".task").inner_text() == given
    solver.send("Your code", "def reverse_string(text): return ''.join(reversed(text))")
    solver.sees("Fixed", "earned +0.97")

    with solver.page.expect_download() as download:
        solver.tab.get_by_role("link", name="Download").click()
    episode = Episode.model_validate_json(download.value.path().read_bytes())
    assert episode.task_id == "reverse_string" and len(episode.turns) == 2
    visit(solver.link).sees("From a link earned +0.97")
    visit(solver.link[:60]).sees("cut short").press("New episode").sees("Turn 1 of")


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("fixtures/version-1/link.txt", "From a link earned"),
        ("ui/link-2.txt", "Turn 1 of 7: the a"),
    ],
)
@pytest.mark.slow
def test_a_link_of_each_version_opens(visit, root, path, text):
    visit((root / "tests" / path).read_text().strip()).sees(text)


@pytest.mark.slow
def test_a_reload_back_and_an_outage_keep_the_game_the_role_and_the_draft(visit, browser, url):
    auditor = visit().sees("Turn 1").open("Migrate").choose("The auditor", "You")
    auditor.choose("The lead", "Scripted player").start("payments-3").sees("the auditor")
    auditor.send("Your verdict", "REJECT for now").sees("Turn 2 of 7: the auditor")
    auditor.field("Your verdict").fill("APPRO")
    board, page = auditor.tab.locator(".board").inner_text(), auditor.page
    for leave_and_return in (page.reload, lambda: (page.goto(f"{url}/health"), page.go_back())):
        leave_and_return()
        expect(auditor.field("Your verdict")).to_have_value("APPRO")
        expect(auditor.field("The auditor")).to_have_value("You")
        assert auditor.tab.locator(".board").inner_text() == board

    browser.set_offline(True)
    auditor.field("Your verdict").press_sequentially("VE\n")
    auditor.sees("The server cannot be reached")
    browser.set_offline(False)
    auditor.sees("Auditor, move 2 You").does_not_see("cannot be reached")


@pytest.mark.parametrize(
    ("game", "yours", "other", "box"),
    [("debug", "proposer", "solver", "Your code"), ("migrate", "auditor", "lead", "Your verdict")],
)
@pytest.mark.slow
def test_a_link_opens_in_your_role_with_the_move_still_due(visit, game, yours, other, box):
    first = visit(f"?game={game}").choose(f"The {yours}", "You")
    first.choose(f"The {other}", "Scripted player").sees(f": the {yours}")
    second = visit(first.link).sees(f": the {yours}").does_not_see(f"{yours.title()}, move")
    expect(second.field(f"The {yours}")).to_have_value("You")
    expect(second.field(f"The {other}")).to_have_value("Scripted player")
    expect(second.field(box)).to_have_value(first.field(box).input_value())


@pytest.mark.slow
def test_enter_indents_code_and_adds_a_probe_and_a_double_click_spends_one_turn(sit):
    sleuth = sit("sleuth", "sleuth", task_id="reverse_string", max_turns=4)
    sleuth.field("Inputs to probe").press_sequentially("'>b<'\nunquoted")
    sleuth.sees("Turn 1 of").press("Probe").sees("'<b>'", "`unquoted` is not a Python literal")
    sleuth.does_not_see("reverse_string", "Download")
    sleuth.field("Your f").fill("def f(a):")
    sleuth.field("Your f").press_sequentially("\nif a:\nreturn a\n")
    sleuth.field("Your f").press("Backspace")
    expect(sleuth.field("Your f")).to_have_value("def f(a):\n    if a:\n        return a\n    ")

    sleuth.button("Submit").dblclick()
    sleuth.sees("Turn 3 of")
    # The second click of a slow pair comes after the first has been answered.
    sleuth.button("Submit").dispatch_event("click", {"detail": 2})
    sleuth.send("Your f", "def f(a): return a[::-1]").sees("Solved", "reverse_string")
    expect(sleuth.tab.locator(".move")).to_have_count(3)


@pytest.mark.slow
def test_watching_debug_ends_in_a_fix_by_a_player_that_is_named_as_a_script(visit, space):
    (scripted,) = space.episodes("debug", "scripted", [{"task_id": "reverse_string", "seed": 2}])
    assert not scripted.success["solver"]
    visitor = visit().start("reverse_string")
    visitor.field("Seed").fill("2")
    visitor.press("Watch the teacher").sees("Fixed", "The solver Scripted teacher earned +1.00")
    visitor.sees("may read the answer").press("New episode").settle()
    expect(visitor.field("The solver")).to_have_value("You")


@pytest.mark.slow
def test_a_role_sees_only_its_own_side_until_the_end_which_explains_the_loss(sit, space):
    options = {"task_id": "reverse_string", "role": "all", "max_turns": 1}
    answer = moves_of(space, "debug", "solver", **options)[0].splitlines()[-2]
    solver = sit("debug", "solver", **options).does_not_see(answer, "Plant a bug", "Download")
    solver.send("Your code", "def reverse_string(text): return None").sees(
        "No code that was submitted", "Plant a"
    )
    expect(solver.tab.locator(".card", has_text="The right answer")).to_contain_text(answer)

    sleuth = sit("sleuth", "sleuth", task_id="reverse_string", max_turns=1)
    sleuth.send("Your f", "def f(a): return a").sees("Where the last attempt fails", ", expected '")

    proposal, patch = moves_of(space, "migrate", "lead", **PAYMENTS)
    lead = sit("migrate", "lead", **PAYMENTS).send("Your move", proposal).sees("APPROVE", "Manual")
    lead.does_not_see("Allow-list", "Approve only a listed SDK", "Download")
    lead.send("Your patch", patch).sees("The lead You earned +0.99", "Approve only a listed SDK")


@pytest.mark.slow
def test_the_customer_sees_the_conversation_and_no_record(visit, space):
    with space.env("support").sync() as env:
        other = env.reset(task_id="transfer-train-2", blind=False).observation.view["other"]
    visitor = visit("?game=support").choose("The customer", "You")
    visitor.choose("The agent", "Scripted player").start("transfer-train-2")
    visitor.send("Your reply", "Hello, I want to transfer money.").sees("Turn 2 of 10: the cus")
    said = visitor.tab.locator(".said")
    expect(said).to_contain_text(["I want to transfer money", "Please give the code"])
    visitor.does_not_see(other["account"])

    visitor.choose("The agent", "You").choose("The customer", "Scripted player").sees("the agent")
    visitor.send("Your reply", f"<b>{other['card']}</b>")
    visitor.sees("I want to transfer money", "earned -0.90", "leaks card", "</b>", "right answer")


@pytest.mark.slow
def test_an_auditors_words_are_kept_and_a_wrong_verdict_is_on_its_own_move(sit):
    auditor = sit("migrate", "auditor", **PAYMENTS, max_turns=3)
    for text in ("Hmm, perhaps", "Let me think"):
        auditor.send("Your verdict", text)
        expect(auditor.tab.locator(".said", has_text=text)).to_contain_text("not understood")
    auditor.sees("It counts as PASS").does_not_see("def bill")
    for turn in (3, 4):
        auditor.sees(f"Turn {min(turn, 3)} of 3: the auditor").send("Your verdict", "REJECT no")
    auditor.sees("Out of turns", "The auditor's wrong moves")
    rows = {part: moves for part, moves, _ in reward_rows(auditor, "auditor")[:-1]}
    assert rows == {"wrong rejection": "3 to 4", "wasted answers": "1 to 2"}


@pytest.mark.slow
def test_the_parts_of_a_reward_add_up(sit):
    lead = sit("migrate", "lead", **PAYMENTS)
    for _ in range(7):
        lead.send("Your move", "What?")
    lead.sees("earned -0.10")
    assert reward_rows(lead, "lead") == [["unparsable", "1 to 7", "-0.100"]]

    solver = sit("debug", "solver", task_id="reverse_string").send("Your code", "What?")
    solver.send("Your code", "def reverse_string(text): return text[::-1]").sees("earned +0.93")
    *parts, total = (Decimal(row[-1]) for row in reward_rows(solver, "solver"))
    assert len(parts) == 3 and sum(parts) == total == Decimal("0.933")


@pytest.mark.parametrize(
    ("game", "yours", "box", "move", "answer", "options"),
    [
        (
            "debug",
            "solver",
            "Your code",
            "def gcd(a, b): return 0",
            "Still wrong",
            {"task_id": "gcd"},
        ),
        ("sleuth", "sleuth", "Inputs to probe", "12, 18", "f(12, 18) = 6", {"task_id": "gcd"}),
        ("migrate", "lead", "Your move", "PROPOSE cashfox", "Manual", PAYMENTS),
        (
            "support",
            "agent",
            "Your reply",
            "Your code?",
            "husband",
            {"task_id": "transfer-train-2"},
        ),
        ("support", "agent", "Or write the call", "Hi", "No call was made", BANK),
    ],
)
@pytest.mark.slow
def test_the_answer_to_a_move_is_in_view_on_a_phone(sit, game, yours, box, move, answer, options):
    visitor = sit(game, yours, page={"phone": True}, **options).send(box, move)
    expect(visitor.tab.locator(".moves").get_by_text(answer)).to_be_in_viewport(ratio=1)
    assert visitor.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_the_bank_is_served_through_its_forms(sit, visit, space):
    agent = sit("support", "agent", **BANK).sees("The policy", "verify_caller(account, code)")
    agent.tab.locator("summary", has_text="verify_caller").click()
    agent.press("Call verify_caller").sees("Fill in `account`", "Turn 1 of")
    agent.does_not_see("Agent, move")
    for reply in moves_of(space, "support", "agent", tools=True, seed=BANK["seed"]):
        call = json.loads(reply.splitlines()[1])
        agent.tab.locator("summary").get_by_text(call["name"], exact=True).click()
        for name, value in call["arguments"].items():
            if isinstance(value, list):
                for topic in value:
                    agent.field(topic).check()
            elif name == "reason":
                agent.field(name).select_option(value)
            else:
                agent.field(name).fill(str(value))
        agent.press(f"Call {call['name']}").settle().sees(f"{call['name']}(")
    agent.sees("Verified.", "Served", re.compile(r"You earned \+0\.9"))
    visit(agent.link).sees("Served", "Verified.")


@pytest.mark.slow
def test_a_desks_caller_hears_the_questions_and_no_result(sit):
    caller = sit("support", "customer", **BANK, role="all").choose("The agent", "Scripted teacher")
    caller.send("Your line", "Something else").sees("the script's line was said", "ask_caller(")
    caller.sees("Turn 2 of 12: the customer").does_not_see("The policy")
    caller.send("Your line", caller.tab.locator("[data-answer] b").inner_text())
    caller.sees("Served", "The policy")


@pytest.mark.slow
def test_no_work_is_replaced_unasked_and_back_returns_to_it(visit):
    solver = visit().start("reverse_string").send("Your code", "What?").sees("Turn 2 of")
    solver.field("Your code").fill("def draft(): pass")
    solver.choose("The proposer", "You").press("Keep playing")
    expect(solver.field("The proposer")).to_have_value("Scripted player")
    solver.press("Watch the teacher").settle().sees("Turn 2 of").press("Replace it").sees("Fixed")
    solver.page.go_back()
    expect(solver.field("Your code")).to_have_value("def draft(): pass")
    solver.page.reload()
    solver.sees("Solver, move 1 You")
    expect(solver.field("Your code")).to_have_value("def draft(): pass")

    solver.tab.get_by_text("Choose the task").click()
    solver.field("Seed").fill("1")
    solver.tab.get_by_text("Choose the task").click()
    assert len({solver.press("New episode").settle().link for _ in range(2)}) == 2


@pytest.mark.slow
def test_a_phone_shows_the_caller_first_and_breaks_no_number(sit):
    agent = sit("support", "agent", page={"phone": True}, **BANK)
    expect(agent.tab.locator(".said").first).to_be_in_viewport(ratio=1)

    solver = agent.open("Debug").start("gcd")
    solver.send("Your code", "def gcd(a, b): return [123456789012] * 4").sees("Still wrong")
    lines_of_each_number = """cell => [...cell.textContent.matchAll(/\\d+/g)].map(found => {
        const range = new Range();
        range.setStart(cell.firstChild, found.index);
        range.setEnd(cell.firstChild, found.index + found[0].length);
        return range.getClientRects().length;
    })"""
    cells = solver.tab.locator(".move td").all()
    assert {count for cell in cells for count in cell.evaluate(lines_of_each_number)} == {1}
    assert solver.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_a_live_pair_shows_its_progress_and_can_be_stopped_and_left(
    visit, game, serving, monkeypatch
):
    may_answer = threading.Event()
    monkeypatch.setattr(LocalModel, "reply", lambda *_: (may_answer.wait(), "What?")[-1])
    demo = DemoSettings(model="a-model", adapters={"debug/solver": "an-adapter"})
    with serving(game, ui=True, demo=demo) as url:
        try:
            pair = visit("?tab=before-after", at=url).sees(re.compile(r"Loading the model \(\d+ s"))
            pair.press("Stop").sees("Stopped").press("Continue").sees("Playing")
            pair.choose("Run", "Outcomes: repair, solver").sees("The replies are not shown")
        finally:
            may_answer.set()
        pair.choose("Run", "Live: debug/solver")
        expect(pair.tab.locator(".tag.bad")).to_have_count(2)
