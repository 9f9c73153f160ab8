"""A small repository with tests, and a pack of it that is mined once for a whole test run."""

import compileall
import importlib
import os
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

from filelock import FileLock

FILES = {
    "pyproject.toml": """\
[tool.pytest.ini_options]
addopts = "--cov=shop --cov-report term-missing --doctest-modules"
""",
    "README.md": "# Shop\n",
    "src/shop/__init__.py": "",
    "src/shop/prices.py": '''\
"""Prices, in cents."""

import functools


def scale(digits):
    return 10**digits


CENTS = scale(2)


def discounted(price, percent):
    """The price less a discount.

    >>> discounted(200, 25)
    150
    """
    # Nothing is ever free.
    if percent >= CENTS:
        raise ValueError("too generous")
    return price - (price * percent) // CENTS


@functools.cache
def tax_rate(country):
    rates = {"de": 19, "fr": 20}
    return rates.get(country, 0)


def with_tax(price, country):
    return price + price * tax_rate(country) // CENTS


def shipping(weight):
    if weight < 2:
        cost = 300
    elif weight < 10:
        cost = 500
    else:
        cost = 900
    return cost


def never_tested(price):
    return price * 2
''',
    "src/shop/cart.py": """\
class Bag:
    def __init__(self):
        self.items = []


class Cart(Bag):
    def __init__(self, limit):
        super().__init__()
        self.__limit = limit

    def add(self, item):
        if len(self.items) >= self.__limit:
            raise OverflowError("the cart is full")
        self.items.append(item)

    @property
    def room(self):
        return self.__limit - len(self.items)

    def pairs(self):
        for at in range(0, len(self.items) - 1, 2):
            yield self.items[at], self.items[at + 1]


async def total(prices):
    return sum(prices) + 5
""",
    "testing/helpers.py": "def assert_same(got, wanted):\n    assert got == wanted\n",
    "tests/test_prices.py": """\
import pytest
from testing.helpers import assert_same

from shop.prices import discounted, shipping, with_tax


def test_discount():
    assert_same(discounted(1000, 15), 850)


def test_no_gift():
    with pytest.raises(ValueError):
        discounted(1000, 100)


def test_german_tax():
    assert with_tax(300, "de") == 357


def test_german_tax_again():
    assert with_tax(700, "de") == 833


def test_shipping():
    assert shipping(7) == 500
    assert [shipping(weight) for weight in (1, 2, 9, 10)] == [300, 500, 500, 900]
""",
    "tests/test_cart.py": """\
import asyncio
import unittest

from shop.cart import Cart, total


class CartTest(unittest.TestCase):
    def test_room(self):
        cart = Cart(3)
        cart.add("tea")
        self.assertEqual(cart.room, 2)

    def test_full(self):
        cart = Cart(1)
        cart.add("tea")
        self.assertRaises(OverflowError, cart.add, "jam")

    def test_pairs(self):
        cart = Cart(9)
        cart.items = [1, 2, 3, 4, 5]
        self.assertEqual(list(cart.pairs()), [(1, 2), (3, 4)])

    def test_total(self):
        self.assertEqual(asyncio.run(total([20, 30])), 55)
""",
}


def write(folder, files=FILES):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def site_of(environment):
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))


def make_environment(folder):
    """With pytest and no plug-in, so that it starts quickly."""
    venv.create(folder, symlinks=True)
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        shutil.copytree(importlib.import_module(name).__path__[0], site_of(folder) / name)
        for metadata in site_of(sys.prefix).glob(f"{name}-*.dist-info"):
            shutil.copytree(metadata, site_of(folder) / metadata.name)
    shutil.copy(importlib.import_module("py").__file__, site_of(folder))
    compileall.compile_dir(site_of(folder) / "_pytest", quiet=1)  # Or each worker would compile it.
    return folder


def mined_pack(tmp_path_factory):
    """Its environment, `env` beside it, also has an installed copy of the repository."""
    from sparring.server.repos.mining.pipeline import MiningOptions, mine

    base = tmp_path_factory.getbasetemp()
    home = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "mined"
    with FileLock(f"{home}.lock"):
        if not (home / "shop" / "tasks.jsonl").exists():
            checkout, environment = write(home / "checkout"), make_environment(home / "env")
            shutil.copytree(checkout / "src" / "shop", site_of(environment) / "shop")
            mine(checkout, home / "shop", MiningOptions(str(environment), limit=40))
    return home / "shop"
