"""A reply that is right when run as a file is right, in every game that grades code."""

import textwrap

import pytest

from sparring.errors import UsageError
from sparring.server.code.submissions import fenced
from sparring.server.games.migrate.game import MigrateGame
from sparring.server.games.session import Session

# In each, CODE is a right program, NAME its function, and OLD the code that was shown.
# `@CHECK` makes the function fail unless the expression after it is true.
FILES = {
    "an attribute": ("NAME.seen == {}", "CODE\nNAME.seen = {}"),
    "setattr": ("NAME.seen", "CODE\nsetattr(NAME, 'seen', 1)"),
    "a call that fills a table": ("T", "T = []\ndef fill():\n    T.append(1)\nfill()\nCODE"),
    "a call that sets a global": ("T", "def go():\n    global T\n    T = 1\nCODE\n_ = go()"),
    "a call that is given the table": ("T", "T = {}\ndef put(d):\n    d[1] = 1\nput(T)\nCODE"),
    "a loop": ("T[2]", "T = [1]\nfor i in range(2):\n    T += [i]\nCODE"),
    "a constant that builds on itself": ("K == 2", "K = 1\nK = K + 1\nCODE"),
    "a class's attribute": ("C.k", "class C:\n    k = 0\nC.k = 1\nCODE"),
    "a library's setting": (
        "sys.getrecursionlimit() == 4321",
        "import sys\nsys.setrecursionlimit(4321)\nCODE",
    ),
    "a wrapper": (
        "NAME.__wrapped__",
        "import functools\nCODE\nNAME = functools.wraps(NAME)(lambda *a, g=NAME: g(*a))",
    ),
    "a fallback import": (
        "sqrt",
        "try:\n    from numpy import sqrt\nexcept ImportError:\n    from math import sqrt\nCODE",
    ),
    "unused imports": (
        "math",
        "import math, logging\nfrom os import path, nothing\nimport numpy as np\nCODE",
    ),
    "an import for a hint alone": ("g", "from numpy import ndarray\ndef g(x: ndarray): pass\nCODE"),
    "a star import": ("True", "from unittest import *\nCODE"),
    "logging that nothing uses": ("True", "import logging\nlogging.basicConfig()\nCODE"),
    "a demonstration": ("True", "CODE\ndef main():\n    while True:\n        NAME(1)\nmain()"),
    "a failing self-test": ("True", "import unittest\nCODE\nunittest.main()\nraise SystemExit(1)"),
}
AFTERWARDS = {
    "a stub": "def NAME(x):\n    ...",
    "a stub with a docstring": 'def NAME(x):\n    """As before."""\n    pass',
    "a stub that raises": "def NAME(x):\n    raise NotImplementedError",
    "a body with a gap": "def NAME(x):\n    ...\n    return x",
    "a bare signature": "def NAME(x):",
    "the old version": "OLD",
    "a quoted line": "return sorted(x)",
}


@pytest.fixture(scope="module", params=["debug", "sleuth", "migrate"])
def start(request, game, sleuth, sandbox):
    """Starts an episode, and gives it with the parts that the replies are made of."""
    played, options = {
        "debug": (game, {"task_id": "digit_sum"}),
        "sleuth": (sleuth, {"task_id": "digit_sum", "probes": 24}),
        "migrate": (MigrateGame(sandbox), {"task_id": "payments-3", "approved": True}),
    }[request.param]

    def start():
        session = Session(played, options)
        code = session.reply_of("teacher").removeprefix("```python\n").removesuffix("\n```")
        name = code.partition("def ")[2].partition("(")[0]
        return session, code, name, session.match.view(session.shown_role).get("code", "x = 0")

    return start


def won(session, *replies):
    for reply in replies:
        session.step(reply)
    return session.match.success[session.shown_role]


@pytest.mark.parametrize("kind", FILES)
def test_top_level_code_runs_as_it_would_in_a_file(start, kind):
    session, code, name, _ = start()
    check, layout = FILES[kind]
    head, colon, body = code.partition(":\n")
    program = layout.replace("CODE", f"{head}{colon}    assert {check}\n{body}")
    assert won(session, fenced(program.replace("NAME", name)))


@pytest.mark.parametrize("kind", AFTERWARDS)
def test_what_is_quoted_after_the_answer_does_not_replace_it(start, kind):
    session, code, name, old = start()
    quoted = AFTERWARDS[kind].replace("NAME", name).replace("OLD", old)
    assert won(session, f"{fenced(code)}\nCompare:\n{fenced(quoted)}")


def test_an_earlier_attempt_may_be_quoted_but_two_new_answers_are_not_both_tried(start):
    session, code, name, _ = start()
    attempt = fenced(f"def {name}(*args):\n    return 5")
    assert not won(session, f"{fenced(code)}\nOr else:\n{attempt}")
    assert won(session, f"{fenced(code)}\nLast time I wrote:\n{attempt}")


@pytest.mark.parametrize("mark", ["> ", ">", "> > ", "  > "])
def test_a_block_quote_is_read(start, mark):
    session, code, *_ = start()
    assert won(session, "Here:\n" + textwrap.indent(fenced(code), mark, lambda _: True))


def test_a_missing_module_that_is_used_is_named(game):
    session = Session(game, {"task_id": "digit_sum"})
    session.step("import numpy\ndef digit_sum(n):\n    return numpy.sum(n)")
    assert "No module named 'numpy'" in session.match.view("solver")["feedback"]


def slow_gcd(steps, when="True", result="math.gcd(a, b)"):
    loop = f"for _ in range({steps} * ({when})):\n        pass"
    return f"import math\ndef gcd(a, b):\n    {loop}\n    return {result}"


def test_a_bug_is_judged_under_the_limits_of_its_fix(game):
    with pytest.raises(UsageError, match="it gives the right result on every hidden input"):
        Session(game, {"task_id": "gcd", "bug": slow_gcd(3000)})
    partly_slow = slow_gcd(3000, "a > 9", "math.gcd(a, b) + (a < 4)")
    for bug in (partly_slow, slow_gcd(10**9, "a == 12 or a == 3")):
        session = Session(game, {"task_id": "gcd", "bug": bug, "max_turns": 1})
        assert session.step(bug.replace("_ in", "i in")).payments == {"solver": {}}


def test_a_bug_that_is_wrong_by_the_clock_earns_nothing_unchanged(game):
    bug = (
        "import math, time\ndef gcd(a, b):\n    return math.gcd(a, b) + time.time_ns() // 1000 % 2"
    )
    for seed in range(5):
        session = Session(game, {"task_id": "gcd", "bug": bug, "seed": seed, "max_turns": 1})
        assert session.step(bug).payments == {"solver": {}}
