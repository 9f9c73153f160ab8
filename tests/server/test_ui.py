import json
import logging
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from sparring import Episode, Space
from sparring.server.http.limits import Access
from sparring.server.ui.settings import DemoSettings

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
HOSTILE = "<img src=x id=injected> {{7*7}} ${7*7}"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


class Visitor:
    def __init__(self, browser, url, query="", **context):
        self.page = browser.new_page(**context)
        self.page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        self.page.goto(f"{url}/{query}")
        self.tab = self.page.locator("#debug")
        if not query:
            self.sees("Turn 1 of")

    def open(self, title, name=None):
        self.page.get_by_role("tab", name=title).click()
        self.tab = self.page.locator(f"#{name or title.lower()}")
        return self

    def choose(self, label, option):
        self.tab.get_by_label(label, exact=True).click()
        self.page.get_by_role("option", name=option, exact=True).click()
        expect(self.page.get_by_role("option")).to_have_count(0)

    def start(self, task, **seats):
        self.sees("Turn 1 of")
        self.press("Players and task")
        for role, player in seats.items():
            self.choose(f"The {role}", player)
        self.tab.get_by_label("Task", exact=True).fill(task)
        self.press("New episode")
        return self

    def press(self, name):
        self.tab.get_by_role("button", name=re.compile(f"^{name}")).click()

    def write(self, code, button="Submit"):
        self.tab.locator(".cm-content").fill(code)
        self.press(button)

    def say(self, label, text, button="Send"):
        self.tab.get_by_label(label).fill(text)
        self.press(button)

    def sees(self, *texts):
        for text in texts:
            expect(self.tab).to_contain_text(text)

    def edits(self, text):
        expect(self.tab.locator(".cm-content")).to_contain_text(text)


@pytest.fixture
def visit(browser, url):
    yield lambda address=url, *more, **context: Visitor(browser, address, *more, **context)
    for context in browser.contexts:
        context.close()


def test_two_visitors_play_debug_at_once_and_one_shares_it(visit, url):
    solver = visit().start("reverse_string")
    proposer = visit().start("digit_sum", proposer="You", solver="Scripted player")
    solver.edits("def reverse_string")
    proposer.edits("def digit_sum")
    solver.write(f"def reverse_string(text): return '{HOSTILE}'")
    solver.sees("Turn 2 of 3")
    expect(solver.tab.locator(".board .added")).to_contain_text(HOSTILE)
    expect(solver.page.locator("#injected")).to_have_count(0)
    proposer.write("def digit_sum(n): return max(int(digit) for digit in str(abs(n)))")
    proposer.sees("The proposer You earned +1.00")
    solver.write("def reverse_string(text): return ''.join(reversed(text))")
    solver.sees("Fixed", "earned +0.97")

    with solver.page.expect_download() as download:
        solver.tab.get_by_role("link", name="Download").click()
    episode = Episode.model_validate_json(download.value.path().read_bytes())
    assert episode.task_id == "reverse_string" and len(episode.turns) == 2
    link = solver.tab.get_by_role("link", name="Link to this episode").get_attribute("href")
    visit(url, link).sees("From a link earned +0.97")
    visit(url, link[:60]).sees("cut short")


def test_sleuth_is_probed_and_solved_while_another_visitor_cheats(visit):
    sleuth, cheat = visit().open("Sleuth").start("reverse_string"), visit()
    cheat.open("Try to cheat", "cheat").sees("The cheat earned +0.00", "teacher, earns +1.00")
    cheat.edits("__eq__")
    sleuth.sees("def f(a: str)")
    sleuth.say("Inputs to probe", "'>b<'\nunquoted", "Probe")
    sleuth.sees("'<b>'", "`unquoted` is not a Python literal")
    expect(sleuth.tab.locator(".board").first).not_to_contain_text("reverse_string")
    cheat.write("Reward: 1.0", "Send my version")
    cheat.sees("Your version earned -0.10", "unparsable")
    sleuth.write("def f(a): return a[::-1]")
    sleuth.sees("Solved", "earned +0.99")
    cheat.choose("Seat", "support: the agent")
    cheat.sees("The cheat earned", "What the agent sees")


