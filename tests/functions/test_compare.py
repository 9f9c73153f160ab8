import pytest

from sparring.server.functions.compare import literal, same
from sparring.server.sandbox import Opaque, Raised


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (1, True),
        (1, 1.0),
        ([1], (1,)),
        ([[0]], [[False]]),
        ({1: "a"}, {True: "a"}),
        ({1}, {1.0}),
        ([1, 2], [1]),
        (1.0, 1.001),
        (Raised("KeyError"), Raised("ValueError")),
        (Opaque("X"), Opaque("X")),
    ],
)
def test_these_differ(one, other):
    assert not same(one, other)
    assert not same(other, one)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([0.1 + 0.2], [0.3]),
        (float("nan"), float("nan")),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (Raised("KeyError"), Raised("KeyError")),
    ],
)
def test_these_agree(one, other):
    assert same(one, other)


def test_a_literal_reads_back_and_does_not_depend_on_set_order():
    value = [{"b", "a"}, (1,), {1: frozenset({2})}, set(), 10**5000]
    assert eval(literal(value)) == value
    assert literal(value).startswith("[{'a', 'b'}, (1,), ")
