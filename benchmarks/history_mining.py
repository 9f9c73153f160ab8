"""Mines the history of clones that you supply, each with one command, and says what it cost.

    python benchmarks/history_mining.py CLONES PACKS [NAME[:COMMITS] ...]

CLONES holds a git clone of each, under the names in COMMITS. PACKS gets the packs, which
history_grading.py reads. CPU time includes the install. It exits with 1 if a target is missed.
"""

import json
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from repair_mining import children_cpu_seconds

from sparring.server.repos.history.tasks import HistoryTask
from sparring.server.repos.manifest import read_tasks

# click's are those of three years.
COMMITS = {"click": 408, "sqlparse": 300, "schema": 150, "tomlkit": 60}
COMMITS |= {"parse": 100, "funcy": 250, "voluptuous": 200, "tinydb": 200}
# What their older tests need, and the newest tree no longer declares.
_FLAGS = {
    "voluptuous": ["--with=pynose", "--pytest-args=-o python_files=tests.py"],
    "schema": ["--with=mock"],
}
_LEAST_TASKS, _MOST_CPU_SECONDS, _MOST_CLONES_OF_SIZE = 300, 15, 3


def _megabytes(paths: Iterable[Path]) -> float:
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e6


def _clone_megabytes(clone: Path) -> float:
    """Of a new clone of its one branch, which is the smallest that a user could have."""
    with TemporaryDirectory() as home:
        command = ["git", "clone", "--quiet", "--single-branch", "--no-tags", clone.as_uri(), home]
        subprocess.run(command, check=True, capture_output=True)
        return _megabytes(Path(home).rglob("*"))


def mine(clone: Path, pack: Path, commits: int) -> dict[str, float]:
    command = [sys.executable, "-m", "sparring.cli", "mine", str(clone), "-o", str(pack), "--json"]
    command += ["--install", f"--history={commits}", "--force", *_FLAGS.get(clone.name, ())]
    cpu = children_cpu_seconds()
    counts = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    cpu = children_cpu_seconds() - cpu
    row = {
        "commits": counts["tried"],
        "tasks": counts["tasks"],
        "cpu_per_task": round(cpu / max(counts["tasks"], 1), 1),
        "pack_mb": round(_megabytes(pack.iterdir()), 2),
        "environment_mb": round(_megabytes(pack.glob(".venv/lib/**/*"))),
        "clone_mb": round(_clone_megabytes(clone), 1),
    }
    dates = sorted(task.date for task in read_tasks(pack, HistoryTask))
    print(clone.name, json.dumps(row), "from", *dates[:1], "to", *dates[-1:], flush=True)
    reasons = Counter(one["reason"][:110] for one in counts["skipped"])
    for reason, count in reasons.most_common(8):
        print(f"  {count} dropped: {reason}", flush=True)
    return row


def main(clones: Path, packs: Path, names: list[str]) -> bool:
    asked = (name.partition(":") for name in names or COMMITS)
    rows = [mine(clones / name, packs / name, int(n or COMMITS[name])) for name, _, n in asked]
    tasks, cpu = sum(row["tasks"] for row in rows), median(row["cpu_per_task"] for row in rows)
    largest = max(row["pack_mb"] / row["clone_mb"] for row in rows)
    print(f"{tasks} tasks, at a median of {cpu} CPU s. The largest pack is {largest:.2f} clones.")
    return tasks >= _LEAST_TASKS and cpu <= _MOST_CPU_SECONDS and largest < _MOST_CLONES_OF_SIZE


if __name__ == "__main__":
    folders = (Path(path).resolve() for path in sys.argv[1:3])
    sys.exit(not main(next(folders), next(folders), sys.argv[3:]))
