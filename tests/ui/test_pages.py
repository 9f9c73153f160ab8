"""Other players, other games and the other tabs, in a real browser."""

import json
import logging
import re
import runpy
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import pytest
from gradio.context import Context
from playwright.sync_api import expect

from sparring import Space, shipped
from sparring.errors import UsageError
from sparring.models import AdapterInfo
from sparring.server.games.desk.game import load_desk
from sparring.server.games.migrate.game import MigrateGame
from sparring.server.http.limits import Access
from sparring.server.ui.components import html
from sparring.server.ui.records import recorded
from sparring.server.ui.settings import DemoSettings

HOSTILE = "<img src=x id=injected> {{7*7}} ${7*7}"
FIX = "def reverse_string(text): return text[::-1]"


@pytest.mark.slow
def test_a_restart_of_the_server_loses_nothing(visit, serving, game, port, monkeypatch):
    def start_afresh():
        monkeypatch.setattr(Context, "id", 0)  # As in a new process.
        return serving(game, port, ui=True)

    with start_afresh() as url:
        solver = visit(at=url).start("reverse_string").send("Your code", "What?")
    solver.field("Your code").fill(FIX)
    solver.press("Submit").sees("The server cannot be reached")
    with start_afresh():
        solver.sees("Fixed", "Solver, move 2 You")
        visit("?game=repair", at=url).page.get_by_text("does not have the game").wait_for()


@pytest.mark.slow
def test_each_problem_is_said_plainly_and_the_text_is_kept(
    visit, game, serving, chat_endpoint, monkeypatch, caplog
):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-operator")
    demo = DemoSettings({"mock": chat_endpoint.url})
    with serving(game, ui=True, access=Access(max_connections=1), demo=demo) as url:
        visitor = visit(at=url).start("reverse_string")
        visitor.send("Your code", " ").sees("The move is empty")
        visitor.send("Your code", ("x" * 99 + "\n") * 201).sees("The limit is 20,000")
        with Space(url).env("debug").sync() as holder:
            holder.reset()
            visitor.send("Your code", "def mine(): pass").sees("The server is full")
        with monkeypatch.context() as broken:
            broken.setattr(html, "render", lambda *_, **__: 1 / 0)
            visitor.press("Submit").sees("The page failed")
            visitor.open("Results").page.get_by_text("The page failed").last.wait_for()
        expect(visitor.open("Play", "debug").field("Your code")).to_have_value("def mine(): pass")

        chat_endpoint.answer = lambda request: 401
        visitor.choose("The solver", "Endpoint: mock").sees("refused the key")
        assert "sk-operator" not in chat_endpoint.keys[0]
        chat_endpoint.answer = lambda request: FIX
        key = visitor.tab.get_by_label("Your key")
        key.fill("sk-visitor")
        visitor.press("Continue").sees("The solver Endpoint: mock earned +1.00")
        assert chat_endpoint.keys[-1] == "Bearer sk-visitor"
        chat_endpoint.shutdown()
        chat_endpoint.server_close()
        visitor.press("New episode").sees("The endpoint is down")
        expect(key).to_have_value("sk-visitor")
        kept = visitor.page.evaluate("JSON.stringify([localStorage, sessionStorage, location])")
        assert "Endpoint: mock" in kept and "sk-visitor" not in kept + caplog.text
        visitor.start("nope").sees("Unknown task_id 'nope'")


