import pytest

from sparring.server.functions.compare import literal, same
from sparring.server.sandbox import Opaque, Printed, Raised


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (1, True),
        (0.0, False),
        (1704067200.0, 1704067201.0),
        (1e6, 1e6 + 0.01),
        (1.0, float("inf")),
        (1, Printed("Fraction(1, 2)")),
        ([1], (1,)),
        ([[0]], [[False]]),
        ({1: "a"}, {True: "a"}),
        ({1}, {True}),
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
        ({7: [(7,)]}, {7.0: [(7.0,)]}),
        ({1, 0.1 + 0.2}, {1.0, 0.3}),
        (7, 7 + 0j),
        (0.5, Printed("Fraction(1, 2)")),
        (Printed("Decimal('2.50')"), Printed("Decimal('2.5')")),
        (1e15 / 3, 1e15 * (1 / 3)),
        (0.0, 1e-16),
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


def test_a_float_that_has_lost_a_digit_of_an_integer_is_wrong():
    assert not same(10**17 + 1, 1e17)
    assert not same(10**400, 1e300)
