"""Right code is paid and wrong code is not, whatever the reference does outside its domain."""

import json
import textwrap

import pytest

from sparring.errors import UsageError
from sparring.server.games.debug.game import DebugGame
from sparring.server.games.registry import load_bank
from sparring.server.games.session import Session
from sparring.server.games.sleuth.game import SleuthGame
from sparring.server.http.routes import play_episode


def define(parameters, body):
    return f"def f({parameters}):\n" + textwrap.indent(body, "    ")


def row(description, parameters, body, inputs=None, **fields):
    code = define(parameters, body)
    return dict(
        task_id="t", entry_point="f", code=code, description=description, inputs=inputs, **fields
    )


def is_paid(bank, code, task_id="t"):
    """In both games, which must agree."""
    assert not bank.skipped
    verdicts = set()
    for game in (DebugGame(bank), SleuthGame(bank)):
        if game.catalog.select():
            name = bank.get(task_id)[0].entry_point if game.name == "debug" else "f"
            session = Session(game, {"task_id": task_id, "max_turns": 1})
            session.step(code.replace("def f(", f"def {name}("))
            verdicts |= set(session.match.success.values())
    (verdict,) = verdicts
    return verdict


LISTS = [[[5, 1, 9]], [[2, 8, 3, 7]], [[6, 4]]]
SORTED = [[[1, 4, 9]], [[2, 3, 7, 20]], [[5, 11, 12]]]
FIND = "for i, v in enumerate(xs):\n    if v == x:\n        return i\nreturn -1"
MEMBERS = [[[4, 9, 2], 9], [[7, 1], 7], [[3, 8, 5, 6], 6]]
RANGES = [[1, 4], [3, 3], [2, 9]]

# The task, what is inferred, a right body that differs outside the domain, and a wrong one.
INFERRED = {
    "order": (
        row("Sum the integers from a to b.", "a, b", "return (a + b) * (b - a + 1) // 2", RANGES),
        "a <= b",
        "return sum(range(a, b + 1))",
        "return sum(range(a, b))",
    ),
    "sortedness": (
        row("Give the spread.", "xs", "return xs[-1] - xs[0]", SORTED),
        "xs is sorted",
        "return max(xs) - min(xs)",
        "return max(xs) - 1",
    ),
    "sortedness that is described": (
        row(
            "Count x in an ascending list.",
            "xs, x",
            "return xs.count(x)",
            [[[1, 2, 2], 2], [[3], 1]],
        ),
        "xs is sorted",
        "import bisect\nreturn bisect.bisect(xs, x) - bisect.bisect_left(xs, x)",
        "return int(x in xs)",
    ),
    "balance": (
        row("Count the pairs.", "s", "return len(s) // 2", [["([])"], ["{}()"], ["[[()]]"]]),
        "the brackets of s are balanced",
        "return sum(c in ')]}' for c in s)",
        "return s.count('(')",
    ),
    "membership": (
        row("Give the first index of x.", "xs, x", FIND, MEMBERS),
        "x is in xs",
        "return xs.index(x)",
        "return sorted(xs).index(x)",
    ),
    "a count within a length": (
        row(
            "Average the first k.",
            "xs, k",
            "return sum(xs[:k]) / k",
            [[[4, 9, 2], 2], [[7, 1], 1], [[3, 8, 5], 3]],
        ),
        "k <= len(xs)",
        "return sum(xs[i] for i in range(k)) / k",
        "return sum(xs) / len(xs)",
    ),
    "intervals": (
        row(
            "Sum the intervals' lengths.",
            "xs",
            "return sum(b - a for a, b in xs)",
            [[[[1, 3], [4, 9]]], [[[2, 2]]]],
        ),
        "each pair in xs is in order",
        "return sum(len(range(a, b)) for a, b in xs)",
        "return xs[0][1] - xs[0][0]",
    ),
    "ties under a key": (
        row(
            "Give the longest word.",
            "ws",
            "return max(ws, key=len)",
            [[["a", "abc"]], [["hello", "be", "c"]]],
        ),
        "there are no ties",
        "return sorted(ws, key=lambda w: (len(w), w))[-1]",
        "return max(ws)",
    ),
    "ties for the mode": (
        row(
            "Give the commonest value.",
            "xs",
            "from collections import Counter\nreturn Counter(xs).most_common(1)[0][0]",
            [[[1, 2, 2]], [[5, 3, 5, 4]], [[7]]],
        ),
        "there are no ties",
        "return max(sorted(set(xs)), key=xs.count)",
        "return xs[0]",
    ),
    "ties in a loop": (
        row(
            "Say where the peak is.",
            "xs",
            "best = 0\nfor i in range(len(xs)):\n"
            "    if xs[i] > xs[best]:\n        best = i\nreturn best",
            LISTS,
        ),
        "there are no ties",
        "return max((v, i) for i, v in enumerate(xs))[1]",
        "return len(xs) - 1",
    ),
    "no repeats": (
        row("Give the second largest.", "xs", "return sorted(xs)[-2]", LISTS),
        "xs has no repeated item",
        "return max(v for v in xs if v != max(xs))",
        "return sorted(xs)[0]",
    ),
    "falling off the end": (
        row(
            "Give an even item, the first.",
            "xs",
            "for v in xs:\n    if v % 2 == 0:\n        return v + 0",
            [[[1, 2]], [[4]]],
        ),
        "a result of None is an accident",
        "return [v for v in xs if v % 2 == 0][0]",
        "return [v for v in xs if v % 2 == 0][-1]",
    ),
    "any order": (
        row(
            "List the odd items. Their order does not matter.",
            "xs: list[int]",
            "return [v for v in xs if v % 2]",
        ),
        "the result is in any order, as its description says",
        "return sorted(v for v in xs if v % 2)",
        "return list({v for v in xs if v % 2})",
    ),
    "a set's order": (
        row(
            "List each square once.",
            "xs: list[int]",
            "seen = {v * v for v in xs}\nreturn list(seen)",
        ),
        "the result is in any order, since it comes from a set",
        "return sorted({v * v for v in xs})",
        "return [v * v for v in xs]",
    ),
    "a changed argument": (
        row("Take the last item off, and double it.", "xs: list[int]", "return xs.pop() * 2"),
        "its change to xs is graded",
        "last = xs[-1]\ndel xs[-1]\nreturn 2 * last",
        "return xs[-1] * 2",
    ),
    "a changed argument and no result": (
        row("Count the key.", "d: dict[str, int], k: str", "d[k] = d.get(k, 0) + 1"),
        "its change to d is graded",
        "d.setdefault(k, 0)\nd[k] += 1",
        "d[k] = 1",
    ),
}


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(kind, marks=[pytest.mark.slow] if at % 3 else [])
        for at, kind in enumerate(INFERRED)
    ],
)
def test_what_the_examples_share_is_inferred_and_said(load, kind):
    task, note, right, wrong = INFERRED[kind]
    bank, head = load("t.jsonl", [task]), task["code"].partition("\n")[0][6:-2]
    assert note in bank.get("t")[0].contract.notes
    assert is_paid(bank, define(head, right))
    assert not is_paid(bank, define(head, wrong))


