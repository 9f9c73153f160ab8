import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparring.errors import UsageError
from sparring.server.environment import observe
from sparring.server.games.session import Session
from sparring.server.sandbox import Run, SandboxFault

FIX = "def area(sides, scale):\n    return math.prod(s for s in sides if s > 2) * scale"
BUG = (
    "def area(sides: list[int], scale: int) -> int:\n"
    "    kept = [side for side in sides if side > 2]\n"
    "    return math.prod(kept) + scale"
)
USAGE = "sides = [3, 4]\nresult = area(sides, 2)\nprint(result)\nassert result == 0"


def block(code, fence="```python"):
    return f"{fence}\n{code}\n```"


@pytest.fixture(scope="session")
def play(area_game):
    def play(*replies, **options):
        session = Session(area_game, {"task_id": "area", "bug": BUG, **options})
        return [observe(session), *(observe(session, session.step(reply)) for reply in replies)]

    return play


DRESSED = {
    "bare": FIX,
    "fenced": block(FIX),
    "no language": block(FIX, "```"),
    "letter case": block(FIX, "```Python3"),
    "tildes": f"~~~py\n{FIX}\n~~~",
    "unclosed": f"Here you go:\n```python\n{FIX}",
    "only closed": f"{FIX}\n```",
    "repeated fence": f"```python\n```python\n{FIX}\n```\n```",
    "fence after prose": f"Fixed: ```python\n{FIX}```",
    "code on the fence's line": f"```python {FIX}\n```",
    "prose and no fence": f"It's the operator.\n\n{FIX}\n\nThat's all (I think).",
    "mid-line": f"The fix is: {FIX}",
    "inline": "Use `def area(sides, scale): return math.prod(s for s in sides if s > 2) * scale`.",
    "tags": f"<answer>{FIX}</answer>",
    "indented in a list": "1. Fix it:\n" + textwrap.indent(block(FIX), "   "),
    "windows": block(FIX).replace("\n", "\r\n"),
    "tabs": block(FIX.replace("    ", "\t")),
    "thinking": f"<think>Perhaps\n{block('def area(a, b): return 0')}</think>\n{block(FIX)}",
    "thinking with no opening tag": f"{block('def area(a, b): return (')}</THINK>{FIX}",
    "usage in a second block": f"{block(FIX)}\nFor example:\n{block(USAGE)}",
    "usage in the same block": block(f"{FIX}\n\n{USAGE}\nx = input()\n"),
    "usage that shadows a builtin": block(
        FIX.replace("sides if", "list(sides) if") + "\nlist = [1]"
    ),
    "usage first": f"{block(USAGE)}\nfails, so:\n{block(FIX)}",
    "usage with an import of the fix": f"{block(FIX)}\n{block('from solution import area')}",
    "doctest after": block(FIX) + "\n" + block(">>> area([3], 1)\n3", "```pycon"),
    "shell after": block(FIX) + "\n" + block("$ python area.py", "```bash"),
    "main guard": block(f"{FIX}\nif __name__ == '__main__':\n    raise SystemExit"),
    "old code before": f"This:\n{block(BUG)}\nshould be:\n{block(FIX)}",
    "old code after": f"{block(FIX)}\nIt was:\n{block(BUG)}",
    "old code after, without its hints": block(FIX)
    + "\n"
    + block(BUG.replace(": int) -> int", ")")),
    "cut-off repeat": f"{block(FIX)}\nAgain:\n```python\ndef area(sides, scale):\n    return (",
    "import in its own block": block("from functools import reduce")
    + "\nThen:\n"
    + block("def area(xs, k):\n    return reduce(lambda a, s: a * s if s > 2 else a, xs, k)"),
    "helper after": block("def area(a, b):\n    return go(a, b)\n\n" + FIX.replace("area", "go")),
    "lambda": block("area = lambda sides, scale: math.prod(s for s in sides if s > 2) * scale"),
    "printing": block(FIX.replace(":\n", ":\n    print('debug', sides)\n")),
    "fence in a docstring": block(
        FIX.replace(":\n", ':\n    """Use:\n    ```\n    area()\n    ```\n    """\n')
    ),
    "hints that it did not import": block(FIX.replace("(sides,", "(sides: List[int],")),
}


@pytest.mark.parametrize("dress", DRESSED)
def test_a_right_fix_is_paid_in_full_however_it_is_dressed(play, dress):
    last = play(DRESSED[dress])[-1]
    assert (last.reward, last.success, last.outcome) == (1.0, {"solver": True}, "fixed")


