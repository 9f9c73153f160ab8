"""Repair's grader beside a plain pytest, on the packs that repair_mining.py has made.

    python benchmarks/repair_grading.py CLONES PACKS [speed] [agreement] [memory] [NAME ...]

It exits with 1 if a target is missed.
"""

import ast
import asyncio
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from random import Random
from statistics import median

import serving
from load import footprint
from repair_mining import SETTINGS, PlainPytest
from websockets.asyncio.client import connect

from sparring.server.games.repair.game import RepairGame
from sparring.server.games.repair.teaching import edit_towards
from sparring.server.games.session import Session
from sparring.server.repos.grading import BUG_REMAINS, Grader
from sparring.server.repos.mining.bugs import candidates
from sparring.server.repos.pack import Pack
from sparring.server.repos.repository import Edits
from sparring.server.repos.running.runner import Pool
from sparring.server.repos.sources import Function
from sparring.server.repos.splicing import plain_tree, with_body_of
from sparring.server.repos.tasks import RepairTask

_FIXES, _EPISODES = 7, 64
# A right edit costs a whole run of the suite, so slow suites get fewer.
_EDITS = {
    "markupsafe": 112,
    "pluggy": 88,
    "einops": 32,
    "flask": 24,
    "django-filter": 14,
    "click": 8,
    "requests": 6,
    "httpx": 6,
    "attrs": 5,
    "joblib": 5,
}
_KINDS = (
    "the fix",
    "another edit of the function",
    "the fix, reformatted",
    "the fix, and an edit elsewhere",
    "another edit of the function",
    "the bug",
    "the fix, and an edit elsewhere",
    "the fix, and an edit at the top level",
)


def _with(pack: Pack, function: Function, code: str) -> Edits:
    return {function.file: pack.repository.sources[function.file].with_code(function, code)}


def with_a_comment(pack: Pack, task: RepairTask) -> Edits:
    """The right fix, in a form that is not the original's own text."""
    functions = (pack.repository.functions[name] for name in task.functions)
    each = (_with(pack, one, f"{one.snippet.code.rstrip()}  # Fixed.\n") for one in functions)
    return {file: text for edits in each for file, text in edits.items()}


def _mutated(pack: Pack, function: Function, rng: Random) -> Edits:
    """Mining has not chosen it, so it may well pass."""
    bug = next(candidates(function.snippet, rng), None)
    return _with(pack, function, bug.code) if bug else {}


def _at_the_top_level(pack: Pack, function: Function, rng: Random) -> Edits:
    """One of the file's assignments or imports is taken out."""
    source = pack.repository.sources[function.file]
    kinds = ast.Assign | ast.Import | ast.ImportFrom
    found = [node for node in ast.parse(source.text).body if isinstance(node, kinds)]
    lines = list(source.lines)
    for node in rng.sample(found, min(1, len(found))):
        del lines[node.lineno - 1 : node.end_lineno]
    return {function.file: "".join(lines)}


def sampled_edits(pack: Pack, rng: Random) -> Iterator[tuple[str, RepairTask, Edits]]:
    repository = pack.repository
    functions = [
        f for name, f in repository.functions.items() if name not in repository.test_functions
    ]
    for kind in cycle(_KINDS):
        task = rng.choice(list(pack.tasks.values()))
        function = pack.repository.functions[task.functions[0]]
        edits = with_a_comment(pack, task)
        if kind == "the bug":
            edits = task.edits(pack.repository)
        elif kind == "the fix, reformatted":
            edits = _with(
                pack, function, with_body_of(function.snippet, plain_tree(function.snippet))
            )
        elif kind == "another edit of the function":
            edits = _mutated(pack, function, rng)
        elif kind == "the fix, and an edit elsewhere":
            edits = {**edits, **_mutated(pack, rng.choice(functions), rng)}
        elif kind != "the fix":
            edits = _at_the_top_level(pack, function, rng)
        yield kind, task, edits


def _packs(folder: Path) -> Iterator[Pack]:
    for name in [word for word in sys.argv[3:] if word in SETTINGS] or SETTINGS:
        if (folder / name / "tasks.jsonl").exists():
            with closing(Pool()) as pool:
                yield Pack(str(folder / name), pool)


def speed(clones: Path, folder: Path) -> bool:
    """A right fix that no cache has seen, from its edits to the verdict, with a fork waiting."""
    ratios = []
    for pack in _packs(folder):
        game, plain, times = RepairGame([pack]), PlainPytest(clones / pack.name, pack.folder), []
        pack.suite.run({}, [])
        for task in Random(0).sample(list(pack.tasks.values()), _FIXES):
            session = Session(game, {"task_id": f"{pack.name}/{task.id}"})
            bug, fix = task.edits(pack.repository), with_a_comment(pack, task)
            replies = [*(edit_towards(file, bug[file], fix[file]) for file in bug), "SUBMIT"]
            started = time.perf_counter()
            for reply in replies:
                session.step(reply)
            graded = time.perf_counter()
            tests = pack.suite.job({*task.failing, *pack.suite.affected(fix, task.functions)}).tests
            plain.run({}, [] if len(tests) == len(pack.suite.tests) else tests)
            assert session.match.outcome == "fixed", task.id
            times.append((graded - started, time.perf_counter() - graded, len(tests)))
        ours, theirs, count = map(median, zip(*times, strict=True))
        own = [plain_seconds / seconds for seconds, plain_seconds, _ in times]
        milliseconds = f"{ours * 1e3:.0f} ms, and plain {theirs * 1e3:.0f}"
        print(f"{pack.name}: {count} tests in {milliseconds}: {median(own):.1f} times", flush=True)
        ratios += own
    print(f"The median fix is graded {median(ratios):.1f} times as fast. The target is 10.")
    return median(ratios) >= 10


def agreement(clones: Path, folder: Path) -> bool:
    """A plain pytest passes an edit if every test that passed before still does."""
    tally, stricter = Counter[tuple[str, bool, bool]](), 0
    for pack in _packs(folder):
        plain, grader = PlainPytest(clones / pack.name, pack.folder), Grader(pack.suite)
        started, passing = time.monotonic(), plain.run({}, [])
        seconds = 30 + 5 * (time.monotonic() - started)
        for kind, task, edits in islice(sampled_edits(pack, Random(0)), _EDITS[pack.name]):
            verdict, theirs = (
                grader.grade(task, edits),
                passing <= plain.run(edits, [], seconds, passing),
            )
            tally[kind, verdict.passed, theirs] += 1
            stricter += theirs and verdict.problem == BUG_REMAINS
            if verdict.passed != theirs:
                print(f"{pack.name}/{task.id}, {kind}: pytest says {theirs}, and we {verdict}")
        print(f"{pack.name}: {tally.total()} edits so far", flush=True)
    for (kind, ours, theirs), count in sorted(tally.items()):
        print(f"{count:4} {kind}: passes here {ours}, and in a plain pytest {theirs}")
    agreed = sum(count for (_, ours, theirs), count in tally.items() if ours == theirs)
    print(f"{agreed} of {tally.total()} verdicts agree. Nearby inputs refused {stricter} more.")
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


def memory(clones: Path, folder: Path) -> bool:
    """One server, with its UI, and all the packs."""
    packs = list(_packs(folder))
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


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, agreement, memory)}
    met = []
    for part in [word for word in sys.argv[3:] if word not in SETTINGS] or parts:
        met.append(parts[part](*(Path(argument).absolute() for argument in sys.argv[1:3])))
        print(f"The load average is {os.getloadavg()[0]:.1f}.")
    sys.exit(not all(met))