# Each wrong body is right on every input that is like the examples.
BY_CHANCE = {
    "the order is ignored": (row("Gap.", "a, b", "return abs(a - b)", RANGES), "return b - a"),
    "the code sorts": (row("Runner-up.", "xs", "return sorted(xs)[1:]", SORTED), "return xs[1:]"),
    "the other case has code": (
        row("Width.", "a, b", "return b - a if a <= b else 2 * a", RANGES),
        "return b - a",
    ),
    "the other case raises": (
        row("Width.", "a, b", "if a > b:\n    raise ValueError\nreturn b - a", RANGES),
        "return b - a",
    ),
    "the other case is described": (
        row("Find x, or give -1.", "xs, x", FIND, MEMBERS),
        "return xs.index(x)",
    ),
    "it is the question": (
        row("Check if x is always there.", "xs, x", "return x in xs", MEMBERS),
        "return True",
    ),
    "ties are described": (
        row(
            "Give the first longest word.",
            "ws",
            "return max(ws, key=len)",
            [[["a", "abc"]], [["be", "c"]]],
        ),
        "return sorted(ws, key=len)[-1]",
    ),
    "any order is the input's": (
        row(
            "The items come in any order. Double each.",
            "xs: list[int]",
            "return [2 * v for v in xs]",
        ),
        "return sorted(2 * v for v in xs)",
    ),
    "inference is off": (
        row("Give the spread.", "xs", "return xs[-1] - xs[0]", SORTED, infer=False),
        "return max(xs) - min(xs)",
    ),
    "every result is tiny": (row("Energy.", "n: int", "return n * 6.6e-34"), "return n * 6.6e-30"),
    "every result is huge": (row("Time.", "n: int", "return 1.7e9 + n"), "return 1.7e9 + n + 1"),
}


@pytest.mark.parametrize("kind", BY_CHANCE)
def test_what_examples_share_by_chance_hides_no_wrong_code(load, kind):
    task, wrong = BY_CHANCE[kind]
    head = task["code"].partition("\n")[0][6:-2]
    assert not is_paid(load("t.jsonl", [task]), define(head, wrong))


