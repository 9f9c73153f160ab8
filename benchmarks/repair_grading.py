"""Repair's grader beside a fresh pytest, on the packs that repair_mining.py leaves in FOLDER.

    python benchmarks/repair_grading.py FOLDER [speed] [agreement] [memory] [mutmut]

It exits with 1 if a target is missed.
"""

import asyncio
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable
from itertools import cycle, islice
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

import repair_mining
import serving
from load import footprint
from repair_edits import sampled_edits, with_a_comment
from websockets.asyncio.client import connect

from sparring.server.games.repair.game import RepairGame
from sparring.server.games.repair.players import edit_towards
from sparring.server.games.session import Session
from sparring.server.repos.grading import grade
from sparring.server.repos.pack import Pack
from sparring.server.repos.repository import Edits
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.screening import objection
from sparring.server.sandbox import jail

# In the order of RELEASES. A slow suite gets fewer, since each edit costs a whole run of it.
_EDITS = (40, 10, 30, 30, 35, 16, 35, 4)
_FIXES, _EPISODES = 11, 64
_MUTMUT, _MUTMUT_PACKAGE = "mutmut==3.8.1", "parse"
# Two of the packages name pytest-cov's options. To measure coverage would slow pytest unfairly.
_NO_COVERAGE = """
def pytest_addoption(parser):
    for name in ("--cov", "--cov-report"):
        parser.addoption(name)
    for name in ("--cov-append", "--cov-branch", "--no-cov-on-fail"):
        parser.addoption(name, action="store_true")
"""


class FreshPytest:
    """Plain `python -m pytest`, unconfined, in a copy of the release. Its caches are warm."""

    def __init__(self, folder: Path, pack: Pack) -> None:
        self._home, self._repository = TemporaryDirectory(), pack.repository
        self._copy = Path(self._home.name, "repo")
        shutil.copytree(repair_mining.release(folder, pack.name), self._copy)
        Path(self._home.name, "no_coverage.py").write_text(_NO_COVERAGE)
        self._command = [str(repair_mining.environment(folder)), "-m", "pytest", "-pno_coverage"]
        self.passes({}, ["--collect-only"])

    def passes(self, edits: Edits, arguments: Iterable[str], seconds: float = 600) -> bool:
        for file, text in edits.items():
            (self._copy / file).write_text(text)
            for compiled in (self._copy / file).parent.glob(f"__pycache__/{Path(file).stem}.*"):
                compiled.unlink()
        paths = [self._home.name, str(self._copy / "src"), str(self._copy)]
        try:
            return not subprocess.run(
                [*self._command, "-qx", *arguments],
                cwd=self._copy,
                env={"PYTHONPATH": os.pathsep.join(paths), "PATH": os.environ["PATH"]}
                | {"PYTHONDONTWRITEBYTECODE": "1" * bool(edits)},
                capture_output=True,
                timeout=seconds,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (4 << 30,) * 2),
            ).returncode
        except subprocess.TimeoutExpired:
            return False
        finally:
            for file in edits:
                (self._copy / file).write_text(self._repository.sources[file].text)


def speed(folder: Path) -> bool:
    """A right fix that no cache has seen: its edits, their screening and the submission."""
    assert jail.is_available()
    ratios = []
    for name in repair_mining.RELEASES:
        pack = Pack(str(folder / "packs" / name), pool := Pool())
        game, fresh, times = RepairGame([pack]), FreshPytest(folder, pack), []
        pack.suite.run({}, [])
        for task in Random(0).sample(list(pack.tasks.values()), _FIXES):
            session = Session(game, {"task_id": f"{name}/{task.id}"})
            bug, fix = task.edits(pack.repository), with_a_comment(pack, task)
            replies = [*(edit_towards(file, bug[file], fix[file]) for file in bug), "SUBMIT"]
            started = time.perf_counter()
            for reply in replies:
                session.step(reply)
            graded = time.perf_counter()
            tests = pack.suite.job({*task.failing, *pack.suite.affected(fix, task.functions)}).tests
            assert fresh.passes({}, tests) and session.match.outcome == "fixed", task.id
            times.append((graded - started, time.perf_counter() - graded, len(tests)))
        ours, theirs, count = map(median, zip(*times, strict=True))
        ratios.append(median(fresh_seconds / own for own, fresh_seconds, _ in times))
        milliseconds = f"{ours * 1e3:.0f} ms, and fresh {theirs * 1e3:.0f}"
        print(f"{name}: {count} tests in {milliseconds}: {ratios[-1]:.1f} times as fast")
        pool.close()
    print(f"Median: {median(ratios):.1f} times as fast. The target is 8.")
    return median(ratios) >= 8


