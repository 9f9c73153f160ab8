import json
import shutil
import subprocess
import venv
from collections import Counter

import pytest
from tiny_repo import FILES, site_of, write

from sparring.errors import UsageError
from sparring.server.repos.grading import Grader
from sparring.server.repos.manifest import read_tasks
from sparring.server.repos.mining import filling, pipeline
from sparring.server.repos.mining.planting import Planter
from sparring.server.repos.pack import Pack
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.tasks import RepairTask

PRICES = "src/shop/prices.py"
UNRELIABLE = {
    # As Windows saves it, and with no last line end.
    "calc.py": "\ufeffdef add(a, b):\r\n    return a + b\r\n\r\ndef neg(a):\r\n    return 0 - a",
    "old.py": "print 'hello'\n",
    ".env": "KEY=secret",
    "test_broken.py": "import nowhere\n",
    "test_calc.py": """
import random, time, pytest
from calc import add, neg
seen = []
def test_add(): seen.append(1); assert add(2, 5) == 7
def test_after_add(): assert seen and neg(3) == -3
def test_wrong(): assert add(1, 1) == 3
def test_flaky(): assert random.random() < 0.6
def test_hangs(): time.sleep(100)
def test_skipped(): pytest.skip()
""",
}


def test_a_pack_has_tasks_from_functions_and_methods_and_reasons_for_the_rest(cli, pack):
    status, out, _ = cli("tasks", pack.folder, "--json")
    told = json.loads(out)
    assert status == 0 and 30 <= told["tasks"] <= 42
    assert told["functions"] >= 8 and told["reached"] == 12
    why = {one["name"].partition("::")[2]: one["reason"] for one in told["skipped"]}
    assert why["Bag.__init__"] == "none of the families of bugs has a place in it"
    assert (why["never_tested"], why["assert_same"]) == ("no test reaches it", "only tests use it")
    assert len(told["families"]) >= 6 and "two_files" in told["families"]
    errors = Counter(next(iter(task.shown.values())).error for task in pack.tasks.values())
    assert (
        errors["AssertionError"] + errors["DocTestFailure"] + errors["Failed"]
        > 0.75 * errors.total()
    )
    splits = {(name, task.split) for task in pack.tasks.values() for name in task.functions}
    assert max(Counter(name for name, _ in splits).values()) == 1
    checkout = pack.folder.parent / "checkout"
    assert {p.relative_to(checkout).as_posix() for p in checkout.rglob("*") if p.is_file()} == {
        *FILES
    }


def test_an_edit_runs_only_the_tests_that_it_can_affect(pack):
    def affected(old, new):
        edits = {PRICES: FILES[PRICES].replace(old, new)}
        return {test.rpartition("::")[2] for test in pack.suite.affected(edits)}

    assert affected("cost = 300", "cost = 301") == {"test_shipping"}
    # In the suite's own order, a cache keeps the second test from calling it.
    assert affected('"de": 19', '"de": 18') == {"test_german_tax", "test_german_tax_again"}
    for old, new in [
        ("scale(2)", "scale(3)"),
        ("10**digits", "10 * digits"),
        ("shipping(weight)", "shipping(weight=1)"),
        ("cost = 300", "cost = functools.flag = 300"),
    ]:
        assert len(affected(old, new)) == len(pack.suite.tests)


@pytest.mark.parametrize(
    ("old", "new", "is_right"),
    [
        ("cost = 300", "cost = 100\n        cost *= 3", True),
        ("weight < 10", "weight <= 10", False),
        ("scale(2)", "100", True),
        ("10**digits", "10 * digits", False),
        ("import functools", "import nowhere", False),
    ],
)
def test_the_verdict_is_that_of_a_fresh_pytest(pack, python, tmp_path, old, new, is_right):
    edits = {PRICES: FILES[PRICES].replace(old, new)}
    assert Grader(pack.suite).grade(next(iter(pack.tasks.values())), edits).passed == is_right
    command = [
        python / "bin/python",
        "-m",
        "pytest",
        "-oaddopts=--doctest-modules",
        "-opythonpath=src",
    ]
    fresh = subprocess.run(command, cwd=write(tmp_path, FILES | edits), capture_output=True)
    assert fresh.returncode in ((0,) if is_right else (1, 2))


