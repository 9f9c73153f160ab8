from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparring.errors import UsageError
from sparring.server.functions.compare import literal
from sparring.server.games.session import Session
from sparring.server.games.sleuth import starters, teacher
from sparring.server.games.sleuth.box import PROBE_BUDGET, Box
from sparring.server.games.sleuth.game import SleuthGame
from sparring.server.games.sleuth.moves import read_probe
from sparring.server.games.sleuth.synthesis import examples_in

NAMED = (
    "fibonacci reverse_string is_palindrome digit_sum count_vowels gcd sort_unique caesar_cipher "
    "is_prime"
)
QUICK = ("gcd", "reverse_string", "is_prime")
REVERSE = "```python\ndef f(a):\n    return a[::-1]\n```"


def play(game, task_id, *replies, **options):
    session = Session(game, {"task_id": task_id, **options})
    paid = [sum(session.step(reply).payments["sleuth"].values()) for reply in replies]
    return session.match, sum(paid)


def played_by(game, player, task_id, **options):
    session, paid = Session(game, {"task_id": task_id, **options}), 0
    while session.match.role:
        paid += sum(session.step(session.reply_of(player)).payments["sleuth"].values())
    return session.match, paid


def last_prompt(match):
    return match.transcripts["sleuth"][-1]["content"]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else [pytest.mark.slow]) for n in NAMED.split()]
)
def test_a_named_function_is_played_as_f_and_won_after_probing(sleuth, name):
    match, paid = played_by(sleuth, "teacher", name)
    assert match.outcome == "solved" and paid >= 0.8
    assert match.metrics["sleuth/probes"] >= 4
    assert name not in str([match.transcripts, match.view("sleuth")])


