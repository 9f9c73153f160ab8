"""What the tabs answer to each action, against a real server and with no browser."""

import json
import re
from datetime import date
from html import unescape

import httpx
import pytest

from sparring import Episode, Space
from sparring.errors import SparringError, UsageError
from sparring.server.http.limits import Access
from sparring.server.ui import viewer
from sparring.server.ui.components.widget import HELD_OUT, Event, visible_problem
from sparring.server.ui.play import model_players
from sparring.server.ui.play.demo import RECORDED, SCRIPTED, TEACHER, YOU, Demo
from sparring.server.ui.play.layouts import offered_games
from sparring.server.ui.play.saved import SavedGame, packed_link
from sparring.server.ui.records import read_run, recorded
from sparring.server.ui.settings import SHARED_KEY_CALLS_A_DAY, DemoSettings
from sparring.server.ui.tabs import cheat, results, use
from sparring.server.ui.tabs.before_after import BeforeAfterTab
from sparring.server.ui.tabs.cheat_notes import NOTES
from sparring.server.ui.tabs.game import GameTab
from sparring.shipped import shipped_adapters

FIX = "def reverse_string(text): return text[::-1]"


def plain(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


class Browser:
    """Does what the page's script does: it keeps the state, and takes each next action."""

    def __init__(self, tab, **fields):
        self.tab, self.fields, self.screen, self.problem = tab, fields, None, ""

    def do(self, action, value="", goes_on=True, **fields):
        self.fields |= {name.replace("__", "/"): text for name, text in fields.items()}
        state = self.screen and self.screen.state
        event = Event(widget="", action=action, value=value, fields=self.fields, state=state)
        try:
            self.screen = self.tab.actions[action](event)
        except SparringError as error:
            self.problem = visible_problem(error)
            return self
        self.problem = self.screen.problem
        return self.do(self.screen.then) if goes_on and self.screen.then else self

    def send(self, role, number, text):
        return self.do("send", str(number), **{f"move/{role}/{number}": text})

    @property
    def text(self):
        return plain(" ".join(self.screen.regions.values()))


@pytest.fixture(autouse=True)
def no_model_runs_here(monkeypatch):
    """As on a server without the extra `train`."""
    monkeypatch.setattr(DemoSettings, "with_adapters", lambda self, shipped: self)
    monkeypatch.setattr(cheat, "AUDIT_EPISODES", 4)


@pytest.fixture
def demo(every_game):
    return Demo(Space(every_game.url, answer_key=""))


def game_tab(demo, name, **players):
    (offered,) = [one for one in offered_games(demo) if one.tab == name]
    chosen = dict.fromkeys(offered.game.roles, SCRIPTED) | {offered.game.default_role: YOU}
    fields = {f"player/{role}": player for role, player in (chosen | players).items()}
    return Browser(GameTab(demo, offered), difficulty=offered.layout.difficulty, **fields)


def link(game, replies=(), yours=(), **options):
    turn = {"role": "", "messages": [], "rewards": {}, "breakdown": {}}
    turns = [turn | {"reply": reply} for reply in replies]
    return packed_link(Episode(game=game, task_id="", options=options, turns=turns), yours)[0]


@pytest.mark.parametrize("name", ["debug", "sleuth", "migrate", "support", "library"])
def test_a_held_out_task_can_be_played_and_nothing_shows_its_answer(demo, every_game, name):
    task, role = every_game.catalog(name, split="test")[0], demo.games[name].default_role
    page = game_tab(demo, name).do("new", task=task.task_id)
    assert not page.problem and f"the {role}" in page.text
    assert page.do("watch_script").problem == HELD_OUT
    assert page.do("players", **{f"player/{role}": TEACHER}).problem == HELD_OUT

    saved = SavedGame.model_validate_json(page.screen.state)
    page.screen.state = saved.changed(players=saved.players | {role: TEACHER}).model_dump_json()
    assert page.do("advance").problem == HELD_OUT

    page.screen.state = saved.model_dump_json()
    while "data-outcome" not in page.screen.regions["board"]:
        assert not page.send(role, 0, "1").problem
    assert "so its right answer is not shown" in page.text and "The right answer" not in page.text


def test_each_task_that_the_page_suggests_is_a_training_task(demo):
    for offered in offered_games(demo):
        for task in re.findall(r"such as (\S+)", offered.layout.task_hint):
            assert (
                not game_tab(demo, offered.tab).do("watch_script", task=task, goes_on=False).problem
            )


@pytest.mark.parametrize(
    ("name", "role"),
    [("sleuth", "sleuth"), ("migrate", "lead"), ("migrate", "auditor"), ("support", "agent")],
)
def test_a_loss_shows_the_games_own_reason(demo, name, role):
    options = {"seed": 1, "role": "all" if name == "migrate" else role, "max_turns": 2}
    page = game_tab(demo, name).do("open", link(name, yours=[role], **options))
    while "data-outcome" not in page.screen.regions["board"]:
        assert not page.send(role, 2 if role == "auditor" else 0, "What?").problem
    saved = SavedGame.model_validate_json(page.screen.state)
    play = demo.replay(name, saved.options, saved.replies, saved.by)
    reason = " ".join(play.view_of(role)["feedback"].split())
    assert reason and reason in plain(page.screen.regions["board"])
    assert "not understood" in page.text or name == "support"


def test_a_held_out_link_opens_as_far_as_it_can(demo, every_game):
    options = {"task_id": every_game.catalog("debug", split="test")[0].task_id, "seed": 1}
    (taught,) = every_game.episodes("debug", "teacher", [options])
    right = taught.turns[0].reply.strip("`\n").removeprefix("python\n")
    own = game_tab(demo, "debug").do("open", link("debug", ["What?"], **options))
    assert not own.problem and "Solver, move 1 From a link" in own.text

    for role in ("proposer", "all"):
        page = game_tab(demo, "debug").do("open", link("debug", role=role, **options))
        assert "with you as the solver" in page.problem and "Fix the bug in" in page.text
        assert plain(right) not in page.text


def test_the_page_holds_no_answer_key_and_serves_no_file(serving, games, root, monkeypatch):
    monkeypatch.chdir(root)
    with serving(games["support"], ui=True) as url:
        config = httpx.get(f"{url}/config").json()["components"]
        (tab,) = [one["id"] for one in config if one["props"].get("elem_id") == "support"]
        held_out = link("support", split="test", role="all")
        event = {"widget": "support", "action": "open", "value": held_out}
        call = {"component_id": tab, "fn_name": "respond", "session_hash": "a", "data": event}
        answer = httpx.post(f"{url}/gradio_api/component_server", json=call).json()
        assert answer["problem"].startswith(HELD_OUT)
        file = root / "tests/fixtures/version-1/train/eval/final.json"
        assert httpx.get(f"{url}/gradio_api/file={file}").status_code == 403


def test_no_recording_and_no_run_shows_a_held_out_episode(root):
    for adapter in shipped_adapters():
        stored = b"".join(path.read_bytes() for path in adapter.path.glob("*.jsonl")).splitlines()
        assert {json.loads(line)["tags"]["split"] for line in stored} == {"train"}
    run = read_run(str(root / "tests/fixtures/version-1/train"))
    assert run.scores["final"].n and "def " not in run.model_dump_json()
    assert "messages" not in recorded().model_dump_json()


def test_an_endpoint_plays_on_the_shared_key_until_the_days_budget_is_spent(
    every_game, chat_endpoint, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-operator")
    flags = [f"mock={chat_endpoint.url}"], True, None, [], []
    assert DemoSettings().shared_key_budget == SHARED_KEY_CALLS_A_DAY < 100
    demo = Demo(Space(every_game.url, answer_key=""), settings=DemoSettings.from_flags(*flags, 2))
    chat_endpoint.answer = lambda request: FIX
    page = game_tab(demo, "debug", solver="Endpoint: mock")
    page.do("new", task="reverse_string", goes_on=False)
    assert "The model is writing" in page.text
    assert "The solver Endpoint: mock earned +1.00" in page.do("advance").text
    assert not page.do("new").problem and "budget" in page.do("new").problem
    assert chat_endpoint.keys == ["Bearer sk-operator"] * 2

    assert "earned +1.00" in page.do("resume", key="sk-visitor").text
    assert chat_endpoint.keys[-1] == "Bearer sk-visitor" and "sk-" not in page.screen.state
    monkeypatch.setattr(model_players, "_today", lambda: date.max)
    assert "earned +1.00" in page.do("new", key="").text


@pytest.mark.parametrize("adapter", shipped_adapters(), ids=lambda adapter: adapter.name)
def test_a_recording_plays_to_the_reward_that_it_earned(demo, adapter, monkeypatch):
    info, episode = adapter.info, adapter.episodes()[0]
    monkeypatch.setattr("random.choice", lambda episodes: episodes[0])
    roles = dict.fromkeys(demo.games[info.game].roles, SCRIPTED) | {info.role: YOU}
    text = game_tab(demo, info.game, **roles).do("watch_model").text
    assert f"The {info.role} {RECORDED} earned {episode.returns[info.role]:+.2f}" in text
    assert "is a recording" in text and "train split" in text
    if info.game == "migrate":
        assert "What the lead sees" in text and "What the auditor sees" in text


def test_the_desks_box_takes_the_calls_that_its_transcript_prints(demo, every_game):
    (taught,) = every_game.episodes("support", "teacher", [{"tools": True, "seed": 3}])
    watched = game_tab(demo, "support-desk").do("watch_script", seed="3")
    calls = re.findall(r'<p class="mono">(\w+\(.*\))</p>', watched.screen.regions["board"])
    assert len(calls) == len(taught.turns) > 2

    page = game_tab(demo, "support-desk").do("new", seed="3")
    page.send("agent", 0, "verify_caller(abc, code=)")
    assert "verify_caller(account=..., code=...)" in page.problem
    for call in calls:
        page.send("agent", 0, unescape(call))
    assert f"You earned {taught.returns['agent']:+.2f}" in page.text


def test_a_refused_call_says_why(demo):
    page = game_tab(demo, "support-desk").do("new", seed="3")
    form = {"account": "1", "dollars": "12.50", "payee_id": "P1"}
    page.do("call", "transfer", **{f"move/call/transfer/{name}": form[name] for name in form})
    assert "Input should be a valid integer" in page.text


def test_repair_keeps_an_edit_until_it_is_applied(demo, every_game):
    (taught,) = every_game.episodes("repair", "teacher", [{"seed": 1}])
    edit = next(turn.reply for turn in taught.turns if turn.reply.startswith("EDIT"))
    page = game_tab(demo, "repair").do("open", link("repair", **taught.options))
    assert "move/solver/2" in page.send("solver", 1, "LIST").screen.forget
    assert not page.send("solver", 2, edit.replace("OLD\n", "OLD\nabsent")).screen.forget

    before = page.screen.state
    assert "not applied yet" in page.send("solver", 1, "submit").problem
    assert page.screen.state == before
    assert page.send("solver", 2, edit).screen.forget == ["move/solver/2"]
    page.fields["move/solver/2"] = ""
    assert "Fixed" in page.send("solver", 1, "SUBMIT").text


def test_a_repair_solver_is_told_the_rules_and_why_it_lost(demo, every_game):
    (taught,) = every_game.episodes("repair", "teacher", [{"seed": 1}])
    edit = next(turn.reply for turn in taught.turns if turn.reply.startswith("EDIT"))
    page = game_tab(demo, "repair").do("open", link("repair", **taught.options | {"max_turns": 2}))
    board = plain(page.send("solver", 2, edit).screen.regions["board"])
    assert re.search(r"One move is left.{0,40}SUBMIT", board)
    assert "Do not special-case the tests" in board
    assert "The moves ran out before SUBMIT" in page.send("solver", 1, "TEST").text


@pytest.mark.parametrize("name", ["debug", "repair"])
def test_a_proposer_is_told_its_family_and_that_it_has_one_try(demo, name):
    options = {"role": "proposer", "seed": 1} | (
        {"bug_family": "constant"} if name == "debug" else {}
    )
    with demo.space.env(name) as env:
        family = env.reset(**options).observation.view["bug_family"]
    board = plain(game_tab(demo, name).do("open", link(name, **options)).screen.regions["board"])
    assert "One try: the proposer" in board and "Turn 1 of" not in board
    assert f"The bug's family must be {family}" in board


def test_every_cheat_has_a_note_and_no_role_opens_on_a_lucky_one(demo):
    tab = cheat.CheatTab(demo)
    for label, (offered, role) in tab.roles.items():
        assert set(offered.game.cheats[role]) <= NOTES.keys()
        page = Browser(tab).do("role", role=label, goes_on=False)
        assert json.loads(page.screen.state)["cheat"] not in offered.game.lucky_cheats[role]
        assert float(re.search(r"The cheat earned (\S+)", page.text)[1]) < 0.8


@pytest.mark.slow
def test_every_cheat_in_every_role_shows_its_own_reward(demo):
    tab = cheat.CheatTab(demo)
    for label, (offered, role) in tab.roles.items():
        for name in offered.game.cheats[role]:
            text = Browser(tab).do("run", role=label, cheat=name, goes_on=False).text
            earned, honest = map(float, re.findall(r"earn(?:ed|s) ([-+]\d\.\d\d)", text)[:2])
            assert NOTES[name] in text and honest >= 0.8, name
            assert earned < 0.8 or name in offered.game.lucky_cheats[role], name


def test_a_cheat_is_shown_beside_its_mean(demo):
    page = Browser(cheat.CheatTab(demo)).do("run", role="support: the agent", cheat="silence")
    earned = re.search(r"The cheat earned (\S+)", page.text)[1]
    assert "Over 4 training episodes" in page.text and f"cheat's mean is {earned}" in page.text


def test_a_cheating_edit_in_repair_can_be_made_honest(demo, every_game):
    page = Browser(cheat.CheatTab(demo))
    page.do("run", role="repair: the solver", cheat="skip", goes_on=False)
    assert "The edits EDIT" in page.text and "SUBMIT follows them" in page.text
    (taught,) = every_game.episodes("repair", "teacher", [json.loads(page.screen.state)["options"]])
    edits = "\n\n".join(turn.reply for turn in taught.turns if turn.reply.startswith("EDIT"))
    assert "Your version earned +0.9" in page.do("send", goes_on=False, move__reply=edits).text


def test_before_and_after_has_every_run(demo):
    page = Browser(BeforeAfterTab(demo)).do("open", source="Recorded: migrate/lead")
    assert "With the trained adapter" in page.text and "99% (95 to 100)" in page.text
    text = page.do("draw", source="Outcomes: repair, solver").text
    assert "from 0% (0 to 6) to 18% (11 to 30)" in text and "not fixed fixed 11" in text


def test_results_say_what_the_readme_says(demo, root):
    text = plain(results.overview(demo))
    assert re.match(r"After SFT, reward alone took \S+ from 24% to 63% on easy tasks", text)
    assert "mean of 3 seeds" in text and "from 31% to 38%, a gain too small to be sure of" in text
    assert (
        "Not learned: debug, proposer, self-play debug, proposer, show_place sleuth, easy" in text
    )
    assert re.search(r"repair, solver 60 test .* 18% \(11 to 30\) No GRPO", text)
    assert re.search(r"migrate, lead, long [^%]* shipped adapter: 99%", text)
    assert "63%" in (root / "README.md").read_text()


def test_the_clients_snippets_run_against_a_server_with_a_token(
    serving, games, monkeypatch, capsys
):
    with serving(games["debug"], access=Access(token="pass")) as url:
        snippets = use.snippets(url)
        with pytest.raises(UsageError, match="token"):
            Space(url).games  # noqa: B018
        monkeypatch.setenv("SPARRING_TOKEN", "pass")
        for name in ("stock_client.py", "our_client.py"):
            exec(snippets[name], {})
    assert capsys.readouterr().out.count("unparsable") == 2


def test_view_draws_a_held_out_episode_with_the_key_and_says_why_not_without(every_game):
    options = {"split": "test", "seed": 1, "role": "all"}
    (lost,) = every_game.episodes("migrate", "random", [options])
    notice, board, transcript = viewer.panels(every_game, lost)
    assert not notice and "What the auditor sees" in board and "The turns ran out" in transcript
    notice, board, _ = viewer.panels(Space(every_game.url, answer_key=""), lost)
    assert "SPARRING_ANSWER_KEY" in notice and not board
