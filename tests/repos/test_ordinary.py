"""A repository whose tests do ordinary things, mined and served in both of the jail's forms."""

import json
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from tiny_repo import write

from sparring.errors import UsageError
from sparring.server.games.repair.game import RepairGame
from sparring.server.repos.failures import brief_output, full_output
from sparring.server.repos.formats import swe_smith
from sparring.server.repos.grading import Grader
from sparring.server.repos.manifest import Manifest, read_tasks, write_tasks
from sparring.server.repos.mining.install import declared_requirements
from sparring.server.repos.mining.pipeline import MiningOptions, mine
from sparring.server.repos.mining.planting import Planter
from sparring.server.repos.pack import NeedsNamespaces, Pack
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.tasks import RepairTask
from sparring.server.sandbox import cores, jail

pytestmark = pytest.mark.skipif(not jail.has_namespaces(), reason="needs user namespaces")

SOURCE = """# coding: latin-1
_seen = {}

def frame(text):
    return text.encode() + b"\\n"

def triple(n):
    return n * 3  # é

def _work(n):
    return n + 4

def remembered(n):
    if n not in _seen:
        _seen[n] = _work(n)
    return _seen[n]

def grade(n):
    if n > 90:
        return 3
    if n > 50:
        return 2
    return 1
"""
FILES = {
    "lib.py": SOURCE.encode("latin-1"),
    "conftest.py": "import faulthandler\nfaulthandler.dump_traceback_later(900, exit=True)\n",
    "tests/.base": "6",
    "tests/test_lib.py": """
import gc, multiprocessing, os, socket, time, uuid, weakref, pytest
from lib import frame, grade, remembered, triple

def test_frame(): assert frame("a").endswith(b"\\n")
def test_socket():
    with socket.create_server(("localhost", 0)) as server:
        socket.create_connection(server.getsockname()).sendall(frame("hi"))
        assert server.accept()[0].recv(9) == b"hi\\n"
def test_pool():
    with multiprocessing.Pool(1) as pool:
        assert pool.map(abs, [-1]) == [1]
@pytest.mark.parametrize("n, note", {(2, None), (3, (None,))})
def test_triple(n, note):
    assert (
        triple(n)
        == n * int(open("tests/.base").read()) // int(os.environ["PARTS"])
    )
@pytest.mark.parametrize("name", [__file__, uuid.uuid4().hex, "last"])
def test_another_id_each_time(name): assert name
def test_first(): assert remembered(1) > 0
def test_second(): assert remembered(1) == 5
def test_grade(): assert grade(0) == 1
def test_a_class_is_freed():
    reference = weakref.ref(type("Passing", (), {}))
    gc.collect()
    assert reference() is None
def test_a_comparison_that_must_not_be_made():
    global Strict
    class Strict:
        def __eq__(self, other): pytest.fail("compared")
def test_orphans_that_have_ended_are_no_processes():
    for _ in range(40):
        if not (child := os.fork()):
            os.fork()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        time.sleep(0.005)
def test_left_out(): assert False
""",
}
OPTIONS = {"variables": {"PARTS": "2"}, "pytest_args": ["-k", "not left_out"], "limit": 20}


def mined(home, python):
    mine(write(home / "repo", FILES), home / "pack", MiningOptions(str(python), **OPTIONS))
    return home / "pack"


@pytest.fixture(scope="module")
def pack(tmp_path_factory, python):
    with closing(Pool()) as pool:
        pack = Pack(str(mined(tmp_path_factory.mktemp("ordinary"), python)), pool)
        pack.check()
        yield pack


def functions_of(tasks):
    return {name.partition("::")[2] for task in tasks for name in task.functions}


def task_in(pack, function):
    return next(task for task in pack.tasks.values() if functions_of([task]) == {function})


def test_every_test_is_kept_and_weak_tests_give_no_task(pack):
    assert len(pack.suite.tests) == 14 and not pack.suite.survey.dropped
    assert functions_of(pack.tasks.values()) >= {"frame", "triple", "_work"}
    assert "grade" not in functions_of(pack.tasks.values())
    planter = Planter(pack.suite)
    assert planter.plant("lib.py::grade", 2).is_put_off
    assert "tests are weak" in planter.plant("lib.py::grade").reason


def test_a_wrong_fix_meets_the_socket_test_and_the_test_behind_a_cache(pack):
    for old, new, test in [("text.encode()", "bytes(2)", "socket"), ("n + 4", "n + 9", "second")]:
        edits = {"lib.py": SOURCE.replace(old, new)}
        failures = Grader(pack.suite).grade(task_in(pack, "triple"), edits).failures
        assert list(failures) == [f"tests/test_lib.py::test_{test}"]


def test_a_failure_shows_its_whole_statement_and_its_parameters(pack):
    task = task_in(pack, "triple")
    failure = next(iter(task.shown.values()))
    for render in (full_output, brief_output):
        shown = render(pack.repository, {}, failure)
        assert "triple(n)" in shown and '["PARTS"]' in shown and "with n=2, note=None" in shown
    assert (task.difficulty, task_in(pack, "_work").difficulty) == ("medium", "hard")


def test_a_patch_of_a_latin_1_file_applies_and_is_read_back(pack, tmp_path):
    task = task_in(pack, "triple")
    patch, edits = swe_smith.patch_of(task, pack.repository), task.edits(pack.repository)
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=write(tmp_path, FILES), check=True)
    assert (tmp_path / "lib.py").read_text("latin-1") == edits["lib.py"]
    assert swe_smith._edits_of(patch, pack.repository) == edits