def test_unreliable_tests_are_dropped_and_a_killed_run_goes_on(cli, python, tmp_path, monkeypatch):
    checkout, out = write(tmp_path / "calc", UNRELIABLE), tmp_path / "pack"
    planted, plant = [], Planter.plant

    def until_killed(self, name, most):
        planted.append(name)
        if len(planted) == 2:
            raise KeyboardInterrupt
        return plant(self, name, most)

    monkeypatch.setattr(Planter, "plant", until_killed)
    monkeypatch.setattr(filling, "CORES", 1)
    with pytest.raises(KeyboardInterrupt):
        pipeline.mine(checkout, out, pipeline.MiningOptions(str(python), 4, test_seconds=0.5))
    assert "is not finished" in cli("tasks", out)[2]
    with (out / pipeline.JOURNAL).open("a") as journal:
        journal.write('{"function": "calc.py::ne')
    command = ["mine", checkout, "-o", out, "--python", python, "--limit=4", "--json"]
    command.append("--test-seconds=0.5")
    status, printed, err = cli(*command)
    told = json.loads(printed)
    assert status == 0 and "Going on after 1" in err and planted[1:] == [planted[1]] * 2
    assert (told["tasks"], told["functions"], told["tests"]) == (4, 2, 2)
    assert "cannot be parsed" in told["skipped"][0]["reason"] and not (out / "repo/.env").exists()
    why = {one["name"].rpartition("::")[2]: one["reason"] for one in told["dropped_tests"]}
    assert "No module named 'nowhere'" in why["test_broken.py"] and "hangs" in why["test_hangs"]
    assert "assert 2 == 3" in why["test_wrong"] and "skipped" in why["test_skipped"]
    assert "test_flaky" in why

    assert cli("tasks", out, "--export", tmp_path / "rows.jsonl")[0] == 0
    for line in (tmp_path / "rows.jsonl").read_text().splitlines():
        patch = json.loads(line)["patch"].encode()
        subprocess.run(["git", "apply", "--check"], input=patch, cwd=checkout, check=True)
    (checkout / "old.py").unlink()
    assert "belongs to another job: files was" in cli(*command)[2]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"calc.py": "x = 1"}, "finds no tests"),
        ({"test_a.py": "import nowhere"}, "test_a.py: it does not import: ModuleNotFoundError"),
        ({"conftest.py": "import nowhere"}, "No module named 'nowhere'"),
    ],
)
def test_a_repository_that_cannot_be_mined_is_told_why(cli, python, tmp_path, files, cause):
    checkout = write(tmp_path / "repo", files)
    status, _, err = cli("mine", checkout, "-o", tmp_path / "pack", "--python", python)
    assert status == 2 and cause in err and not list((tmp_path / "pack").iterdir())


def test_wrong_arguments_are_named(cli, tmp_path):
    checkout = write(tmp_path / "repo")
    venv.create(tmp_path / "bare", symlinks=True)
    for arguments, cause in [
        (
            [checkout, "-o", tmp_path / "a", "--python", tmp_path / "bare"],
            "pytest 7 or later is not",
        ),
        ([checkout, "-o", tmp_path / "a", "--python", "no-such-python"], "is not a Python"),
        ([tmp_path / "nothing", "-o", tmp_path / "a"], "is not a folder"),
        ([checkout, "-o", checkout], "a folder of its own"),
        ([checkout, "-o", tmp_path / "bare", "--force"], "is not empty, and is not a pack"),
    ]:
        status, _, err = cli("mine", *arguments)
        assert status == 2 and cause in err