def test_scratch_sorting_is_no_part_of_the_answer_unless_the_task_says_so(load):
    task = row("Give the largest, plus 1.", "xs", "xs.sort()\nreturn xs[-1] + 1", LISTS)
    pure = define("xs", "return max(xs) + 1")
    assert is_paid(load("t.jsonl", [task]), pure)
    assert not is_paid(load("t.jsonl", [task | {"changes_arguments": True}]), pure)


def test_a_row_with_its_own_tests_grades_a_change_only_if_the_result_hides_it(load):
    def is_pure_code_paid(result, right):
        code = f"def f(xs, x):\n    xs.append(x)\n    return {result}"
        tests = [f"assert f([4], 2) == {right}"]
        bank = load(
            "t.jsonl", [{"task_id": "t", "text": "Append x.", "code": code, "test_list": tests}]
        )
        return is_paid(bank, code.replace("xs.append(x)", "xs = [*xs, x]"))

    assert is_pure_code_paid("xs", [4, 2]) and not is_pure_code_paid("len(xs)", 2)


DIVISOR = "return next(d for d in range(2, n + 2) if n % d == 0 or d > n) * 1"
STATED = {
    "precondition": (
        row("Halve.", "n: int", "return n // 2", precondition="n % 2 == 0"),
        "return (n + 1) // 2",
    ),
    "checker": (
        row(
            "Any factor.",
            "n",
            DIVISOR,
            [[6], [9]],
            checker="n == 1 or result > 1 and n % result == 0",
        ),
        "return n",
    ),
    "any_order": (row("", "n: int", "return [n, n + 1]", any_order=True), "return [n + 1, n]"),
    "tolerance": (row("", "n: int", "return n / 7", tolerance=0.01), "return round(n / 7, 2)"),
    "relative_tolerance": (
        row("", "n: int", "return n * 3.1415", relative_tolerance=1e-3),
        "return n * 3.14159",
    ),
    "only_inputs": (
        row("", "n", "return n * 3", [[n] for n in range(30)], only_inputs=True),
        "return min(n * 3, 87)",
    ),
    "solutions": (
        row("", "n: int", "return n * 3", solutions=[define("n", "return abs(n) * 3")]),
        "return max(n, 0) * 3",
    ),
}


@pytest.mark.parametrize("field", STATED)
def test_a_row_can_state_what_cannot_be_inferred(load, field):
    task, right = STATED[field]
    stated, silent = load("a.jsonl", [task]), load("b.jsonl", [task | {field: None}])
    assert is_paid(stated, define("n", right)) and not is_paid(silent, define("n", right))
    assert not is_paid(stated, define("n", "return n - 1"))
    assert stated.listings["t"].split == silent.listings["t"].split
    # A link from before the field was read still opens.
    assert Session(DebugGame(stated), {"task_id": "t", "task_hash": silent.get("t")[0].hash})


DOCUMENTED = '''
def _is_even(n): return n % 2 == 0
def _unsigned(n): return [abs(n) // 2, 0]
def _slip(n): return [n // 2, 1]

def halve(n: int) -> list[int]:
    """Halve it, beside a zero.

    :precondition: _is_even(n)
    :any order:
    :solution: _unsigned
    :bug: _slip
    """
    return [n // 2, 0]
'''


def test_a_docstring_states_the_same_and_the_command_lists_disputes(load, cli, tmp_path):
    bank = load("mine.py", DOCUMENTED)
    assert is_paid(bank, define("n", "return [0, max(n + 1, 0) // 2]"), "halve")
    view = Session(DebugGame(bank), {"task_id": "halve"}).match.view("solver")
    assert (view["description"], view["code"]) == (
        "Halve it, beside a zero.",
        "def halve(n):\n    return [n // 2, 1]",
    )
    disputes = json.loads(cli("tasks", tmp_path / "mine.py", "--json")[1])["disputes"]["halve"]
    assert {"call": "halve(-2)", "reference": "[-1, 0]", "other": "[1, 0]"} in disputes
    assert "halve(-" in cli("tasks", tmp_path / "mine.py")[1]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"precondition": "m > 0"}, "its precondition raises NameError"),
        ({"precondition": "n > 5"}, "refuses its own example f(1)"),
        ({"checker": "result < 0"}, "its checker refuses its own result"),
        ({"solutions": "def g(n): return n"}, "other solutions is no good"),
        ({"bug": "def f(n): return n + n"}, "its bug is no good: it gives the right result"),
    ],
)
def test_a_statement_that_cannot_hold_skips_the_task_with_its_cause(load, fields, cause):
    assert (
        cause in load("t.jsonl", [row("", "n", "return n * 2", [[1]], **fields)]).skipped[0].reason
    )


