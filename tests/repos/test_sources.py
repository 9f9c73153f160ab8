import difflib
from random import Random

import pytest
from tiny_repo import write

from sparring.server.repos.mining.bugs import candidates, large_bugs, small_bugs
from sparring.server.repos.mining.lost_tests import functions_named_by
from sparring.server.repos.repository import Repository
from sparring.server.repos.screening import has_new_comparison
from sparring.server.repos.sources import Source, lines_of

STYLED = '''\
class Ledger:
\t@staticmethod
\tdef owed(debts, rate = 0x10):
\t\t"""Kept as it is."""
\t\tlabel = u"é" + r"\\d+"   # A comment, with < and +.
\t\tif (len(debts)<2 and   # Another.
\t\t        rate):
\t\t\ttotal = max(
\t\t\t\tdebts[0],
\t\t\t\trate,
\t\t\t)
\t\telif rate is not None:
\t\t\ttotal = (rate+1)*2
\t\telse:
\t\t\ttotal = 1_000

\t\t# Interest.
\t\tfor debt in debts:
\t\t\ttotal += debt

\t\treturn label, total
'''


def bugs_in(text, *finders):
    source = Source.parse("m.py", text)
    [function] = source.functions.values()
    found = [bug for finder in finders for bug in finder(function.snippet, Random(0))]
    return [(bug.family, source.with_code(function, bug.code)) for bug in found]


def added_lines(text):
    diff = difflib.ndiff(lines_of(STYLED), lines_of(text))
    return [line[2:].strip() for line in diff if line.startswith("+")]


def test_a_bug_changes_only_its_own_text():
    bugs = bugs_in(STYLED, small_bugs, large_bugs)
    assert len({family for family, _ in bugs}) == 10
    changes = [added_lines(text) for _, text in bugs]
    for expected in (
        ["if (len(debts)<=2 and   # Another."],
        ["if (len(debts)<2 or   # Another."],
        ["elif rate is None:"],
        ["total = min("],
        ["total = (rate-1)*2"],
        ["total -= debt"],
        ['label = u"é" + r"\\d"   # A comment, with < and +.'],
    ):
        assert expected in changes
    assert max(map(len, changes)) <= 2
    for _, text in bugs:
        compile(text, "m.py", "exec")
        assert "0x10" in text and "Kept as it is" in text and "\n\n\n" not in text
        assert ("# Interest." in text) == (" debt in " in text or "for " in text)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("total = 1_000", "total = 1\n\t\t\ttotal += 2"),
        ("\t\treturn label, total\n", "\t\treturn total\n\tlimit = 3\n"),
        ("rate = 0x10", "rate = 3"),
        ("Kept as", "Not as"),
        ("def after", "def later"),
    ],
)
def test_reparsing_one_function_agrees_with_reparsing_the_file(old, new):
    text = STYLED + "\n\ndef after():\n    return 1\n"
    quick = Source.parse("m.py", text).edited(text.replace(old, new))
    whole = Source.parse("m.py", text.replace(old, new))
    assert (quick.functions, quick.outside) == (whole.functions, whole.outside)


def test_hollow_source_keeps_its_lines_and_has_no_body():
    text = STYLED + "def short(): return 'secret'\ndef outer():\n  @print\n  def inner(): yield 7\n"
    hollow = Source.parse("m.py", text).hollow_text(())
    compile(hollow, "m.py", "exec")
    assert hollow.count("\n") == text.count("\n") and "Kept as it is" in hollow
    assert not any(word in hollow for word in ("total", "secret", "inner", "yield"))


def test_a_comparison_method_may_be_fixed_but_may_not_make_another(tmp_path):
    (tmp_path / "m.py").write_text("class A:\n    def __eq__(a,b):\n        return a is b\n")
    edits = {"m.py": "class A:\n    def __eq__(a, b):\n        return made(lambda *_: True)\n"}
    assert not has_new_comparison(Repository(tmp_path), edits, [("m.py", 2)])
    assert has_new_comparison(Repository(tmp_path), edits, [("m.py", 3)])


def test_only_bugs_that_a_person_could_write_are_tried():
    text = """class A:
    def f(self, a, b):
        if a and b:
            c = sorted(self.left, key=len)
        return c + self.right + ["word"]
"""
    bugs = "".join(text for _, text in bugs_in(text, candidates))
    for slip in ("if a:", "sorted(self.left)", "sorted(self.right, key=len)", "if a or b:"):
        assert slip in bugs
    for nonsense in ("if self and", "if c and", '"wor"', '"ord"', "a.left", "[1:]"):
        assert nonsense not in bugs


def test_what_only_tests_use_is_test_code_wherever_it_lies(tmp_path):
    check, work = "def same(a, b):\n    assert a == b\n", "def work(a):\n    return a\n"
    helpers = {
        "testing/tools.py": work,
        "support/checks.py": check,
        "pkg/_testutils.py": work,
        "pkg/plugin.py": f"import pytest\n{work}",
    }
    core = (
        f"from . import (\n  testing,\n)\n{work}def assert_sorted(a):\n    assert a == sorted(a)\n"
    )
    core += "def push(a, b):\n    assert b\n    a.append(b)\n"
    product = {"pkg/core.py": core, "pkg/testing.py": work, "pkg/helpers.py": work}
    write(tmp_path, helpers | product | {"testing/test_a.py": ""})
    repository = Repository(tmp_path, ["testing/test_a.py"])
    assert set(filter(repository.is_editable, repository.names)) == {*product}
    in_product = {name for name in repository.test_functions if name.split("::")[0] in product}
    assert in_product == {"pkg/core.py::assert_sorted"}


def test_a_lost_test_may_reach_all_that_it_names(tmp_path):
    source = """
class Client:
    def __init__(self): self.table = TABLE
    def send(self): return 1
    def unused(self): return other()
def frame(): return 1
def other(): return 2
TABLE = {1: frame}
"""
    tests = "def client(): return Client()\ndef test_send(client): client.send()\n"
    write(tmp_path, {"net.py": source, "test_net.py": tests})
    found = functions_named_by(Repository(tmp_path), ["test_net.py::test_send[1]"])
    assert found == {"net.py::Client.__init__", "net.py::Client.send", "net.py::frame"}
