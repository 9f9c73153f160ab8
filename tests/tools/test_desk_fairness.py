"""Users' desks: equal end states win, and a scenario that nobody could win is refused."""

from datetime import date
from itertools import permutations

import pytest
from pydantic import BaseModel

from sparring.server.games.desk.game import DeskGame
from sparring.server.games.desk.tools import as_text
from sparring.server.games.kit import Call, Desk, Scenario
from sparring.server.games.session import Session


def add_to_total(records: dict, amount: float):
    """Charge."""
    records["total"] += amount


def numbered_row(records: dict, amount: float, customer_id: int = 1, quantity: int = 1):
    """Charge."""
    row = {"amount": amount, "customer_id": customer_id, "quantity": quantity}
    records["charges"].append({"id": len(records["charges"]) + 1, **row})


def keyed_row(records: dict, amount: float):
    """Charge."""
    records["next_id"] += 1
    records["orders"][f"C-{records['next_id']:03}"] = {"amount": amount}


def number_key(records: dict, amount: float):
    """Charge."""
    records["orders"][len(records["orders"]) + 1] = amount


def plain_item(records: dict, amount: float):
    """Charge."""
    records["charges"].append(amount)


def set_total(records: dict, amount: float):
    """Replace the total."""
    records["total"] = amount


def charge_with_balance(records: dict, amount: float):
    """Charge the amount, but no more than the credit that is left."""
    taken = min(amount, 35 - records["total"])
    records["total"] += taken
    records["charges"].append({"id": len(records["charges"]) + 1, "taken": taken})


def game_of(tools, solution, opening, derived=(), **fields):
    records = {"total": 0.0, "charges": [], "orders": {}, "notes": [], "next_id": 0}
    scenario = Scenario("one", opening, [*solution, Call("end_call")], derived=derived)
    return DeskGame.from_desk(
        Desk("shop", "A shop.", "Obey.", records, tools, [scenario], **fields)
    )


def outcome(game, calls):
    session = Session(game, {"task_id": "one"})
    for call in [*calls, Call("end_call")]:
        session.step(as_text(call))
    return session.match.outcome


def charging(tool, **fields):
    calls = [Call(tool.__name__, amount=amount) for amount in (10.1, 20.2, 30.3)]
    return game_of([tool], calls, "Charge 10.1, 20.2 and 30.3.", **fields), calls


@pytest.mark.parametrize("tool", [add_to_total, numbered_row, keyed_row, number_key, plain_item])
def test_the_same_calls_win_in_any_order_and_others_lose(tool):
    game, calls = charging(tool)
    assert {outcome(game, order) for order in permutations(calls)} == {"served"}
    a_cent_off = [calls[1], calls[0], Call(tool.__name__, amount=30.31)]
    for wrong in (calls[:2], [*calls, calls[0]], a_cent_off):
        assert outcome(game, wrong) == "wrong_records"


def test_other_calls_win_if_they_leave_the_same_total():
    assert outcome(charging(add_to_total)[0], [Call("add_to_total", amount=60.6)]) == "served"


@pytest.mark.parametrize(
    ("tool", "ordered"), [(set_total, []), (charge_with_balance, []), (plain_item, ["charges"])]
)
def test_an_order_that_matters_is_graded(tool, ordered):
    game, calls = charging(tool, ordered=ordered)
    assert (outcome(game, calls), outcome(game, calls[::-1])) == ("served", "wrong_records")


def test_swapped_quantities_do_not_pass_for_swapped_ids():
    def calls(*rows):
        return [Call("numbered_row", amount=amount, quantity=count) for amount, count in rows]

    game = game_of([numbered_row], calls((5, 1), (7, 2)), "One at 5, and two at 7.")
    assert outcome(game, calls((7, 2), (5, 1))) == "served"
    assert outcome(game, calls((7, 1), (5, 2))) == "wrong_records"


@pytest.mark.parametrize("id_of", [int, str, "R{}".format], ids=["number", "digits", "text"])
def test_a_made_up_id_must_still_refer_to_the_right_row(id_of):
    def order(records: dict, item: str):
        """Order an item."""
        records["orders"][new := id_of(len(records["orders"]) + 1)] = {"item": item}
        return {"order_id": new}

    def wrap(records: dict, order_id: int | str):
        """Gift-wrap an order."""
        records["notes"].append({"order_id": order_id, "wrap": True})

    def calls(first, second, wrapped):
        orders = [Call("order", item=first), Call("order", item=second)]
        return [*orders, Call("wrap", order_id=id_of(wrapped))]

    game = game_of([order, wrap], calls("tea", "jam", 1), "Some tea, wrapped, and jam.")
    assert outcome(game, calls("jam", "tea", 2)) == "served"
    assert outcome(game, calls("jam", "tea", 1)) == "wrong_records"
    assert outcome(game, calls("tea", "jam", 2)) == "wrong_records"


class Item(BaseModel):
    sku: str
    price: float


def read_bill(records: dict):
    """Read the bill."""
    return [{"price": 4.15, "count": 3}, {"price": 11.2, "count": 2}]


def refund(records: dict, amount: float = 0, items: list[Item] = (), day: date | None = None):
    """Refund."""
    records["total"] += 1


def refusal(opening, reads=False, derived=(), **arguments):
    solution = [Call("read_bill")] if reads else []
    solution.append(Call("refund", **arguments))
    return game_of([read_bill, refund], solution, opening, derived).unplayable().get("one")


@pytest.mark.parametrize(
    ("opening", "arguments"),
    [
        ("Refund my order T3745.", {"amount": 37.45}),
        ("I paid $20 and then $12.50.", {"amount": 37.45}),
        ("Refund my bill.", {"amount": 34.85}),
        ("Refund my bill.", {"amount": 37.45, "reads": True}),
        ("Refund the $5 one.", {"items": [{"sku": "K9", "price": 5}]}),
        ("Refund K9.", {"items": [{"sku": "K9", "price": 37.45}]}),
        ("Refund it.", {"day": "2027-03-04"}),
    ],
)
def test_a_value_that_is_never_shown_refuses_the_scenario(opening, arguments):
    assert "before it is shown" in refusal(opening, **arguments)


@pytest.mark.parametrize(
    ("opening", "arguments"),
    [
        ("I paid $1,037.450.", {"amount": 1037.45}),
        ("I paid 37,45 euros.", {"amount": 37.45}),
        ("Refund twenty-five dollars.", {"amount": 25}),
        ("I paid 50, and it cost 12.55.", {"amount": 37.45}),
        ("Refund half of my 74.90.", {"amount": 37.45}),
        ("Take 15% off 44.06.", {"amount": 37.45}),
        ("Refund 3 nights at 11.15, and the fee of 4.", {"amount": 37.45}),
        ("Split 112.36 three ways.", {"amount": 37.45}),
        ("Refund my bill.", {"amount": 34.85, "reads": True}),
        ("Refund K9, at $5.", {"items": [{"sku": "K9", "price": 5}]}),
        ("Refund it on 4 March.", {"day": "2027-03-04"}),
        ("Refund the interest.", {"amount": 37.45, "derived": [37.45]}),
    ],
)
def test_a_value_that_can_be_worked_out_is_allowed(opening, arguments):
    assert refusal(opening, **arguments) is None