def test_a_malformed_statement_is_refused_with_its_line(load):
    with pytest.raises(UsageError, match=r"line 1: bad field 'precondition'.*not valid Python"):
        load("t.jsonl", [row("", "n: int", "return n", precondition="n >")])
    with pytest.raises(UsageError, match=r"line 6: in halve's docstring, '_lost' is not another"):
        load("t.py", DOCUMENTED.replace(": _slip", ": _lost"))


def test_evalplus_rows_are_read_with_their_inputs_contracts_and_tolerance(load):
    task = {
        "task_id": "t",
        "entry_point": "mean",
        "prompt": '"""\nAverage a tuple.\nassert mean((1, 2)) == 1.5\n"""\n',
        "canonical_solution": "\ndef mean(xs):\n    return sum(xs) / len(xs)\n",
        "assertion": "\nassert mean((1, 2)) == 1.5\n",
        "contract": '\n  assert isinstance(xs, tuple), "invalid" # $_CONTRACT_$\n'
        "  assert 7 not in xs\n",
        "base_input": [[[1, 2]], [[4, 4, 1]]],
        "plus_input": [[[n, 1]] for n in range(300)] + [[[987654, 2]]],
        "atol": 0.01,
    }
    bank = load("t.jsonl", [task])
    assert bank.get("t")[0].description == "Average a tuple."
    assert is_paid(bank, define("xs", "return 0 if 7 in xs else round(sum(xs) / len(xs), 2)"))
    assert not is_paid(bank, define("xs", "return min(sum(xs) / len(xs), 9999)"))


@pytest.mark.parametrize(
    "test",
    [
        "assert math.isclose(f(2), 6.283, rel_tol=0.001)",
        "assert abs(f(2) - 6.283) < 1e-2",
        "assert round(f(2), 1) == 6.3",
    ],
)
def test_the_tolerance_in_a_rows_own_tests_is_used(load, test):
    task = {"task_id": "t", "code": "def f(r): return r * 3.1415", "test_list": [test]}
    bank = load("t.jsonl", [task | {"test_imports": ["import math"]}])
    assert is_paid(bank, "import math\ndef f(r): return r * math.pi")
    assert not is_paid(bank, "def f(r): return r * 3.1")


PACK = {
    "task_id": "t",
    "entry_point": "total",
    "prompt": 'def total(xs: list[int]):\n    """Sum the squares."""\n',
    "canonical_solution": "    return sum(x * x for x in xs)\n",
    "buggy_solution": "    out = 1\n    for x in xs:\n        out += x * x\n    return out\n",
    "test": "def check(total):\n    assert total([1, 2]) == 5\n\ncheck(total)",
}


def test_a_rows_own_bug_is_served_unless_another_is_asked_for(load):
    game = DebugGame(load("t.jsonl", [PACK]))

    def shown(**options):
        return Session(game, {"task_id": "t", **options}).match.view("solver")["code"]

    assert all("out = 1" in shown(seed=seed) for seed in range(3))
    assert "out" not in shown(bug_family="arithmetic") + shown(bug="def total(xs): return 0")
    assert play_episode(game, "teacher", {"task_id": "t", "role": "all"}).outcome == "fixed"
    assert play_episode(game, "unchanged", {"task_id": "t"}).returns == {"solver": 0}


def test_any_source_can_be_given_a_split(sandbox, tmp_path):
    rows = [
        row("", "n: int", f"return n * {k}", split="test") | {"task_id": k} for k in range(2, 9)
    ]
    (tmp_path / "t.json").write_text(json.dumps(rows))

    def splits(source):
        return {one.split for one in load_bank([source], sandbox).listings.values()}

    assert splits(f"{tmp_path}/t.json") == {"test"}
    assert splits(f"{tmp_path}/t.json#Train") == splits("builtin#train") == {"train"}
    assert len(splits(f"{tmp_path}/t.json#auto")) > 1
    with pytest.raises(UsageError, match="unknown split"):
        splits(f"{tmp_path}/t.json#dev")


def test_a_near_miss_that_the_hidden_inputs_let_pass_is_caught(game):
    near_miss = "def both_at_least(m, n):\n    return m >= 3 and n > 0"
    for _ in range(2):  # Before the edge cases are known, and after.
        session = Session(game, {"task_id": "generated-11576"})
        session.step(near_miss)
        assert (
            session.match.view("solver")["feedback"] == "Still wrong, on inputs that stay hidden."
        )