def test_without_namespaces_no_task_is_served_that_needs_a_lost_test(pack, tmp_path, monkeypatch):
    monkeypatch.setattr(jail, "has_namespaces", lambda: False)
    game = RepairGame.load([str(pack.folder)])
    narrow = game._referees["pack"]
    assert functions_of(narrow.pack.tasks.values()) == {"triple", "remembered"}
    with pytest.raises(UsageError, match="forbids user namespaces"):
        game.task_named(task_in(pack, "frame").id)
    edits = {"lib.py": SOURCE.replace("text.encode()", "bytes(2)")}
    assert "cannot run here" in narrow.grader.grade(task_in(pack, "triple"), edits).problem
    write_tasks(copy := shutil.copytree(pack.folder, tmp_path / "copy"), [task_in(pack, "frame")])
    with pytest.raises(NeedsNamespaces):
        RepairGame.load([str(copy)])


@pytest.mark.slow
def test_tests_that_mining_lost_are_named_and_a_wider_jail_regains_them(
    python, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(jail, "has_namespaces", lambda: False)
        folder = mined(tmp_path, python)
    dropped = Manifest.read(folder).survey.dropped
    assert {test.rpartition("_")[2] for test in dropped} == {"socket", "pool"}
    assert all("seccomp=unconfined" in why for why in dropped.values())
    assert "frame" not in functions_of(read_tasks(folder, RepairTask))
    with closing(Pool()) as pool:
        (wide := Pack(str(folder), pool)).check()
    assert "tests/test_lib.py::test_socket" in wide.suite.reaching("lib.py::frame")


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ({"pyproject.toml": "[project]\n[dependency-groups]\ndev=[]\ntests=[]"}, ". --group tests"),
        ({"pyproject.toml": "[project.optional-dependencies]\ntest=[]"}, ".[test]"),
        ({"setup.cfg": "[options.extras_require]\ntesting =\n  a", "setup.py": ""}, ".[testing]"),
        ({"setup.py": "", "requirements/test.txt": ""}, ". --requirement requirements/test.txt"),
    ],
)
def test_install_finds_the_declared_dependencies(tmp_path, files, arguments):
    assert declared_requirements(write(tmp_path, files)) == ["--editable", *arguments.split()]


@pytest.mark.slow
def test_install_builds_in_a_copy_and_keeps_the_version_file(cli, tmp_path):
    """It needs a package index."""
    files = {
        "setup.py": "open('calc/_version.py', 'w').write('N = 2')\n"
        "import setuptools; setuptools.setup(name='calc', packages=['calc'])",
        "calc/__init__.py": "from ._version import N\ndef double(x):\n    return x * N\n",
        "test_calc.py": "import calc\ndef test_double(): assert calc.double(3) == 6\n",
    }
    command = ["mine", write(tmp_path / "repo", files), "-o", tmp_path / "pack", "--limit=2"]
    assert "Pass --install" in cli(*command)[2]
    for flags in ([], ["--force"]):
        status, out, err = cli(*command, "--install", "--json", *flags)
        assert status == 0 and json.loads(out)["tasks"] == 2 and "calc/_version.py" in err
    assert sum(path.is_file() for path in (tmp_path / "repo").rglob("*")) == len(files)
    assert RepairGame.load([str(tmp_path / "pack")]).catalog.select()


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's cgroups")
@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}),
        ("1:cpu:/gone", {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}),
    ],
)
def test_cores_are_counted_by_the_cpu_quota(tmp_path, monkeypatch, own, files):
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: range(64))
    write(tmp_path, files | {"own": own})
    assert cores.count_cores(tmp_path, tmp_path / "own") == 1
    assert cores.count_cores(tmp_path / "nothing", tmp_path / "own") == 64


@pytest.mark.slow
def test_a_wait_that_moves_to_another_test_does_not_spoil_the_pack(python, tmp_path):
    tests = """
import time
from calc import double
busy_until = [0]
def request(): time.sleep(max(busy_until[0] - time.monotonic(), 0))
def test_leaves_a_server_busy(): busy_until[0] = time.monotonic() + 3
def test_dropped_for_waiting(): request()
def test_waits_in_its_place(): request()
def test_double(): assert double(3) == 6
"""
    files = {"calc.py": "def double(x):\n    return x * 2\n", "test_calc.py": tests}
    options = MiningOptions(str(python), limit=1, test_seconds=2)
    mine(write(tmp_path / "repo", files), tmp_path / "pack", options)
    with closing(Pool()) as pool:
        (pack := Pack(str(tmp_path / "pack"), pool)).check()
    assert list(pack.suite.survey.dropped) == ["test_calc.py::test_dropped_for_waiting"]


def test_a_failure_that_quotes_half_a_surrogate_pair_is_stored_spelled_out(python, tmp_path):
    tests = "from calc import double\ndef test_double(): assert double(3) == 6, chr(0xDFFF)\n"
    files = {"calc.py": "def double(x):\n    return x * 2\n", "test_calc.py": tests}
    mine(write(tmp_path / "repo", files), tmp_path / "pack", MiningOptions(str(python), limit=1))
    task, *_ = read_tasks(tmp_path / "pack", RepairTask)
    assert r"\udfff" in task.shown["test_calc.py::test_double"].message