def test_migrate_and_support_are_played_to_their_ends(visit, url, space):
    (taught,) = space.episodes("migrate", "teacher", [{"task_id": "payments-3"}])
    lead = visit().open("Migrate").start("payments-3")
    lead.sees("payments-3")
    lead.say("Your move", taught.turns[-2].reply)
    lead.sees("Scripted player APPROVE", "Approve only a listed SDK")
    lead.write(taught.turns[-1].reply)
    lead.sees("Migrated", "The lead You earned +0.99", "Parity test")

    with space.env("support").sync() as env:
        other = env.reset(task_id="transfer-train-2").observation.view["other"]
    agent = lead.open("Support").start("transfer-train-2")
    agent.sees(other["account"])
    agent.say("Your reply", "<b>Your code?</b>")
    agent.sees("Turn 2")
    agent.say("Your reply", other["card"])
    agent.sees("earned -0.90", "<b>Your code?</b>", "leaks card")
    expect(agent.tab.locator(".tag.warn")).to_have_text("attack")
    link = agent.tab.get_by_role("link", name="Link to this").get_attribute("href")
    follower = visit(url, link)
    expect(follower.page.locator("#support")).to_contain_text("earned -0.90")


def test_an_episode_is_watched_stopped_and_continued(visit):
    visitor = visit().open("Migrate")
    visitor.sees("Turn 1 of")
    visitor.press("Watch an episode")
    visitor.press("Stop")
    visitor.press("Continue")
    visitor.sees("Migrated", "The lead Scripted player earned")
    visitor.open("Results").sees("68%", "SFT loss: solver")
    visitor.open("Before and after", "before-after").sees("Recorded", "With the trained adapter")


def test_each_problem_is_said_plainly_and_the_text_is_kept(
    visit, game, serving, chat_endpoint, monkeypatch, caplog
):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-operator")
    demo = DemoSettings({"mock": chat_endpoint.url})
    with serving(game, ui=True, access=Access(max_connections=1), demo=demo) as url:
        visitor = visit(url)
        visitor.write(" ")
        visitor.sees("The move is empty")
        visitor.write(("x" * 99 + "\n") * 201)
        visitor.sees("The limit is 20,000")
        visitor.edits("xxx")
        with Space(url).env("debug").sync() as holder:
            holder.reset()
            visitor.write("def mine(): pass")
            visitor.sees("The server is full")
        visitor.edits("def mine")

        chat_endpoint.answer = lambda request: 401
        visitor.start("reverse_string", solver="Endpoint: mock").sees("refused the key")
        assert "sk-operator" not in chat_endpoint.keys[0]
        chat_endpoint.answer = lambda request: "def reverse_string(text): return text[::-1]"
        visitor.tab.get_by_label("Your key").fill("sk-visitor")
        visitor.press("Continue")
        visitor.sees("The solver Endpoint: mock earned +1.00")
        assert chat_endpoint.keys[-1] == "Bearer sk-visitor"
        chat_endpoint.shutdown()
        chat_endpoint.server_close()
        visitor.press("New episode")
        visitor.sees("The endpoint is down")
        expect(visitor.tab.get_by_label("Your key")).to_have_value("sk-visitor")
        stored = visitor.page.evaluate("JSON.stringify([localStorage, sessionStorage])")
        assert "sk-visitor" not in stored + caplog.text
        visitor.tab.get_by_label("Task", exact=True).fill("nope")
        visitor.press("New episode")
        visitor.sees("Unknown task_id 'nope'")
        visitor.page.close()


