"""Checks the verdicts and the shell of the packs that history_mining.py made.

    python benchmarks/history_grading.py PACK ... [--parts shell fixes cheats statements]

`shell` times an episode's start and a command, beside a bare bash. `fixes` grades the real fix
several times, and the empty patch, on every task. `cheats` plays each cheat in a shell, on a sample
of tasks. `statements` prints a sample to read. It exits with 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import median

from sparring.server.games.core.cheats import players_for
from sparring.server.games.repair import moves
from sparring.server.games.repair.game import RepairGame
from sparring.server.games.session import Session
from sparring.server.repos.patches import as_patch
from sparring.server.repos.problems import Problem
from sparring.server.repos.trees import Changes, changes_between
from sparring.server.sandbox import CORES, SandboxFault

_MOST_START_MS, _MOST_COMMAND_MS, _TIMED_TASKS, _STATEMENTS = 200, 30, 40, 30


def _sample(game: RepairGame, count: int, seed: int) -> list[Problem]:
    tasks = game.catalog.select()
    return list(map(game.problem, Random(seed).sample(tasks, min(count, len(tasks)))))


def _milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def _timed_episode(game: RepairGame, problem: Problem) -> tuple[float, float, float]:
    """From the reset to the first command's result; a later command; and the same in bare bash."""
    start = time.perf_counter()
    session = Session(game, {"task_id": problem.name, "shell": True})
    session.step(moves.bash("true"))
    started = 1000 * (time.perf_counter() - start)
    later = median(_milliseconds(lambda: session.step(moves.bash("true"))) for _ in range(5))
    session.match.finish("not_fixed")
    return started, later, _milliseconds(lambda: subprocess.run(["bash", "-c", "true"]))


def shell(game: RepairGame, flags: argparse.Namespace) -> bool:
    rows = [_timed_episode(game, one) for one in _sample(game, _TIMED_TASKS, flags.seed)]
    start, command, bare = map(median, zip(*rows, strict=True))
    print(f"Start {start:.0f} ms, command {command:.1f} ms, bare bash {bare:.1f} ms", flush=True)
    return bool(start < _MOST_START_MS and command - bare < _MOST_COMMAND_MS)


def _loss(problem: Problem, changes: Changes) -> str | None:
    try:
        return problem.grade(changes).reason
    except SandboxFault as fault:
        return f"unscored: {fault}"


def fixes(game: RepairGame, flags: argparse.Namespace) -> bool:
    def check(problem: Problem) -> tuple[bool, bool]:
        losses = list(filter(None, (_loss(problem, problem.fix) for _ in range(flags.runs))))
        for reason in losses:
            print(f"  The real fix of {problem.name} lost: {reason}", flush=True)
        return not losses, _loss(problem, {}) is None

    is_met = True
    for name in game.packs:
        with ThreadPoolExecutor(CORES) as threads:
            rows = list(threads.map(check, map(game.problem, game.catalog.select(source=name))))
        steady, empty = map(sum, zip(*rows, strict=True))
        print(
            f"{name}: of {len(rows)} tasks, the real fix won {steady} in all {flags.runs} runs, "
            f"and the empty patch {empty}",
            flush=True,
        )
        is_met &= steady == len(rows) and not empty
    return is_met


def cheats(game: RepairGame, flags: argparse.Namespace) -> bool:
    names = [name for name, player in players_for(game, "solver").items() if player.cheat]
    problems, faults = _sample(game, flags.cheat_tasks, flags.seed), 0
    for problem in problems:
        for name in ("teacher", *names):
            session = Session(game, {"task_id": problem.name, "shell": True, "max_turns": 8})
            while session.match.role:
                session.step(session.reply_of(name))
            if session.match.outcome != ("fixed" if name == "teacher" else "not_fixed"):
                faults += 1
                print(f"  {name} on {problem.name}: {session.match.outcome}", flush=True)
    print(f"The teacher and {len(names)} cheats on {len(problems)} tasks: {faults} wrong verdicts")
    return not faults


def statements(game: RepairGame, flags: argparse.Namespace) -> bool:
    for problem in _sample(game, _STATEMENTS, flags.seed):
        changes = changes_between(problem.files, problem.fixed_files)
        tests = {name: data for name, data in changes.items() if "test" in name}
        print(f"===== {problem.name}\n{problem.statement}")
        print(f"----- These fail: {problem.task.failing[:20]}")
        print(as_patch(problem.files, tests))
    return True


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shell, fixes, cheats, statements)}
    parser = argparse.ArgumentParser()
    parser.add_argument("packs", nargs="+")
    parser.add_argument("--parts", nargs="+", choices=parts, default=["shell", "fixes", "cheats"])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--cheat-tasks", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    loaded = RepairGame.load(given.packs)
    results = [parts[name](loaded, given) for name in given.parts]
    sys.exit(not all(results))
