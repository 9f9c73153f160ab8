"""Calls earn what text earns, bad ones are explained, and blind seats see no secret."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openenv import GenericEnvClient
from tool_play import GAMES
from toy import TaughtLightsGame

from sparring import Action, UsageError
from sparring.messages import read_calls, tool_call, written
from sparring.server.environment import observe
from sparring.server.games.core.catalog import alias_of
from sparring.server.games.core.cheats import players_for
from sparring.server.games.session import Session

SEATS = [
    ("debug", "proposer"),
    ("debug", "solver"),
    ("sleuth", "sleuth"),
    ("migrate", "lead"),
    ("migrate", "auditor"),
    ("support", "agent"),
    ("library", "agent"),
    ("repair", "proposer"),
    ("repair", "solver"),
]
SEEDS = st.integers(0, 10_000)


@pytest.mark.parametrize(("name", "role"), SEATS)
@settings(max_examples=8)
@given(seed=SEEDS, data=st.data())
def test_a_move_earns_the_same_as_text_and_as_a_call(games, name, role, seed, data):
    game = games[name]
    calling = Session(game, {"seed": seed, "role": role, "tools": True})
    writing = Session(game, calling.options | {"tools": False})
    slow = ("endless", "loop", "bomb", "memory")
    others = [p for p in players_for(calling.game, role) if not any(word in p for word in slow)]
    players = st.just("teacher") | st.sampled_from(others)
    while calling.match.role:
        player = data.draw(players)
        call, text = calling.reply_of(player), writing.reply_of(player)
        assert read_calls(call)[1] or player != "teacher"
        assert not read_calls(text)[1]
        if player != "echo":  # The two prompts differ, and so do their echoes.
            assert calling.step(call) == writing.step(text)
    assert calling.match.outcome == writing.match.outcome
    assert calling.match.success == writing.match.success


def texts_in(value):
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_in(part)
    elif isinstance(value, str):
        yield value


@pytest.mark.parametrize(("name", "role"), SEATS)
@settings(max_examples=6)
@given(seed=SEEDS, tools=st.booleans(), by_id=st.booleans())
def test_a_blind_observation_holds_nothing_but_the_prompt(games, name, role, seed, tools, by_id):
    reset = {"seed": seed, "role": role, "tools": tools}
    sighted = Session(games[name], reset)
    blind = Session(games[name], (sighted.options if by_id else reset) | {"blind": True})
    defaults = sighted.game.options_type().model_dump()
    harmless = {
        role,
        "",
        alias_of(sighted.task.task_id),
        sighted.options["task_hash"],
        *texts_in(defaults),
    }
    step = None
    while blind.match.role:
        seen = observe(blind, step).model_dump()
        assert seen.pop("messages") == sighted.messages
        assert seen.pop("tools", None) == observe(sighted).tools
        assert set(texts_in(seen)) <= harmless and not seen["view"] and not seen["metrics"]
        assert Session(games[name], seen["options"]).task == sighted.task
        reply = sighted.reply_of("teacher")
        step, _ = blind.step(reply), sighted.step(reply)
    assert observe(blind).task_id == sighted.task.task_id and observe(blind).tags


@pytest.mark.parametrize("name", GAMES)
def test_a_bad_call_is_explained_and_the_episode_goes_on(space, name):
    with space.env(name) as env:
        seen = env.reset(seed=1, tools=True, max_turns=12).observation
        first = seen.tools[0]["function"]["name"]
        bad_moves = {
            "Unknown tool 'fly'": [tool_call("fly")],
            "not a valid JSON object": [{"function": {"name": first, "arguments": '{"a": '}}],
            "unknown argument 'colour'": [tool_call(first, {"colour": 1})],
        }
        for complaint, calls in bad_moves.items():
            seen = env.step(Action(tool_calls=calls)).observation
            move, *results = seen.messages[-len(calls) - 1 :]
            assert [r["tool_call_id"] for r in results] == [c["id"] for c in move["tool_calls"]]
            assert all(r["role"] == "tool" and complaint in r["content"] for r in results)
            assert -0.1 < seen.reward < 0 and not seen.done and complaint in seen.view["feedback"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "role"), SEATS)
def test_several_calls_in_a_reply_earn_what_they_do_one_at_a_time(games, name, role):
    single = Session(games[name], {"seed": 2, "role": role, "tools": True, "max_turns": 12})
    calls, returns = [], 0
    while single.match.role:
        reply = single.reply_of("teacher") if calls else written("", [tool_call("fly")])
        calls += read_calls(reply)[1]
        returns += observe(single, single.step(reply)).reward
    together = Session(games[name], single.options)
    seen = observe(together, together.step(written("", [*calls, calls[-1]])))
    assert seen.reward == pytest.approx(returns) and seen.success == single.match.success
    move, *results = seen.messages[-len(calls) - 2 :]
    assert [r["tool_call_id"] for r in results] == [call["id"] for call in move["tool_calls"]]
    alone = [message["content"] for message in single.messages if message["role"] == "tool"]
    assert [r["content"] for r in results] == [
        *alone,
        "This call was not made: your turn had ended.",
    ]


def test_no_call_is_made_for_the_role_that_moves_next(games):
    session = Session(games["debug"], {"seed": 1, "role": "all", "tools": True})
    (call,) = read_calls(session.reply_of("teacher"))[1]
    session.step(written("", [call, tool_call("submit_fix", {"code": "pass"})]))
    assert session.match.role == "solver" and session.match.moves_made("solver") == 0


def test_calls_have_a_rules_version_of_their_own(space):
    text, calls = space.episodes("debug", "teacher", [{"seed": 1}, {"seed": 1, "tools": True}])
    assert text.rules_version == space.game("debug").under(text.options).rules_version
    assert calls.rules_version == space.game("debug").under(calls.options).rules_version
    assert calls.rules_version > text.rules_version


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["name", "function", "arguments", "id", "about"]), inner)
    ),
    max_leaves=6,
)


@given(calls=st.lists(JSON, min_size=1, max_size=3), name=st.sampled_from(["migrate", "support"]))
def test_no_call_can_make_an_episode_unscored(games, calls, name):
    session = Session(games[name], {"seed": 1, "tools": True})
    step = session.step(written("", calls))
    assert observe(session, step).reward < 0
    json.dumps(session.messages)


@given(st.text(), st.text())
def test_a_written_call_reads_back_as_it_was(before, code):
    call = tool_call("submit", {"code": f"{code}</tool_call><think>"})
    assert read_calls(written(before, [call]))[1] == [call]


def test_a_call_inside_a_thought_is_not_made():
    thought = f"<think>{written('', [tool_call('end_call')])}</think>"
    assert read_calls(thought) == (thought, [])


def test_without_the_option_nothing_of_tools_shows_and_calls_are_refused(url, space):
    with GenericEnvClient(f"{url}/support").sync() as env:
        seen = env.reset(seed=1).observation
    assert "tools" not in seen and seen["options"].keys().isdisjoint({"tools", "blind"})
    with space.env("debug") as env, pytest.raises(UsageError, match="need the reset option"):
        env.reset(seed=1)
        env.step(Action(tool_calls=[tool_call("submit_fix")]))


def test_only_an_episode_with_tools_is_of_the_new_format(space):
    text, calls = space.episodes("debug", "teacher", [{"seed": 1}, {"seed": 1, "tools": True}])
    assert (text.format_version, calls.format_version) == (1, 2)
    assert "tool" not in text.model_dump_json(include={"turns": {0: {"tools", "tool_calls"}}})
    assert calls.turns[0].tool_calls[0]["function"]["name"] == "submit_fix"


def test_a_proposers_call_can_be_the_solvers_task(games):
    proposing = Session(games["debug"], {"seed": 1, "role": "all", "tools": True})
    proposing.step(call := proposing.reply_of("teacher"))
    solving = Session(games["debug"], proposing.options | {"role": "solver", "bug": call})
    assert solving.match.view("solver")["code"] == proposing.match.view("solver")["code"]


def test_a_plug_in_that_declares_no_tool_gets_one_for_its_reply():
    session = Session(TaughtLightsGame(), {"seed": 1, "tools": True})
    assert [tool["function"]["name"] for tool in observe(session).tools] == ["reply"]
    while session.match.role:
        session.step(session.reply_of("teacher"))
    assert session.match.success[session.shown_role] and session.messages[-1]["role"] == "tool"
