"""A test that starts a process runs for the edits that the process could notice, and no others."""

import os

import pytest
from tiny_repo import write

from sparring.server.repos.mining.journal import Journal
from sparring.server.repos.mining.survey import survey
from sparring.server.repos.repository import Repository
from sparring.server.repos.running.interpreter import Interpreter
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.suite import Suite

CALC = "def add(a, b):\n    return a + b\n\ndef neg(a):\n    return 0 - a\n"
TESTS = """
import calc, os, subprocess, sys
from calc import neg

def python(code, *flags, **more):
    return subprocess.check_output([sys.executable, *flags, "-c", code], **more)

def test_neg(): assert neg(1) == -1
def test_followed(): assert python("import calc; print(calc.add(2, 3))", cwd="/") == b"5\\n"
def test_fork():
    if not os.fork():
        os._exit(calc.add(0, 0))
    assert os.wait()[1] == 0
def test_script(): subprocess.run([sys.executable, "calc.py"], check=True)
def test_reads(): python("open('calc.py').read()")
def test_sudden_end(): python("import calc, os; calc.neg(1); os._exit(0)")
def test_no_site(): python("pass", "-S")
def test_own_environment(): python("pass", env={})
def test_own_tracer(): python("import sys; sys.settrace(None)")
def test_grandchild(): python("import os; os.system('true')")
def test_shell(): subprocess.run(f"{sys.executable} -c pass; cat calc.py", shell=True)
def test_program_that_reads_nothing(): subprocess.run(["cat", "test_calc.py"], check=True)
def test_bytecode(): os.system(f"{sys.executable} -S -c 'import calc'")
def test_bytecode_again(): os.system(f"{sys.executable} -S -c 'import calc'")
def test_silent_then_heard(): python("pass", "-S"); os.system(f"{sys.executable} -c pass")
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory, python):
    folder = write(tmp_path_factory.mktemp("spawning") / "repo", {"calc.py": CALC})
    (folder / "test_calc.py").write_text(TESTS)
    interpreter, pool = Interpreter.find(str(python)), Pool()
    repository = Repository(folder)
    yield Suite(
        repository,
        survey(repository, interpreter, 20, Journal(folder.parent / "journal")),
        interpreter,
        pool,
    )
    pool.close()


def keeps_access_times(folder):
    return not os.statvfs(folder).f_flag & getattr(os, "ST_NOATIME", 0)


def test_only_a_process_that_was_followed_is_left_out(suite):
    assert not suite.survey.dropped
    affected = suite.affected({"calc.py": CALC.replace("0 - a", "-a")})
    watched = ["test_calc.py::test_program_that_reads_nothing"]
    assert set(suite.tests) - affected == {
        "test_calc.py::test_followed",
        "test_calc.py::test_fork",
        "test_calc.py::test_script",
        *(watched if keeps_access_times(suite.repository.folder) else ()),
    }
    assert suite.tests["test_calc.py::test_reads"].reads == ["calc.py"]


def test_a_bug_that_only_a_child_runs_is_caught(suite):
    assert suite.reaching("calc.py::add") == [
        "test_calc.py::test_followed",
        "test_calc.py::test_fork",
    ]
    bug = {"calc.py": CALC.replace("a + b", "a - b")}
    assert suite.run(bug, suite.affected(bug)).failing == ["test_calc.py::test_followed"]