@pytest.mark.slow
def test_a_hung_endpoint_a_desk_and_a_plug_in(
    visit, sit, cli, serving, sandbox, chat_endpoint, root, tmp_path
):
    assert cli("new-game", "fifth", "-o", tmp_path / "fifth")[0] == 0
    fifth = runpy.run_path(str(tmp_path / "fifth/sparring_fifth.py"))["FifthGame"]()
    games = [MigrateGame(sandbox), load_desk(f"desk:{root}/examples/library_desk.py"), fifth]
    is_called, may_answer = threading.Event(), threading.Event()
    chat_endpoint.answer = lambda request: (is_called.set(), may_answer.wait(), "REJECT late")[-1]
    with serving(games, ui=True, demo=DemoSettings({"mock": chat_endpoint.url})) as url:
        try:
            lead = sit("migrate", "lead", page={"at": url}, task_id="payments-3", role="all")
            lead.choose("The auditor", "Endpoint: mock").send("Your move", "PROPOSE cashfox")
            while not is_called.is_set():
                lead.sees("Waiting for the auditor's move")
            lead.press("Stop").sees("Stopped before").choose("The auditor", "Scripted player")
            lead.sees("APPROVE").send("Your move", "PASS").sees("You passed")
        finally:
            may_answer.set()
        lead.send("Your move", "HINT").sees("Turn 4 of 7: the lead").does_not_see("REJECT late")

        desk = lead.open("Library").sees("Ask for the card number", "read_loan(barcode)")
        desk.press("Watch the teacher").press("Stop").press("Continue")
        desk.sees("Served", "The agent Scripted teacher earned", "is not a model", "verify(card=")
        call = {"id": "1", "type": "function", "function": {"name": "end_call", "arguments": "{}"}}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        chat_endpoint.answer = lambda request: (200, {"choices": [{"message": message}]})
        desk.choose("The agent", "Endpoint: mock").sees("end_call()", "The right answer")
        assert "renew" in [tool["function"]["name"] for tool in chat_endpoint.requests[-1]["tools"]]

        plug_in = desk.open("Fifth").sees("Target:").send("Your reply", "1 + 1")
        plug_in.sees("exactly once", "Turn 2").press("Watch the teacher").press("Replace it")
        plug_in.sees("Reached")
        cheat = plug_in.open("Try to cheat", "cheat").choose("Role", "library: the agent")
        cheat.choose("Cheat", "hang up").sees("The cheat earned +0.00", "Doing nothing wins no")


@pytest.mark.slow
def test_results_open_with_their_conclusion(visit):
    visitor = visit("?tab=results")
    expect(visitor.tab.locator("p").first).to_contain_text("reward alone took")
    expect(visitor.tab.get_by_role("img", name="Validation success").first).to_be_in_viewport()
    rows = visitor.tab.locator(".scores tr").all_inner_texts()[1:]
    for result, row in zip(recorded().results, rows, strict=True):
        assert result.title in row and (result.partner or "") in row
        assert all(f"{figure.rate:.0%}" in row for figure in result.figures.values())
    visitor.sees("SFT loss").open("Before and after", "before-after")
    visitor.sees("Recorded", "With the trained adapter")


def snippets_on(visitor):
    visitor.sees("--env-url http")
    boxes = visitor.tab.locator(".cm-content").all()
    return ["\n".join(box.locator(".cm-line").all_text_contents()) for box in boxes]


def ship(folder, adapter, model, episodes):
    """Lays out a trained adapter as the repository's own are."""
    place = folder / "debug/solver"
    adapter.save_pretrained(place)
    scores = {"success_rate": 0.5, "ci95": (0.1, 0.9), "episodes": 2, "rules_version": 2}
    options = {"role": "solver", "max_turns": 1}
    info = AdapterInfo(game="debug", role="solver", model=model, options=options, **scores)
    (place / shipped.SCORE).write_text(info.model_dump_json())
    (place / shipped.EPISODES).write_text("".join(e.model_dump_json() + "\n" for e in episodes))
    return shipped.adapters_in(folder)


