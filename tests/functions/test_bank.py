from collections import Counter
from random import Random

import pytest

from sparring.server.functions.bank import listing_for, vet_all
from sparring.server.functions.builtin import manifest
from sparring.server.functions.compare import literal
from sparring.server.games.debug.bugs import require_a_bug
from sparring.server.sandbox import Raised

NAMED = """fibonacci reverse_string is_palindrome digit_sum count_vowels gcd sort_unique
    caesar_cipher is_prime"""


def row(task_id, code, **fields):
    return {"task_id": task_id, "entry_point": "f", "code": code, **fields}


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import random\ndef f(x: int): return x + random.random()", "random"),
        ("import time\ndef f(x: int): return x + time.time_ns()", "random"),
        ("seen = []\ndef f(x: int):\n seen.append(x)\n return len(seen)", "random"),
        ("def f(x: int): return 4", "constant"),
        ("def f(x: int):\n while True: x += 1", "slow"),
        ("def f(x: str): return open(x).read()", "needs I/O"),
        ("import numpy\ndef f(x: int): return numpy.abs(x)", "No module named 'numpy'"),
        ("def f(x): return x + 1", "give 'x' a plain type hint"),
        ("def f(x: int): return object()", "no plain value"),
        ("def g(x: int): return x", "no function named 'f'"),
        ("def f(x: int) return x", "does not parse"),
    ],
)
def test_an_unusable_function_is_skipped_with_its_reason(load, code, reason):
    bank = load("t.jsonl", [row("bad", code), row("good", "def f(x: int): return x * 3")])
    assert list(bank.listings) == ["good"]
    assert [skipped.task_id for skipped in bank.skipped] == ["bad"]
    assert reason in bank.skipped[0].reason


def test_a_reference_that_fails_its_own_tests_is_skipped(load):
    wrong = {"task_id": 1, "code": "def f(x): return x + 1", "test_list": ["assert f(1) == 3"]}
    assert load("t.jsonl", [wrong]).skipped[0].reason == "it fails its own tests"


def test_inputs_stay_in_the_domain_that_examples_show(load):
    inputs = [[[3, 1, 2], 3], [[5, 9], 2], [[7, 7, 2, 8], 4]]
    _, cases = load("t.jsonl", [row("t", "def f(xs, n): return sum(xs) * n", inputs=inputs)]).get(
        "t"
    )
    assert len({literal(case.arguments) for case in cases}) == 100
    assert all(n == len(xs) and min(xs) > 0 for xs, n in (case.arguments for case in cases))


def test_hints_give_edge_cases(load):
    code = "def f(xs: list[int], mode: 'Literal[1]' = 1, key=None): return [x * 2 for x in xs]"
    lists = [case.arguments[0] for case in load("t.jsonl", [row("t", code)]).get("t")[1]]
    assert [] in lists
    assert any(x < 0 for xs in lists for x in xs)


def test_only_a_deliberate_exception_is_behaviour(load):
    code = "def f(x: int):\n if x < -5: raise ValueError(x)\n return 60 // x"
    results = [case.expected for case in load("t.jsonl", [row("t", code)]).get("t")[1]]
    assert {result for result in results if isinstance(result, Raised)} == {Raised("ValueError")}


def test_a_rare_result_is_well_represented(bank):
    for name in ("is_palindrome", "is_prime"):
        assert min(Counter(case.expected for case in bank.get(name)[1]).values()) >= 15


def test_copies_of_a_function_share_its_split_and_a_given_split_wins(load):
    rows = []
    for k in range(2, 12):
        rows.append(row(f"a{k}", f"def f(x: int): return x * {k} + 1"))
        rows.append(row(f"b{k}", f"def f(n):\n r = {k} * n\n return 1 + r", inputs=[[k], [90]]))
    listings = load("t.jsonl", rows).listings
    splits = [listings[f"a{k}"].split for k in range(2, 12)]
    assert splits == [listings[f"b{k}"].split for k in range(2, 12)]
    assert len(set(splits)) > 1

    other = "test" if splits[0] != "test" else "train"
    listings = load("t.jsonl", [{**rows[0], "split": other}, rows[1]]).listings
    assert [listing.split for listing in listings.values()] == [other, other]


def test_the_built_in_bank_is_large_enough(bank):
    sources = Counter(listing.source for listing in bank.listings.values())
    assert sources["builtin:written"] >= 60
    assert sources["builtin:generated"] >= 10_000
    assert set(NAMED.split()) <= bank.listings.keys()


@pytest.mark.parametrize("count", [25, pytest.param(200, marks=pytest.mark.slow)])
def test_the_manifest_is_what_vetting_gives(bank, sandbox, count):
    """A change that fails this moves tasks between splits. `sparring manifest` rebuilds it."""
    all_written = list(manifest.written_drafts())
    written = Random(0).sample(all_written, count)
    generated = Random(0).sample(sorted(bank.listings.keys() - set(all_written)), count)
    drafts = list(map(manifest.draft_for, written + generated))
    vetted = vet_all(drafts, sandbox, require_a_bug)
    assert list(map(listing_for, drafts, vetted)) == [bank.listings[d.task_id] for d in drafts]
    assert len({result.behaviour for result in vetted[len(written) :]}) == len(generated)
