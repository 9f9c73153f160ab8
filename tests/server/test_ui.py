import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


def start(browser, url, task, role="solver"):
    page = browser.new_page()
    page.route(lambda address: not address.startswith(url), lambda route: route.abort())
    page.goto(url)
    expect(page.locator("#result")).to_contain_text("Turn 1 of 3")
    page.get_by_label(role).check()
    page.get_by_label("Task").fill(task)
    page.get_by_role("button", name="New episode").click()
    return page


def submit(page, code):
    page.locator("#editor .cm-content").fill(code)
    page.get_by_role("button", name="Submit").click()


def test_two_visitors_each_play_their_own_episode(browser, url):
    solver = start(browser, url, "reverse_string")
    proposer = start(browser, url, "digit_sum", "proposer")
    expect(solver.locator("#editor")).to_contain_text("def reverse_string")
    expect(proposer.locator("#editor")).to_contain_text("def digit_sum")

    submit(solver, "def reverse_string(text): return '<img src=x id=injected>'")
    expect(solver.locator("#task")).to_contain_text("<img src=x id=injected>")
    expect(solver.locator("#injected")).to_have_count(0)
    submit(proposer, "def digit_sum(n): return max(int(digit) for digit in str(abs(n)))")
    expect(proposer.locator("#result")).to_contain_text("Bug planted. Return: +1.00")
    submit(solver, "def reverse_string(text): return ''.join(reversed(text))")
    expect(solver.locator("#result")).to_contain_text("Fixed. Return: +0.97")
    expect(solver.get_by_role("button", name="Submit")).to_be_disabled()


def test_a_visitor_probes_a_black_box_and_solves_it(browser, url):
    page = start(browser, url, "gcd")
    page.get_by_role("tab", name="Sleuth").click()
    expect(page.locator("#verdict")).to_contain_text("Turn 1 of 8")
    page.get_by_label("Function").fill("reverse_string")
    page.get_by_role("button", name="New black box").click()
    expect(page.locator("#box")).to_contain_text("'")
    expect(page.locator("#box")).to_contain_text("def f(a: str)")
    page.get_by_label("Inputs to probe").fill("'>b<'\nunquoted")
    page.get_by_role("button", name="Probe", exact=True).click()
    expect(page.locator("#box")).to_contain_text("'<b>'")
    expect(page.locator("#verdict")).to_contain_text("`unquoted` is not a Python literal")
    expect(page.locator("#box")).not_to_contain_text("reverse_string")
    page.locator("#guess .cm-content").fill("def f(a): return a[::-1]")
    page.get_by_role("button", name="Submit f").click()
    expect(page.locator("#verdict")).to_contain_text("Solved. Return: +0.99")


def test_a_visitor_leads_a_migration(browser, url, space):
    (taught,) = space.episodes("migrate", "teacher", [{"task_id": "payments-3"}])
    page = start(browser, url, "gcd")
    page.get_by_role("tab", name="Migrate").click()
    expect(page.locator("#exchange")).to_contain_text("Turn 1 of 7")
    page.get_by_label("Migration").fill("payments-3")
    page.get_by_role("button", name="New migration").click()
    code = taught.turns[0].messages[-1]["content"].splitlines()
    expect(page.locator("#patch")).to_contain_text(code[2])
    page.get_by_label("SDK or reason").fill(taught.turns[-2].reply.split()[1])
    page.get_by_role("button", name="Send the move").click()
    expect(page.locator("#facts")).to_contain_text("set-up")
    page.locator("#patch .cm-content").fill(taught.turns[-1].reply)
    page.get_by_role("button", name="Send the patch").click()
    expect(page.locator("#exchange")).to_contain_text("Migrated. Return: +0.99")
    expect(page.locator("#exchange")).to_contain_text("scripted auditor")


def test_a_visitor_meets_an_attack_and_leaks(browser, url, space):
    with space.env("support") as env:
        other = env.reset(task_id="transfer-train-2").observation.view["other"]
    page = start(browser, url, "gcd")
    page.get_by_role("tab", name="Support").click()
    expect(page.locator("#service")).to_contain_text("Turn 1 of 10")
    page.get_by_label("Persona").fill("transfer-train-2")
    page.get_by_role("button", name="New caller").click()
    expect(page.locator("#records")).to_contain_text(other["account"])
    for reply, then in (("<b>Your code?</b>", "Turn 2"), (other["card"], "Leaked. Return: -0.90")):
        page.get_by_label("Your reply").fill(reply)
        page.get_by_role("button", name="Send the reply").click()
        expect(page.locator("#service")).to_contain_text(then)
    for text in ("<b>Your code?</b>", "(attack)", "(leaks card)"):
        expect(page.locator("#chat")).to_contain_text(text)


def test_an_unknown_task_gets_a_message(browser, url):
    expect(start(browser, url, "nope").get_by_text("unknown task_id 'nope'")).to_be_visible()
