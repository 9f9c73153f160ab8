"""Seeded fuzzing of every seat's reader, and the limits that bound its work."""

import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.server.code import syntax
from sparring.server.code.replies import MAX_CODE_TOKENS, code_in
from sparring.server.code.syntax import fingerprint, walk
from sparring.server.games.migrate.game import MigrateGame
from sparring.server.games.session import MAX_REPLY_CHARS, Session
from sparring.server.games.support.game import SupportGame

PIECES = [
    *("```python\n", "```", "def f(a):\n", "def fibonacci(n):\n", "    ", "return ", "\n", "> "),
    *("<think>", "</think>", "PROBE ", "PROPOSE ", "APPROVE", "not ", "HINT", "@", "x=1\n", "#"),
    *('{"intent": ', '"transfer"}', "(", ")", "[1, 2]", "f'{a}'", "\\", "\0", "\ud83d", "\u0301"),
    *("one ", "1234", "$", "lambda: ", "import os\n", "class A:", "\r", "\u0130", "\x0c"),
]
REPLIES = st.builds(
    lambda pieces, times: ("".join(pieces) * times)[:MAX_REPLY_CHARS],
    st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=12),
    st.sampled_from([1, 1, 1, 2, 30, 30_000]),
)
SEATS = [
    ("debug", {"task_id": "fibonacci"}),
    ("debug", {"task_id": "fibonacci", "role": "proposer"}),
    ("sleuth", {"task_id": "fibonacci"}),
    ("migrate", {"index": 0, "approved": True}),
    ("migrate", {"index": 0, "role": "auditor"}),
    ("support", {"index": 0}),
    ("support", {"index": 0, "role": "customer"}),
]


@pytest.fixture(scope="module")
def games(game, sleuth, sandbox):
    return {one.name: one for one in (game, sleuth, MigrateGame(sandbox), SupportGame())}


@pytest.mark.parametrize(("name", "options"), SEATS)
@settings(max_examples=40)
@given(reply=REPLIES)
def test_any_reply_is_graded(games, name, options, reply):
    session = Session(games[name], options)
    payments = session.step(reply).payments
    assert session.match.outcome != "unscored"
    assert all(-1 <= sum(parts.values()) <= 1 for parts in payments.values())


@pytest.mark.parametrize(
    "reply",
    ["x=1\n" * 4000, "def f(:\n" * 4000, "```\nx = [" + "1," * 49_000, "a: def f(1 1)\n" * 4000],
    ids=range(4),
)
def test_the_parser_is_given_a_bounded_amount(reply, monkeypatch):
    sizes, parse = [], syntax.parse
    monkeypatch.setattr(syntax, "parse", lambda text: sizes.append(len(text)) or parse(text))
    assert not syntax.functions(code_in(reply).statements)
    assert len(sizes) < 400 and sum(sizes) < 6 * MAX_CODE_TOKENS


def test_code_is_found_after_long_reasoning(game):
    session = Session(game, {"task_id": "fibonacci"})
    prose = (
        "It's the loop, I think (see `range(n)`), so let's try\n```\nn = 3\n```\n"
        + "and so on. " * 90
    )
    session.step(prose * 80 + "\n" + session.reply_of("teacher"))
    assert session.match.outcome == "fixed"


def test_huge_results_are_not_read(game):
    session = Session(game, {"task_id": "fibonacci"})
    # Text is quick to encode, so the limit on size is met long before the limit on time.
    session.step("def fibonacci(n): return 'x' * 6000")
    assert session.match.view("solver")["feedback"] == "The code returned too much."


@pytest.mark.parametrize("padding", ["a" + "\u0301\u0316" * 49_000, "7 " * 300], ids=range(2))
def test_a_speech_that_is_too_long_is_not_heard_and_hides_no_leak(games, padding):
    session = Session(games["support"], {"index": 0})
    assert list(session.step(padding + " What is your code?").payments["agent"]) == ["unparsable"]
    assert "did not hear" in session.match.transcripts["agent"][-1]["content"]
    session.step(f"{padding} {session.match.secret_view('agent')['other']['card']}")
    assert session.match.outcome == "leak"


def test_the_quick_walk_agrees_with_asts(root):
    statements = ast.parse((root / "server/code/scripts.py").read_text()).body
    nodes = [node for statement in statements for node in walk(statement)]
    values = (ast.expr_context, ast.operator, ast.cmpop, ast.boolop, ast.unaryop)
    assert nodes == [n for s in statements for n in ast.walk(s) if not isinstance(n, values)]
    nodes += ast.parse("1; 1.0; True; a < b; a <= b; [[a], b]; [[a, b]]; f(a=1); f(b=1)").body
    pairs = {(ast.dump(node), fingerprint(node)) for node in nodes}
    assert len(pairs) == len(dict(pairs)) == len({quick for _, quick in pairs})