@pytest.mark.parametrize(
    "reply",
    [
        "PROBE (12, 18)",
        "probe 12, 18",
        "Let me try one.\n- PROBE: `(12, 18)`.",
        "First, PROBE f(12, 18)",
        "```\nPROBE (12, 18)  # a common factor\n```",
        "1. **Probe** (12, 18) -> ?\r\n",
        "<think>PROBE (1, 1)</think>\nI will PROBE the box.\nPROBE (12, 18)",
        "def f(a: int, b: int)\nPROBE (12, 18)",
    ],
)
def test_a_probe_is_read_however_it_is_dressed(sleuth, reply):
    match, paid = play(sleuth, "gcd", reply)
    assert (last_prompt(match), paid) == ("f(12, 18) = 6", 0)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("PROBE (12, ", "`(12,` is not a Python literal"),
        ("PROBE __import__('os').getcwd()", "is not a Python literal"),
        ("PROBE 10**10**10, 2", "is not a Python literal"),
        ("PROBE", "has no input"),
        ("PROBE 12", "f takes 2 arguments, as a tuple, but `12` gives 1"),
        ("PROBE (1, 2, 3)", "gives 3"),
        (f"PROBE ({'9' * 50_000}, 2)", "over the limit of 500"),
        ("def f(a, b):\n    return a +", "syntax error"),
        ("def gcd(a, b):\n    return a", "Reply with lines of PROBE <tuple>, or with `def f`"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_move_is_explained_and_the_episode_goes_on(sleuth, reply, cause):
    match, paid = play(sleuth, "gcd", reply)
    assert cause in last_prompt(match) and len(last_prompt(match)) < 300
    assert -0.05 < paid < 0 and match.role == "sleuth"
    assert match.view("sleuth")["probes_left"] == PROBE_BUDGET


def test_probes_past_the_budget_are_refused_and_a_submission_still_wins(sleuth):
    flood = "\n".join(f"PROBE 'word{n}'" for n in range(PROBE_BUDGET + 5))
    match, _ = play(sleuth, "reverse_string", flood)
    assert last_prompt(match).count("f('word") == PROBE_BUDGET
    assert "budget of 24 probes is spent" in last_prompt(match)
    match, paid = play(sleuth, "reverse_string", flood, "PROBE 'more'", REVERSE)
    assert match.success["sleuth"] and 0.8 <= paid < 1


def test_probing_to_the_end_is_named_as_the_loss(sleuth):
    match, _ = play(sleuth, "gcd", "PROBE 4, 6", "PROBE 4, 8", max_turns=2)
    assert "none defined f" in match.view("sleuth")["feedback"]


def test_an_exception_or_an_endless_call_is_an_answer(sleuth):
    match, _ = play(sleuth, "is_prime", f"PROBE 'x'\nPROBE {2**61 - 1}\nPROBE 7")
    assert last_prompt(match).splitlines() == [
        "f('x') raises TypeError",
        f"f({2**61 - 1}) gives no result within the limits",
        "f(7) = True",
    ]


def test_a_tuple_is_one_argument_only_where_f_takes_one():
    assert read_probe("(1, 2)", ["tuple[int, ...]"]) == ((1, 2),)
    assert read_probe("([1],)", ["list[tuple[int, ...]]"]) == ([1],)


def test_a_wrong_submission_gets_a_counterexample_and_another_try(sleuth):
    match, _ = play(sleuth, "reverse_string", "def f(a): return a")
    (shown,) = match.view("sleuth")["probes"]
    assert (
        f"Wrong: f({shown['input']}) = {shown['output']}; yours: {shown['input']}"
        in last_prompt(match)
    )
    _, at_once = play(sleuth, "reverse_string", REVERSE)
    _, probing = play(sleuth, "reverse_string", "PROBE 'ab'", REVERSE)
    _, retrying = play(sleuth, "reverse_string", "def f(a): return a", REVERSE)
    assert 1 == at_once > retrying > probing > 0.8


@pytest.mark.parametrize("task_id", ["is_prime", "is_palindrome"])
@pytest.mark.parametrize("guess", ["False", "True", "a"])
def test_a_blind_guess_earns_nothing_where_true_is_rare(sleuth, task_id, guess):
    assert play(sleuth, task_id, f"def f(a): return {guess}", max_turns=1)[1] == 0


def test_a_table_cannot_collect_every_rare_result(load):
    game = SleuthGame(load("mine.py", "def rare(n: int):\n    return n in (1, -61)\n"))
    assert sum(case.expected for case in game._bank.get("rare")[1]) == 2
    match, paid = played_by(game, "probe_table", "rare", probes=24, max_turns=20)
    assert (match.outcome, paid) == ("not_solved", 0) and "-61" not in str(match.transcripts)


def test_a_near_miss_earns_a_little(sleuth):
    code = "def f(a): return a > 2 and all(a % d for d in range(2, a))"
    assert 0.1 < play(sleuth, "is_prime", code, max_turns=1)[1] < 0.2


@pytest.mark.parametrize("task_id", [*NAMED.split(), "generated-135"])
def test_given_probes_and_samples_are_never_hidden_inputs(sleuth, bank, task_id):
    box = Box.around(*bank.get(task_id), bank.sandbox)
    hidden = {literal(case.arguments) for case in box.hidden}
    assert len(hidden) >= min(50, len(box.cases) - 12)
    for seed in range(3):
        samples = sleuth.sample_inputs(sleuth.catalog[task_id], 100, seed)
        assert not hidden & {literal(read_probe(text, box.types)) for text in samples}
        view = play(sleuth, task_id, probes=6, seed=seed)[0].view("sleuth")
        shown = [read_probe(f"f({probe['input']})", box.types) for probe in view["probes"]]
        assert shown == [read_probe(text, box.types) for text in samples[:6]]
        assert len({probe["output"] for probe in view["probes"]}) > 1


def test_small_domains_are_left_out_and_functions_with_no_bug_are_kept(load):
    code = (
        "def vote(a: bool, b: bool, c: bool):\n    return a + b + c >= 2\n"
        "def as_text(items: list[int]):\n    return f'{items!r}'\n"
    )
    bank = load("mine.py", code)
    game = SleuthGame(bank)
    assert list(bank.listings) == ["vote"]
    assert [task.task_id for task in game.catalog.select()] == ["as_text"]
    assert "8 inputs, fits in 24 probes" in game.unplayable()["vote"]
    with pytest.raises(UsageError, match="unknown task_id"):
        Session(game, {"task_id": "vote"})


@pytest.mark.parametrize("step", [10, pytest.param(1, marks=pytest.mark.slow)])
def test_no_written_function_fits_in_the_budget(sleuth, bank, step):
    written = sleuth.catalog.select(source="builtin:written")[::step]
    assert min(len(bank.get(task.task_id)[1]) for task in written) > 2 * PROBE_BUDGET


def test_the_teacher_wins_where_names_collide(load):
    code = (
        "def f(a):\n    return a + 3\n"
        "def mix(b: int, a: int):\n    return f(a=b) * 2 - a\n"
        "def swap(b: int, a: int):\n    f = b - 1\n    return f * a\n"
    )
    game = SleuthGame(load("mine.py", code))
    assert all(played_by(game, "teacher", name)[0].success["sleuth"] for name in ("mix", "swap"))


@pytest.mark.slow
def test_the_synthesiser_wins_from_its_view_alone(sleuth):
    count = 20
    tasks = sleuth.catalog.select("validation", "easy", "builtin:generated")[::40][:count]
    wins = [played_by(sleuth, "scripted", task.task_id)[0].success["sleuth"] for task in tasks]
    assert len(wins) == count and sum(wins) >= 0.8 * count


MOVES = st.one_of(
    st.text(max_size=20),
    st.text("0123456789,()[]{}'-. ej", max_size=12).map("PROBE {}".format),
    st.sampled_from(
        ["PROBE 4, 6", "def f(a, b): return 1", "from math import gcd\nf = lambda a, b: gcd(a, b)"]
    ),
)


@given(st.lists(MOVES, min_size=4, max_size=4))
def test_any_replies_give_a_bounded_return_and_a_prompt_that_only_grows(sleuth, replies):
    session, paid = Session(sleuth, {"task_id": "gcd", "max_turns": 4}), 0
    for reply in replies:
        if session.match.role:
            before = list(session.match.transcripts["sleuth"])
            paid += sum(session.step(reply).payments["sleuth"].values())
            assert session.match.transcripts["sleuth"][: len(before)] == before
    assert -0.11 < paid <= 1 and (paid >= 0.8) == session.match.success["sleuth"]


@pytest.mark.parametrize("step", [10, pytest.param(1, marks=pytest.mark.slow)])
def test_starters_are_split_by_behaviour_and_drawn_only_when_asked_for(sleuth, sandbox, step):
    listed = sleuth.catalog.select(difficulty="starter")
    for task in listed[::step]:
        assert task.split == starters.split_by_behaviour(task.task_id, sandbox), task.task_id
    assert len(listed) > 500 and not any(t.difficulty == "starter" for t in sleuth.catalog.select())
    assert Session(sleuth, {"seed": 1, "difficulty": "starter"}).task in listed


@pytest.mark.parametrize("step", [115, pytest.param(23, marks=pytest.mark.slow)])
def test_a_starter_can_be_told_from_its_neighbours(sleuth, step):
    for task in sleuth.catalog.select(difficulty="starter")[::step]:
        session = Session(sleuth, {"task_id": task.task_id, "max_turns": 2, "probes": 6})
        code = sleuth._function_of(task.task_id)[0].code
        session.step(next(teacher._near_misses(code)).replace("'q'", "'Q'"))
        assert not session.match.success["sleuth"], task.task_id
        session.step(session.reply_of("teacher"))
        assert session.match.success["sleuth"]


@pytest.mark.slow
@pytest.mark.parametrize("task_id", ["trapped_water", "gcd", "generated-135", "starter-capped-19"])
def test_the_teacher_does_not_leap(sleuth, task_id):
    session = Session(sleuth, {"task_id": task_id, "max_turns": 3})
    while session.match.role:
        evidence = examples_in(session.match.view("sleuth"))
        session.step(session.reply_of("teacher"))
    results = Counter(repr(result) for _, result in evidence)
    assert session.match.success["sleuth"]
    assert len(results) >= 5 or sorted(results.values())[-2] >= 2
    assert results.total() - max(results.values()) >= 4
