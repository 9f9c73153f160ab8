"""Mines the source releases of eight packages, and prints each one's yield and time.

    python benchmarks/repair_mining.py FOLDER [PACKAGE ...]

FOLDER gets the releases, an environment that has only pytest, and the packs. The other repair
benchmarks read them there.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tarfile
import time
from pathlib import Path

RELEASES = {
    "toolz": "1.2.0",
    "sqlparse": "0.6.1",
    "semver": "3.2.2",
    "cachetools": "8.0.5",
    "parse": "1.22.4",
    "tabulate": "0.10.0",
    "schema": "0.7.8",
    "more-itertools": "11.2.1",
}


def environment(folder: Path) -> Path:
    python = folder / "env" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "pytest"], check=True)
    return python


def release(folder: Path, name: str) -> Path:
    stem = f"{name.replace('-', '_')}-{RELEASES[name]}"
    if not (folder / "src" / stem).exists():
        wanted = ["--no-deps", "--no-binary", name, f"{name}=={RELEASES[name]}"]
        pip = [environment(folder), "-m", "pip", "download", "--quiet", "--dest", folder]
        subprocess.run([*map(str, pip), *wanted], check=True)
        with tarfile.open(folder / f"{stem}.tar.gz") as archive:
            archive.extractall(folder / "src", filter="data")
    return folder / "src" / stem


def children_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def mine(folder: Path, name: str) -> dict[str, float]:
    command = [sys.executable, "-m", "sparring.cli", "mine", str(release(folder, name)), "--json"]
    command += ["-o", str(folder / "packs" / name), "--python", str(environment(folder)), "--force"]
    started, cpu = time.monotonic(), children_cpu_seconds()
    counts = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return {
        # A bug in two files is left out, so that no function counts more than 10 times.
        "tasks": counts["tasks"] - counts["families"].get("two_files", 0),
        **{key: counts[key] for key in ("functions", "reached", "tried", "tests")},
        "seconds": round(time.monotonic() - started),
        "cpu_seconds": round(children_cpu_seconds() - cpu),
        "load": round(os.getloadavg()[0], 1),
    }


def main(folder: Path, names: list[str]) -> None:
    rows = []
    for name in names:
        rows.append(mine(folder, name))
        print(name, json.dumps(rows[-1]), flush=True)
    tasks, functions, reached = (
        sum(r[key] for r in rows) for key in ("tasks", "functions", "reached")
    )
    print(
        f"{tasks:,} tasks, from {functions:,} of {reached:,} functions ({functions / reached:.0%})."
        f" The median package took {statistics.median(row['seconds'] for row in rows):.0f} s."
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:] or list(RELEASES))