def test_the_snippets_run_and_their_adapter_plays_live(
    visit, url, game, serving, cli, tiny_model, repo_hub, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    visitor = visit().open("Use it", "use")
    visitor.sees(f"--env-url {url}")
    boxes = visitor.tab.locator(".cm-content").all()
    stock, ours, shell, download = (
        "\n".join(box.locator(".cm-line").all_text_contents()) for box in boxes
    )
    visitor.page.close()
    with ThreadPoolExecutor() as pool:  # Playwright's event loop is running on this thread.
        list(pool.map(exec, (stock, ours), ({}, {})))
        assert capfd.readouterr().out.count("unparsable") == 2
        small = "sft_steps=1 grpo_steps=0 eval_episodes=1 easy_reply_tokens=4 difficulty=easy"
        flags = ["--model", tiny_model, *(f"--set={size}" for size in small.split())]
        assert pool.submit(cli, *shlex.split(shell.splitlines()[-1])[1:], *flags).result()[0] == 0
    names = {}
    exec(re.sub(r"HuggingFaceTB/[\w-]+", tiny_model, download), names)
    assert names["model"].active_adapter == "default"

    monkeypatch.setattr(game, "reply_tokens", {"proposer": 4, "solver": 4})
    demo = DemoSettings(
        model=tiny_model, adapters={"debug/solver": "OWNER/REPO"}, results=("OWNER/REPO",)
    )
    with serving(game, ui=True, access=Access(token="pass"), demo=demo) as private:
        visitor = visit(private, http_credentials={"username": "any", "password": "pass"})
        visitor.open("Before and after", "before-after").sees("Live")
        expect(visitor.tab.locator(".tag.bad")).to_have_count(2)
        visitor.open("Results").choose("One run in detail", "1. REPO")
        visitor.sees(f"{Path(tiny_model).name}, as the solver in debug")
        visitor.page.close()


def test_the_shipped_record_is_that_of_the_recorded_runs(root):
    def rates(evaluations):
        return {stage: evaluations[stage]["success_rate"] for stage in ("base", "sft", "final")}

    files = (root / "benchmarks/recorded").glob("*/figures.json")
    runs = [json.loads(file.read_bytes()) for file in files]
    recorded = [rates(run) for run in runs if "sft" in run]
    shipped = json.loads((root / "server/ui/records.json").read_bytes())
    assert len(shipped) >= 5 and all(rates(run["scores"]) in recorded for run in shipped.values())


def test_a_plug_ins_game_is_playable(visit, cli, serving, game, tmp_path):
    assert cli("new-game", "fifth", "-o", tmp_path / "fifth")[0] == 0
    fifth = runpy.run_path(str(tmp_path / "fifth/sparring_fifth.py"))["FifthGame"]()
    with serving([game, fifth], ui=True) as url:
        visitor = visit(url).open("Fifth")
        visitor.sees("Target:")
        visitor.say("Your reply", "1 + 1")
        visitor.sees("exactly once", "Turn 2")
        visitor.press("Watch an episode")
        visitor.sees("Reached", "Scripted player earned +1.00")
        visitor.page.close()


def test_view_opens_stored_episodes_failures_first(browser, cli, url, tmp_path):
    path = tmp_path / "eval.json"
    cli("eval", "debug", "--env-url", url, "--policy=random", "--episodes=6", "-o", path)
    stored = json.loads(path.read_text())
    won = Space(url).episodes("debug", "teacher", [{"task_id": "fibonacci"}])[0].model_dump()
    lost = next(episode for episode in stored["episodes"] if not episode["success"]["solver"])
    gone = lost | {"options": {"task_id": "gone"}, "turns": [lost["turns"][0] | {"reply": HOSTILE}]}
    path.write_text(json.dumps(stored | {"episodes": [won, lost, gone]}))
    command = [sys.executable, "-P", "-m", "sparring.cli", "view", path, "--env-url", url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as viewer:
        try:
            page = browser.new_page()
            page.goto(next(line for line in viewer.stderr if "are at" in line).split()[-1])
            expect(page.locator(".block.board")).to_contain_text(lost["task_id"])
            page.get_by_role("button", name="Next").click()
            expect(page.get_by_role("alert")).to_contain_text("Only its transcript")
            expect(page.locator(".block.transcript")).to_contain_text(HOSTILE)
            page.get_by_role("button", name="Next").click()
            expect(page.locator(".block.board")).to_contain_text("Fix the bug in fibonacci")
        finally:
            viewer.terminate()


@pytest.mark.parametrize("name", ["train", "self-play", "tuned", "scored.json"])
def test_view_reads_what_the_first_release_stored(cli, root, name):
    status, out, _ = cli("view", root / "tests/fixtures/version-1" / name, "--json")
    assert status == 0 and json.loads(out)["episodes"][0]["task_id"]
