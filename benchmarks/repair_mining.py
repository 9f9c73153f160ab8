"""Mines clones of ten well-known packages, each with one command, beside a plain pytest.

    python benchmarks/repair_mining.py CLONES PACKS [NAME ...] [--FLAG=VALUE ...]

CLONES holds a git clone of each, under the names in SETTINGS. PACKS gets the packs, which
repair_grading.py reads. It exits with 1 if a target is missed. It needs user namespaces.
Flags go to `sparring mine`, and the plain pytest gets the same `--pytest-args`.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from sparring.server.repos.manifest import Manifest
from sparring.server.repos.repository import Edits

SETTINGS = {
    "markupsafe": [],
    "pluggy": [],
    "flask": [],
    "click": [],
    "requests": [],
    "einops": ["--with=numpy", "--env=EINOPS_TEST_BACKENDS=numpy"],
    "django-filter": ["--with=pytest-django", "--env=DJANGO_SETTINGS_MODULE=tests.settings"],
    "attrs": [],
    "httpx": [],
    "joblib": ["--test-seconds=20"],
}
_TASKS, _LEAST_KEPT, _SUITES_OF_CPU, _LEAST_CPU_SECONDS = 200, 0.98, 15, 60
_PLUGIN = """
import os
PATH = os.environ["OUTCOMES"]  # A test may clear the environment.
NEEDED = set(open(PATH + ".needed").read().splitlines())
def pytest_runtest_logreport(report):
    if report.failed or (report.when == "call" and report.passed):
        with open(PATH, "a") as file:
            print(report.outcome, report.nodeid, file=file)
    if report.failed and report.nodeid in NEEDED:
        os._exit(1)
"""
_WITH_LOOPBACK = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
os.execv(sys.argv[1], sys.argv[1:])
"""


def children_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


class PlainPytest:
    """`python -m pytest` in a copy of the clone, with warm caches and no outside network."""

    def __init__(self, clone: Path, pack: Path) -> None:
        self._home, self._pack, manifest = TemporaryDirectory(), pack, Manifest.read(pack)
        self._copy, self._outcomes = Path(self._home.name, "repo"), Path(self._home.name, "log")
        shutil.copytree(clone, self._copy, ignore=shutil.ignore_patterns(".git"))
        shutil.copytree(pack / "repo", self._copy, dirs_exist_ok=True)  # With what the build made.
        Path(self._home.name, "outcomes.py").write_text(_PLUGIN)
        paths = [self._home.name, str(self._copy / "src"), str(self._copy)]
        self._variables = manifest.variables | {
            "PYTHONPATH": os.pathsep.join(paths),
            "PATH": f"{pack}/.venv/bin:/usr/bin:/bin",
            "OUTCOMES": str(self._outcomes),
            "LANG": "C.UTF-8",
        }
        self._selection = manifest.pytest_args
        self.run({}, ["--collect-only"])

    def run(
        self,
        edits: Edits,
        arguments: Iterable[str],
        seconds: float = 3600,
        needed: Iterable[str] = (),
    ) -> set[str]:
        """The tests that pass. It stops when one of those `needed` fails."""
        self._outcomes.with_suffix(".needed").write_text("\n".join(needed))
        self._outcomes.write_text("")
        for file, text in edits.items():
            (self._copy / file).write_text(text)
        self._remove_bytecode(edits)
        confined = ["unshare", "-rnpf", "--mount-proc", "--kill-child", sys.executable, "-IS"]
        pytest = [f"{self._pack}/.venv/bin/python", "-m", "pytest", "-poutcomes", "-q", "--tb=no"]
        limited = ["/usr/bin/timeout", "--signal=KILL", f"{seconds:.0f}", *pytest]
        subprocess.run(
            [
                *confined,
                "-c",
                _WITH_LOOPBACK,
                *limited,
                "--continue-on-collection-errors",
                *self._selection,
                *arguments,
            ],
            cwd=self._copy,
            env=self._variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (4 << 30,) * 2),
        )
        for file in edits:
            shutil.copyfile(self._pack / "repo" / file, self._copy / file)
        self._remove_bytecode(edits)
        rows = [line.partition(" ")[::2] for line in self._outcomes.read_text().splitlines()]
        return {test for _, test in rows} - {test for outcome, test in rows if outcome == "failed"}

    def _remove_bytecode(self, files: Iterable[str]) -> None:
        for path in (self._copy / file for file in files):
            for compiled in path.parent.glob(f"__pycache__/{path.stem}.*"):
                compiled.unlink()


def mine(clone: Path, pack: Path, flags: list[str]) -> dict[str, float]:
    command = [sys.executable, "-m", "sparring.cli", "mine", str(clone), "-o", str(pack), "--json"]
    command += ["--install", f"--limit={_TASKS}", "--force", *SETTINGS[clone.name], *flags]
    started, cpu, installing = time.monotonic(), children_cpu_seconds(), 0.0
    with TemporaryDirectory() as home, open(f"{home}/out", "w+") as out:
        with subprocess.Popen(command, stdout=out, stderr=subprocess.PIPE, text=True) as process:
            for line in process.stderr or ():
                used = psutil.Process(process.pid).cpu_times()
                if line.strip() == "Running the tests":  # No worker has ended yet.
                    installing = used.children_user + used.children_system
                print(f"  {line.rstrip()}", file=sys.stderr, flush=True)
        out.seek(0)
        counts = json.load(out)
    return {
        **{key: counts[key] for key in ("tasks", "functions", "reached", "tried", "tests")},
        "install_cpu": round(installing),
        "mining_cpu": round(children_cpu_seconds() - cpu - installing),
        "seconds": round(time.monotonic() - started),
    }


def measure(clone: Path, pack: Path, flags: list[str]) -> bool:
    row = mine(clone, pack, flags)
    plain, cpu = PlainPytest(clone, pack), children_cpu_seconds()
    passing = plain.run({}, [])
    cpu = children_cpu_seconds() - cpu
    survey = Manifest.read(pack).survey
    assert survey is not None
    lost = passing - {test.id for test in survey.tests}
    allowed = max(_SUITES_OF_CPU * cpu, _LEAST_CPU_SECONDS)
    row |= {"plain_tests": len(passing), "lost": len(lost), "plain_cpu": round(cpu, 1)}
    commit = subprocess.check_output(["git", "-C", clone, "log", "-1", "--format=%h"], text=True)
    print(clone.name, commit.strip(), json.dumps(row | {"allowed_cpu": round(allowed)}), flush=True)
    for test in sorted(lost)[:10]:
        print(f"  Lost {test}: {survey.dropped.get(test, 'it has another id')}", flush=True)
    keeps_enough = len(lost) <= (1 - _LEAST_KEPT) * len(passing)
    return row["tasks"] > 0 and keeps_enough and row["mining_cpu"] <= allowed


if __name__ == "__main__":
    clones, packs = (Path(argument).absolute() for argument in sys.argv[1:3])
    flags = [argument for argument in sys.argv[3:] if argument.startswith("--")]
    names = [argument for argument in sys.argv[3:] if argument not in flags]
    met = [measure(clones / name, packs / name, flags) for name in names or SETTINGS]
    sys.exit(not all(met))