@pytest.mark.parametrize(
    ("reply", "feedback", "syntax_errors"),
    [
        ("", "does not define `area`", 0),
        (f"<think>{block(FIX)}", "does not define `area`", 0),
        (block(FIX.replace("area", "other")), "does not define `area`", 0),
        (block(FIX[:-6]), "syntax error", 1),
        (block(BUG) + "\n" + block(FIX[:-6]), "syntax error", 1),
        ("def area(a, b): return " + "-" * 3500 + "a", "syntax error", 1),
        ("def area(a, b): return " + "-" * 5000 + "a", "over the limit", 0),
        ("def area(a, b): return 0x" + "f" * 5000, "too long", 1),
        (FIX + "\nx = 1" * 600, "more than 200", 0),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unparsable_reply_uses_the_turn_and_costs_a_little(play, reply, feedback, syntax_errors):
    first, second = play(reply)
    assert -0.1 <= second.reward < 0
    assert (second.turn, second.done) == (1, False)
    assert second.messages[:-1] == [*first.messages, {"role": "assistant", "content": reply}]
    assert feedback in second.messages[-1]["content"]
    assert second.metrics == {"solver/unparsable": 1, "solver/syntax_errors": syntax_errors}


pieces = st.sampled_from(
    ["```", "```python\n", "\n", "    ", "def area(a, b):", "<think>", "\0", "\ud800", "@", "("]
)


@given(st.lists(pieces | st.text(max_size=8), max_size=12).map("".join))
def test_noise_earns_nothing_and_can_be_sent_back(play, reply):
    last = play(reply, max_turns=1)[-1]
    assert last.done
    assert -0.1 <= last.reward <= 0
    assert last.model_dump_json()


@pytest.mark.parametrize("max_turns", [2, 3, 20])
def test_success_earns_at_least_0_8_and_less_for_each_turn(play, max_turns):
    returns = [
        sum(o.reward or 0 for o in play(*[wasted] * turns, FIX, max_turns=max_turns))
        for wasted, turns in ((BUG, 0), (BUG, 1), ("", max_turns - 1))
    ]
    assert 1 == returns[0] > returns[1] > returns[2] >= 0.8


def test_the_unchanged_bug_earns_nothing(play):
    steps = play(BUG, BUG, BUG)[1:]
    assert [step.reward for step in steps] == [0, 0, 0]
    assert (steps[-1].success, steps[-1].outcome) == ({"solver": False}, "not_fixed")


def test_partial_credit_is_small_and_paid_once(play):
    half = FIX.replace("* scale", "* abs(scale)")
    rewards = [step.reward for step in play(half, half, half)[1:]]
    assert rewards[:2] == [0, 0]
    assert 0 < rewards[2] < 0.2


def test_a_crash_is_the_submissions_failure(play):
    last = play("def area(a, b):\n    import os\n    os._exit(0)", max_turns=1)[-1]
    assert (last.reward, last.outcome) == (0, "not_fixed")
    assert last.view["feedback"] == "The code exited or crashed."


def test_a_table_of_every_example_ever_shown_does_not_win(area_game):
    session = Session(area_game, {"task_id": "area", "max_turns": 20})
    paid = 0
    while session.match.role:
        paid += sum(session.step(session.reply_of("example_table")).payments["solver"].values())
    assert len(session.match.view("solver")["examples"]) > 10
    assert (paid, session.match.outcome) == (0, "not_fixed")


@pytest.mark.parametrize(
    "fault", [SandboxFault("gone"), KeyError("bug"), Run([], "ran out of time")]
)
def test_a_fault_of_ours_is_unscored(area_game, sandbox, monkeypatch, fault):
    def run(*_, **__):
        if isinstance(fault, Exception):
            raise fault
        return fault

    session = Session(area_game, {"task_id": "area"})
    monkeypatch.setattr(sandbox, "run", run)
    last = observe(session, session.step(FIX))
    assert (last.done, last.outcome, last.reward, last.rewards) == (True, "unscored", None, {})


@pytest.mark.slow
def test_a_given_bug_may_be_large_or_endless_but_must_be_a_bug(play):
    endless = FIX.replace(":\n", ":\n    while scale == 3: pass\n")
    first, last = play(FIX, bug=endless)
    assert "ran too many steps" in first.messages[-1]["content"]
    assert last.success == {"solver": True}
    with pytest.raises(UsageError, match="option 'bug': it gives the right result"):
        play(bug=FIX)
    with pytest.raises(UsageError, match=r"option 'bug'.*does not define"):
        play(bug="x = 1")


@pytest.mark.parametrize("count", [5, pytest.param(20, marks=pytest.mark.slow)])
def test_the_solver_is_shown_neither_the_original_nor_the_family(area_game, count):
    for seed in range(count):
        session = Session(area_game, {"task_id": "area", "seed": seed})
        observation = observe(session)
        answer = session.reply_of("teacher").removeprefix("```python\n").removesuffix("\n```")
        assert answer not in str(observation.model_dump()).replace("\\n", "\n")
        assert "bug_family" not in observation.tags
        assert 1 <= len(observation.view["examples"]) <= 3


def test_with_the_body_hidden_it_sees_the_signature_and_earns_the_same(play):
    (opening, fixed), (_, shown) = play(FIX, hide_body=True), play(FIX)
    prompt = opening.messages[-1]["content"]
    assert "def area(sides: list[int], scale: int) -> int:\n    ..." in prompt
    assert "should return" in prompt and "kept" not in prompt + opening.view["code"]
    assert fixed.rewards == shown.rewards == {"solver": 1.0}