def test_a_pack_can_be_moved_but_is_refused_where_its_tests_fail(pack_folder, python, tmp_path):
    moved, pool = shutil.copytree(pack_folder, tmp_path / "moved"), Pool()
    own = shutil.copytree(python, moved / ".venv", symlinks=True)
    write(moved / "repo", {".DS_Store": "", ".pytest_cache/README.md": ""})
    pack = Pack(f"{moved}#test", pool)
    pack.check()
    assert {task.split for task in pack.tasks.values()} == {"test"}
    pool.close()
    (site_of(own) / "other.pth").write_text("import asyncio; asyncio.run = None")
    with pytest.raises(UsageError, match=r"no longer passes its tests .*test_total fails"):
        Pack(str(moved), pool).check()
    pool.close()
    (moved / "repo" / PRICES).write_text("")
    with pytest.raises(UsageError, match="has changed since it was mined"):
        Pack(str(moved), pool)
    (moved / "sparring-pack.json").write_text('{"format_version": 99}')
    with pytest.raises(UsageError, match="has format 99: upgrade"):
        Pack(str(moved), pool)


def test_rows_go_out_and_come_back_in(cli, pack, python, tmp_path):
    small = shutil.copytree(pack.folder, tmp_path / "small")
    tasks = [t for t in pack.tasks.values() if f"{PRICES}::scale" not in t.functions][-4:]
    (small / "tasks.jsonl").write_text("\n".join(task.model_dump_json() for task in tasks))
    path = tmp_path / "rows.jsonl"
    assert cli("tasks", small, "--export", path)[0] == 0
    rows = list(map(json.loads, path.read_text().splitlines()))
    for task, row in zip(tasks, rows, strict=True):
        assert {*task.failing} <= {*row["FAIL_TO_PASS"]}
        assert sorted(row["FAIL_TO_PASS"] + row["PASS_TO_PASS"]) == sorted(pack.suite.tests)
    rows[0]["FAIL_TO_PASS"] = json.dumps(rows[0]["FAIL_TO_PASS"])

    def patch(file, old, new):
        return {"patch": f"--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-{old}\n+{new}\n"}

    rows += [
        patch(PRICES, "CENTS = scale(2)", "CENTS = scale(1)"),
        patch(PRICES, "not there", "x"),
        patch(PRICES, "    return price * 2", "    return price"),
        patch("tests/test_cart.py", "import asyncio", "pass"),
        {"patch": "hello"},
    ]
    path.write_text("".join(json.dumps(row) + "\r\n" for row in rows), encoding="utf-8-sig")
    checkout, out = pack.folder.parent / "checkout", tmp_path / "imported"
    printed = cli("mine", checkout, "-o", out, "--python", python, "--import", path, "--json")[1]
    assert [task.hunks for task in read_tasks(out, RepairTask)[:4]] == [
        task.hunks for task in tasks
    ]
    assert json.loads(printed)["tasks"] == 5
    causes = ["does not apply", "pass every test", "is a test", "not a unified diff"]
    for cause, skipped in zip(causes, json.loads(printed)["skipped"], strict=True):
        assert cause in skipped["reason"]


def test_deploy_uploads_a_pack(cli, pack_folder):
    plan = json.loads(
        cli("deploy", "a/b", "--tasks", f"{pack_folder}#train", "--dry-run", "--json")[1]
    )
    assert plan["variables"] == {"SPARRING_TASKS": "tasks/shop#train"}
    assert {f"tasks/shop/{name}" for name in ("tasks.jsonl", f"repo/{PRICES}")} < {*plan["files"]}


def test_tasks_gives_true_reasons_and_points_to_mine(cli, tmp_path):
    module = '''
from .cart import Cart
def apply(f, x):
    """>>> apply(abs, -1)"""
    return f(x)
def size(items):
    """>>> size(numbers)"""
    return len(items)
def room(limit):
    return Cart(limit).room
'''
    write(tmp_path, {"more.py": module, "cart.py": FILES["src/shop/cart.py"]})
    _, out, err = cli("tasks", tmp_path, "--json")
    why = {one["task_id"]: one["reason"] for one in json.loads(out)["skipped"]}
    assert "pass functions" in why["more/apply"] and "set outside the call" in why["more/size"]
    assert "could not be loaded" in why["more/room"]
    assert json.loads(out)["methods"] == 5 and "sparring mine" in err
