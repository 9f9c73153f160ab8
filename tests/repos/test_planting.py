"""What makes mining quick must not change which tests count, or how tests are rated."""

import ast
from contextlib import closing

import pytest
from tiny_repo import write

from sparring.server.repos.inside.probes import block_before
from sparring.server.repos.mining.bugs import Candidate
from sparring.server.repos.mining.journal import Journal
from sparring.server.repos.mining.planting import Planter
from sparring.server.repos.mining.rating import SURVIVES, Trials
from sparring.server.repos.mining.survey import survey
from sparring.server.repos.repository import Repository
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.suite import Suite

CALC = """settings = {"step": 1}

def step(n):
    if n < 0:
        return 0
    return n + settings["step"]

def adder(n):
    return lambda m: n + m

def zero():
    return 0
"""
FILES = {
    "calc.py": CALC,
    "late.py": "def half(n):\n    return n // 2\n",
    "by_hand.py": "def third(n):\n    return n // 3\n",
    "test_calc.py": """
import os, threading, time, pytest, calc

exec(compile(open("by_hand.py").read(), os.path.abspath("by_hand.py"), "exec"))

def slowly(value):
    time.sleep(0.11)
    return value
@pytest.fixture(scope="session")
def table(): return slowly(os.getpid())
@pytest.fixture(scope="session")
def add_two(): return slowly(calc.adder(2))
@pytest.fixture(scope="session")
def thread():
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
    slowly(None)

def test_negative(): assert calc.step(-1) == 0
def test_positive(): assert calc.step(1) == 2
def test_fixtures(table, add_two, thread): assert add_two(1) == 3
def test_late():
    import late
    assert late.half(4) == third(6)
def test_sees_the_probes(): assert not calc.zero() and not calc.zero.__code__.co_names
""",
}


@pytest.fixture(scope="module")
def suite(tmp_path_factory, python):
    folder = write(tmp_path_factory.mktemp("planting") / "repo", FILES)
    repository, interpreter = Repository(folder), Interpreter.find(str(python))
    found = survey(repository, interpreter, 20, Journal(folder.parent / "journal"))
    with closing(Pool()) as pool:
        yield Suite(repository, found, interpreter, pool)


def tried(suite, name, *changes):
    function, found = suite.repository.functions[name], []
    with closing(Trials(suite, function, dict.fromkeys(suite.tests, 1))) as trials:
        for old, new in changes:
            found.append(trials.begin(Candidate("any", function.snippet.code.replace(old, new))))
            trials.run(found[-1])
    return found


def test_no_way_to_reach_a_function_is_missed(suite):
    assert not suite.survey.dropped
    assert suite.reaching("late.py::half") == ["test_calc.py::test_late"]
    assert suite.reaching("calc.py::zero") == ["test_calc.py::test_sees_the_probes"]
    assert suite.survey.on_import == ["by_hand.py::third"]


def test_only_a_fixture_with_no_thread_and_no_call_of_the_source_is_set_up_early(suite):
    assert suite.survey.early_fixtures == ["table"]
    edits = {"calc.py": CALC.replace("n + m", "n - m")}
    assert suite.run(edits, suite.affected(edits)).failing == ["test_calc.py::test_fixtures"]


def test_a_bug_meets_only_the_tests_that_run_its_line(suite):
    [trial] = tried(suite, "calc.py::step", ("return 0", "return 0 * n"))
    assert (trial.miss, trial.passed) == (SURVIVES, ["test_calc.py::test_negative"])


def test_a_task_names_a_test_that_reaches_its_function_and_still_passes(suite):
    tasks = Planter(suite, keeps_weak=True).plant("calc.py::step", 2).tasks
    assert tasks and all(len(task.failing + task.passing) == 2 for task in tasks)


def test_a_bug_is_not_caught_for_what_an_earlier_one_left_behind(suite):
    spoils = "return n +", 'settings["step"] = 5; return n +'
    first, second = tried(suite, "calc.py::step", spoils, ("n +", "0 + n +"))
    assert list(first.failures) == ["test_calc.py::test_positive"] and second.miss == SURVIVES


def test_each_bug_reaches_a_module_that_a_test_imports(suite):
    trials = tried(suite, "late.py::half", ("// 2", "- 2"), ("// 2", "* 2"))
    assert [trial.miss for trial in trials] == [SURVIVES, None]


def test_a_line_belongs_to_a_block_that_must_run_before_it():
    code = """def f(a):
    if a: return 1
    try:
        g(a)
    except E:
        h(a)
    else:
        i(a)
        j(a)
    return 2
"""
    [function] = ast.parse(code).body
    blocks = [block_before(function, line) for line in range(1, 11)]
    assert blocks == [None, 2, 3, 4, 3, 6, 3, 8, 8, 10]
