"""The verifier of an exported task. It runs in the task's image, which has no Sparring.

It copies the solver's source into a fresh folder, lays the hidden tests over it, and writes a
reward of 1 if every listed test passes.
"""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

_NEVER_SOURCE = re.compile(
    r"(^|/)(\.|(tests?|__pycache__)/|test_|(conftest|sitecustomize|usercustomize|setup)\.py$)"
    r"|_test\.py$|\.(pyc|pyo|so|pyd|pth)$"
)
_RUN_TESTS = """
import json, os, sys
rules = json.load(sys.stdin)
wanted, passed, failed = set(rules["tests"]), set(), set()
name = lambda item: item.nodeid.replace(os.getcwd() + os.sep, "")
class Judge:
    def pytest_addoption(self, parser):
        for option in rules["ignored_options"]:
            parser.getgroup("ignored")._addoption(option, nargs="?", dest="ignored_option")
        for switch in rules["ignored_switches"]:
            parser.addoption(switch, action="store_true", dest="ignored_switch")
    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if name(item) in wanted]
    def pytest_runtest_logreport(self, report):
        if report.failed or (report.when == "call" and report.passed):
            (failed if report.failed else passed).add(name(report))
import pytest
pytest.main(sys.argv[2:], [Judge()])
with open(sys.argv[1], "w") as file:
    json.dump(sorted(passed - failed), file)
"""


def _counts(name: str, rules: dict[str, Any]) -> bool:
    """A new top-level module counts too, unless it would take the place of an installed one."""
    if name in rules["source"] or _NEVER_SOURCE.search(name):
        return name in rules["source"]
    if any(f"{name}/".startswith(f"{root}/") for root in rules["roots"]):
        return True
    module = re.sub(r"^(src|lib)/", "", name).partition("/")[0].removesuffix(".py")
    return name.endswith(".py") and module.isidentifier() and not importlib.util.find_spec(module)


def _passing(app: Path, own: Path, rules: dict[str, Any], scratch: Path) -> set[str]:
    copy, results = scratch / "repo", scratch / "passed.json"
    for path in app.rglob("*"):
        name = path.relative_to(app).as_posix()
        if path.is_file() and path.resolve() == path and _counts(name, rules):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy / name)
    shutil.copytree(own / "hidden", copy, dirs_exist_ok=True)
    search_path = os.pathsep.join(str(copy / root) for root in rules["import_roots"])
    fixed = {"PYTHONPATH": search_path, "PYTHONHASHSEED": "0", "TZ": "UTC", "PYTEST_ADDOPTS": ""}
    arguments = [
        *rules["pytest_args"],
        "-q",
        "--rootdir=.",
        "-orequired_plugins=",
        "--continue-on-collection-errors",
    ]
    subprocess.run(
        [sys.executable, "-c", _RUN_TESTS, results, *arguments],
        input=json.dumps(rules).encode(),
        cwd=copy,
        env=os.environ | fixed | rules["variables"],
    )
    return set(json.loads(results.read_text())) if results.exists() else set()


def main(app: Path, logs: Path) -> None:
    own = Path(__file__).resolve().parent
    rules = json.loads((own / "rules.json").read_text())
    logs.mkdir(parents=True, exist_ok=True)
    (logs / "reward.txt").write_text("0\n")
    with tempfile.TemporaryDirectory() as scratch:
        passing = _passing(app.resolve(), own, rules, Path(scratch).resolve())
    failing = [test for test in rules["tests"] if test not in passing]
    print(f"{len(failing)} of {len(rules['tests'])} tests did not pass.", *failing[:20], sep="\n")
    (logs / "reward.txt").write_text("0\n" if failing else "1\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