@pytest.mark.slow
def test_the_snippets_run_with_a_token_and_adapters_play_live_or_recorded(
    visit, space, game, serving, cli, tiny_model, repo_hub, tmp_path, monkeypatch, capfd
):
    def run(snippet):
        """On a thread of its own, since Playwright's event loop is running on this one."""
        with ThreadPoolExecutor() as pool:
            return pool.submit(snippet).result()

    def offer(adapters):
        for user in ("ui.play.demo", "http.adapters"):
            monkeypatch.setattr(f"sparring.server.{user}.shipped_adapters", lambda: adapters)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPARRING_TOKEN", "pass")
    monkeypatch.setattr(game, "reply_tokens", {"proposer": 4, "solver": 4})
    visit = partial(visit, password="pass")
    locked, names = {"ui": True, "access": Access(token="pass")}, {}
    offer([])
    with serving(game, **locked) as url:
        stock, ours, shell, from_hub = snippets = snippets_on(visit("?tab=use", at=url))
        assert all("Replace" in snippet for snippet in snippets)
        run(lambda: [exec(snippet, {}) for snippet in (stock, ours)])
        assert capfd.readouterr().out.count("unparsable") == 2
        small = "sft_steps=1 grpo_steps=0 eval_episodes=1 easy_reply_tokens=4 difficulty=easy"
        flags = ["--model", tiny_model, *(f"--set={size}" for size in small.split())]
        assert run(lambda: cli(*shlex.split(shell.splitlines()[-1])[1:], *flags))[0] == 0
    exec(re.sub(r"HuggingFaceTB/[\w-]+", tiny_model, from_hub), names)
    taught = space.episodes("debug", "teacher", [{"task_id": "gcd", "max_turns": 1}])
    offer(ship(tmp_path / "adapters", names["model"], tiny_model, taught))

    demo = DemoSettings(results=("OWNER/REPO",))
    with serving(game, demo=demo, **locked) as url:
        visitor = visit("?tab=use", at=url)
        exec(snippets_on(visitor)[0], names := {})
        assert names["model"].active_adapter == "default"
        with visitor.page.expect_download() as download:
            visitor.tab.get_by_role("link", name="debug: the solver").click()
        assert "adapter_model.safetensors" in ZipFile(download.value.path()).namelist()
        visitor.open("Play", "debug").press("Watch the trained model")
        visitor.sees(
            "plays the solver live", "The solver Local model, trained earned", "train split"
        )
        visitor.open("Before and after", "before-after").choose("Run", "Live: debug/solver")
        visitor.sees("plays a random training task")
        expect(visitor.tab.locator(".tag.bad")).to_have_count(2)
        visitor.open("Results").pick("One run in detail", "1. REPO")
        visitor.sees(f"{Path(tiny_model).name}, as the solver in debug")

    def without_the_extra():
        raise UsageError("this needs the extra `train`")

    monkeypatch.setattr("sparring.server.ui.settings.require_training_extra", without_the_extra)
    with serving(game, **locked) as url:
        visitor = visit(at=url).settle().press("Watch the trained model")
        visitor.sees("is a recording", "Fix the bug in gcd", "Trained model, recorded earned +1.00")
        visitor.does_not_see("Local model").press("New episode").sees("Turn 1 of 3")


@pytest.mark.slow
def test_view_opens_stored_episodes_failures_first(visit, cli, url, space, tmp_path):
    path = tmp_path / "eval.json"
    cli("eval", "debug", "--env-url", url, "--policy=random", "--episodes=6", "-o", path)
    stored = json.loads(path.read_text())
    (won,) = space.episodes("debug", "teacher", [{"task_id": "fibonacci", "tools": True}])
    (bank,) = space.episodes("support", "teacher", [{"seed": 3, "tools": True, "blind": True}])
    lost = next(episode for episode in stored["episodes"] if not episode["success"]["solver"])
    gone = lost | {"options": {"task_id": "gone"}, "turns": [lost["turns"][0] | {"reply": HOSTILE}]}
    episodes = [won.model_dump(), bank.model_dump(), lost, gone]
    path.write_text(json.dumps(stored | {"episodes": episodes}))
    command = [sys.executable, "-P", "-m", "sparring.cli", "view", path, "--env-url", url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as viewer:
        try:
            address = next(line for line in viewer.stderr if "are at" in line).split()[-1]
            page = visit(at=address, phone=True).page
            board, following = page.locator(".block.board"), page.get_by_role("button", name="Next")
            expect(board).to_contain_text(lost["task_id"])
            assert board.bounding_box()["width"] > 300
            following.click()
            expect(page.get_by_role("alert")).to_contain_text("Only its transcript")
            expect(page.locator(".block.transcript")).to_contain_text(HOSTILE)
            following.click()
            expect(board).to_contain_text("Fix the bug in fibonacci")
            expect(board).not_to_contain_text("tool_call")
            following.click()
            expect(board).to_contain_text("verify_caller(account=")
        finally:
            viewer.terminate()


@pytest.mark.parametrize("name", ["train", "self-play", "tuned", "scored.json"])
def test_view_reads_what_the_first_release_stored(cli, root, name):
    status, out, _ = cli("view", root / "tests/fixtures/version-1" / name, "--json")
    assert status == 0 and json.loads(out)["episodes"][0]["task_id"]
