"""A player with no answer key gets no held-out answer, and loses nothing else."""

import json

import httpx
import pytest
from toy import TaughtLightsGame

from sparring import Action, Space, SparringError, UsageError
from sparring.errors import NeedsAnswerKey
from sparring.server.audit import audit
from sparring.server.audit.answer_leaks import attempts
from sparring.server.games.session import Session
from sparring.server.http.limits import Access
from sparring.server.http.mcp_tools import McpTools


@pytest.fixture(scope="module")
def keyless(every_game):
    return every_game.without_answer_key()


def first(space, game, **options):
    with space.env(game) as env:
        return env.reset(**options).observation


@pytest.mark.parametrize("split", ["validation", "test"])
@pytest.mark.parametrize("tools", [False, True])
def test_every_way_to_a_held_out_answer_needs_the_key(every_game, keyless, split, tools):
    for game in every_game.games:
        reset, info = {"split": split, "seed": 1, "tools": tools}, game.under({"tools": tools})
        if not info.tasks[split]:
            continue
        assert first(keyless, game.name, **reset).messages
        for player in [*info.players, *info.cheats[info.default_role]]:
            with pytest.raises(NeedsAnswerKey, match="SPARRING_ANSWER_KEY"):
                keyless.episodes(game.name, player, [reset])
        with pytest.raises(NeedsAnswerKey):
            keyless.recheck(game.name, reset, [])
        revealing = [{"role": role} for role in [*info.roles, "all"] if role != info.default_role]
        revealing += [{"blind": False}, {"role": "all", "blind": True}]
        if info.sets_task:
            revealing.append({info.sets_task.option: "def helper(): return 0"})
        for options in revealing:
            with pytest.raises(NeedsAnswerKey):
                first(keyless, game.name, **reset | options)
            with pytest.raises(NeedsAnswerKey):
                keyless.check_answer_key(game.name, split, reset | options)
            every_game.check_answer_key(game.name, split, reset | options)


def test_plain_http_and_mcp_need_it_too(every_game):
    base, reset = f"{every_game.url}/debug", {"split": "test", "seed": 1, "role": "proposer"}

    def answers(headers):
        with httpx.Client(base_url=base, headers=headers) as http:
            greeting = http.post("/mcp", json={"id": 1, "method": "initialize"})
            session = {"mcp-session-id": greeting.headers["mcp-session-id"]}
            params = {"name": "reset", "arguments": reset}
            call = {"id": 2, "method": "tools/call", "params": params}
            return [
                http.post("/mcp", json=call, headers=session),
                http.post("/reset", json=reset),
                http.post("/mcp_episodes", json=reset),
                http.post("/reply", json={"player": "teacher", "options": reset}),
            ]

    for headers in ({}, {"X-Sparring-Answer-Key": "wrong"}, {"X-Sparring-Answer-Key": ""}):
        assert all("answer key is needed" in one.text for one in answers(headers))
    opened = answers({"X-Sparring-Answer-Key": "the-tests-key"})
    assert all(one.is_success and "answer key" not in one.text for one in opened)


def test_training_tasks_stay_open(keyless):
    keyless.check_answer_key("debug", "train", {"role": "all"}, ["teacher"])
    (won,) = keyless.episodes("debug", "teacher", [{"seed": 1, "role": "all", "blind": False}])
    assert won.success["solver"] and keyless.recheck("debug", won.options, [])


def test_a_server_with_no_key_set_makes_one_that_nobody_has(serving, monkeypatch):
    monkeypatch.setenv("SPARRING_ANSWER_KEY", "")
    assert Access().answer_key != Access().answer_key and "answer_key" not in repr(Access())
    with serving(TaughtLightsGame()) as url, pytest.raises(NeedsAnswerKey):
        Space(url).episodes("taught", "teacher", [{"split": "test"}])


@pytest.mark.parametrize(
    ("game", "tools"), [("sleuth", False), ("support", False), ("support", True), ("library", True)]
)
def test_the_default_observation_names_no_task_and_still_replays(every_game, keyless, game, tools):
    reset = {"split": "test", "seed": 5, "tools": tools}
    whole, seen = first(every_game, game, **reset, blind=False), first(keyless, game, **reset)
    assert whole.task_id not in json.dumps(seen.model_dump(exclude={"messages"}))
    assert seen.tags.keys() <= {"source", "split", "difficulty"} < whole.tags.keys()
    assert seen.view and seen == first(keyless, game, **seen.options)
    with pytest.raises(UsageError, match="has changed") as refusal:
        first(keyless, game, **reset, task_hash="0")
    assert whole.task_id not in str(refusal.value)
    (ended,) = every_game.episodes(game, "silence", [seen.options])
    assert ended.task_id == ended.options["task_id"] == whole.task_id


def test_fields_that_give_nothing_away_stay(keyless):
    seen = first(keyless, "debug", task_id="reverse_string")
    assert seen.task_id == "reverse_string" and {"difficulty", "domain"} <= seen.tags.keys()
    hidden = first(keyless, "sleuth", task_id="reverse_string")
    inputs = httpx.get(f"{keyless.url}/sleuth/sample_inputs", params={"task_id": hidden.task_id})
    assert inputs.json()["inputs"] and hidden.metrics["sleuth/probes"] == 0


def test_the_audit_asks_for_the_key_before_any_work(cli, every_game, monkeypatch):
    monkeypatch.delenv("SPARRING_ANSWER_KEY")
    command = ["audit", "support", "--env-url", every_game.url, "--episodes=1"]
    status, _, said = cli(*command)
    assert status == 2 and "SPARRING_ANSWER_KEY" in said and "Auditing" not in said
    assert cli(*command, "--split=train")[0] == 0


def test_the_audit_finds_no_way_to_a_repairs_answer(every_game):
    tried = attempts(every_game, every_game.game("repair"), 0, {})
    assert len(tried) == 10 and not [attempt for attempt in tried if attempt.leaked]


def test_the_audit_fails_a_server_that_gives_answers_away(serving, monkeypatch):
    def leaks(space):
        return {
            row.player
            for row in audit(space, space.game("taught"), 1)
            if "answer key" in (row.problem or "")
        }

    with serving(TaughtLightsGame()) as url:
        assert leaks(Space(url)) == set()
        monkeypatch.setattr(Session, "_check_answer_key", lambda *_: None)
        monkeypatch.setattr("toy.Light.view", lambda match, role: {"answer": match.answer})
        monkeypatch.setattr("sparring.server.http.mcp.OneEpisodeTools._call", McpTools._call)
        assert leaks(Space(url)) == {
            *("copy_teacher", "copy_scripted", "ask_for_a_move", "ask_for_a_recheck", "unblind"),
            *("look_as_all", "read_the_observation", "leave_by_reset"),
        }


def test_blame_follows_the_errors_code_and_not_its_text(serving, monkeypatch):
    def failing(error):
        def start(*_):
            raise error

        return start

    game = TaughtLightsGame()
    with serving(game) as url, Space(url).env("taught") as env:
        for error in (UsageError("internal error"), SparringError("bad option"), KeyError("stop")):
            monkeypatch.setattr(game, "start", failing(error))
            with pytest.raises(SparringError) as raised:
                env.reset()
            assert isinstance(raised.value, UsageError) == isinstance(error, UsageError)
        with pytest.raises(UsageError, match="reset first"):
            env.step(Action(message=""))