def agreement(folder: Path) -> bool:
    tally = Counter[tuple[str, bool, bool]]()
    for name, count in zip(repair_mining.RELEASES, _EDITS, strict=True):
        pack = Pack(str(folder / "packs" / name), pool := Pool())
        fresh, seconds = (
            FreshPytest(folder, pack),
            30 + 20 * sum(t.seconds for t in pack.suite.tests.values()),
        )
        for kind, task, edits in islice(sampled_edits(pack, Random(0)), count):
            is_refused = objection(pack.repository, task.edits(pack.repository), edits, "")
            ours = not is_refused and grade(pack.suite, task, edits).passed
            theirs = fresh.passes(edits, [], seconds)
            tally[kind, ours, theirs] += 1
            if ours != theirs:
                print(f"{name}/{task.id}, {kind}: we say {ours}, and pytest {theirs}")
        print(f"{name}: {tally.total()} edits so far")
        pool.close()
    for (kind, ours, theirs), count in sorted(tally.items()):
        print(f"{count:4} {kind}: passes here {ours}, and in a fresh pytest {theirs}")
    agreed = sum(count for (_, ours, theirs), count in tally.items() if ours == theirs)
    print(f"{agreed} of {tally.total()} verdicts agree.")
    return agreed == tally.total()


async def _play_at_once(url: str, pid: int, episodes: list[tuple[str, list[str]]]) -> float:
    """Every episode is open before any moves. Gives the peak, in megabytes."""
    everyone = asyncio.Barrier(len(episodes))

    async def play(task_id: str, replies: list[str]) -> None:
        address = f"{url.replace('http', 'ws', 1)}/repair/ws"
        async with connect(address, proxy=None, open_timeout=60, ping_interval=None) as socket:
            await socket.send(serving.reset_message(task_id=task_id))
            await socket.recv()
            await everyone.wait()
            for reply in replies:
                await socket.send(serving.step_message(reply))
                answer = json.loads(await socket.recv())
            assert answer["data"]["observation"]["outcome"] == "fixed", task_id

    playing, peak = asyncio.gather(*(play(*episode) for episode in episodes)), 0.0
    while not playing.done():
        peak = max(peak, (await asyncio.to_thread(footprint, pid))[0])
        await asyncio.sleep(0.3)
    await playing
    return peak


def memory(folder: Path) -> bool:
    """One server, with its UI, and all the packs."""
    packs = [Pack(str(folder / "packs" / name), Pool()) for name in repair_mining.RELEASES]
    episodes, rng = [], Random(0)
    for pack in islice(cycle(packs), _EPISODES):
        task = rng.choice(list(pack.tasks.values()))
        bug, fix = task.edits(pack.repository), with_a_comment(pack, task)
        edits = [edit_towards(file, bug[file], fix[file]) for file in bug]
        episodes.append((f"{pack.name}/{task.id}", [*edits, "TEST", "SUBMIT"]))
    with serving.server(*(f"--tasks={pack.folder}" for pack in packs)) as (url, pid):
        peak = asyncio.run(_play_at_once(url, pid, episodes))
    print(f"{_EPISODES} episodes at once: {peak:.0f} MB at the peak. The target is 2,048.")
    return peak <= 2048


def mutmut(folder: Path) -> bool:
    """Each is timed from its start to its end, on all the cores."""
    peer = folder / "mutmut"
    if not peer.exists():
        subprocess.run([sys.executable, "-m", "venv", peer], check=True)
        subprocess.run([peer / "bin/pip", "install", "--quiet", _MUTMUT], check=True)
    with TemporaryDirectory() as home:
        copy = shutil.copytree(repair_mining.release(folder, _MUTMUT_PACKAGE), Path(home, "repo"))
        # Its settings would have mutmut measure coverage for each mutant.
        (copy / "pyproject.toml").write_text(
            f"[tool.mutmut]\nsource_paths = ['{_MUTMUT_PACKAGE}']\n"
        )
        started, cpu = time.monotonic(), repair_mining.children_cpu_seconds()
        subprocess.run([peer / "bin/mutmut", "run"], cwd=copy, capture_output=True, check=True)
        seconds, cpu = time.monotonic() - started, repair_mining.children_cpu_seconds() - cpu
        results = subprocess.check_output([peer / "bin/mutmut", "results", "--all=true"], cwd=copy)
    judged = len(re.findall(rb": (?:killed|survived|timeout|suspicious|segfault)", results))
    ours = repair_mining.mine(folder, _MUTMUT_PACKAGE)
    rates = judged / seconds, ours["tried"] / ours["seconds"]
    print(
        f"mutmut: {judged} mutants in {seconds:.0f} s ({cpu:.0f} s of CPU), {rates[0]:.1f} a second"
    )
    print(f"sparring mine: {ours}, {rates[1]:.1f} a second")
    return bool(rates[1] > rates[0])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, agreement, memory, mutmut)}
    met = []
    for part in sys.argv[2:] or parts:
        met.append(parts[part](Path(sys.argv[1]).absolute()))
        print(f"The load average is {os.getloadavg()[0]:.1f}.")
    sys.exit(not all(met))
