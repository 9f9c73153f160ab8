"""A statement holds what its hidden tests require, and little else."""

from sparring.server.repos.history.cleaning import without_leads
from sparring.server.repos.history.running import TemporaryRepository
from sparring.server.repos.history.statements import Evidence
from sparring.server.repos.running.reports import Failure, repeatable
from sparring.server.repos.trees import File

TESTS = """
import pytest
from signs import (
    is_sign,
    Iterator,
)

@pytest.mark.parametrize("sign, strictness", CASES)
def test_arrows(sign, strictness): assert is_sign(sign)

@pytest.mark.parametrize("sign", CASES)
def test_hashes(sign): assert is_sign(sign)
"""


def statement(cases):
    old = {"signs.py": "def is_sign(text): return False\n", "CHANGES": ""}
    fix = "from typing import Iterator, Sized\ndef is_sign(text): return text != 'strictness'\n"
    new = {"signs.py": fix, "test_signs.py": TESTS, "CHANGES": "Enhancements\n\n* More signs.\n"}
    before, after = ({n: File(text.encode()) for n, text in one.items()} for one in (old, new))
    failures = {
        f"test_signs.py::test_{name}[{sign}]": Failure(
            error="AssertionError", message="assert False", parameters=f"sign={sign!r}"
        )
        for name, signs in cases.items()
        for sign in signs
    }
    unfixed = TemporaryRepository(after | {"signs.py": before["signs.py"]})
    return Evidence(before, after, {"signs.py": fix.encode()}, unfixed, failures).statement([], [])


def test_it_names_an_import_that_the_tests_take_from_the_module():
    text = statement({"arrows": ["->"]})
    assert text.startswith("* More signs.\n") and "strictness" not in text
    assert "- signs.py: from typing import Iterator\n" in text and "Sized" not in text


def test_it_gives_half_of_each_tests_failing_cases():
    cases = {"arrows": ["->", "=>", "<-", "<="], "hashes": ["#a", "#b", "#c"]}
    text = statement(cases)
    shown = [sign for signs in cases.values() for sign in signs if repr(sign) in text]
    assert shown == ["->", "<-", "#b"]


def test_the_packs_folder_is_left_out():
    output = "args=['/srv/packs/ours/.venv/bin/python', '/etc/hosts']"
    assert without_leads(output, []) == "args=['.venv/bin/python', '/etc/hosts']"


def test_an_address_is_left_out_in_either_case():
    text = "<A at 0x7F2ACAC5B250> <B at 0x7f2acac5b250> 0xDEADBEEF"
    assert repeatable(text, "/home") == "<A at 0x...> <B at 0x...> 0xDEADBEEF"
