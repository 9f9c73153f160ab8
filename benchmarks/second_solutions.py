"""How many independently written solutions of MBPP's tasks win, and why the others do not.

    python benchmarks/second_solutions.py sanitized-mbpp.json mbpp-second-solutions.jsonl

Each line of the second file has a `task_id` and its `code`. They are graded against MBPP's rows
alone, and are then supplied as those rows' other solutions.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from sparring.server.functions.bank import FunctionBank
from sparring.server.games.debug.game import DebugGame
from sparring.server.games.registry import load_bank
from sparring.server.games.session import Session
from sparring.server.sandbox import Sandbox


def refusals(bank: FunctionBank, solutions: dict[str, str]) -> dict[str, str]:
    game, skipped = DebugGame(bank), {one.task_id: one.reason for one in bank.skipped}
    found = {task_id: skipped[task_id] for task_id in solutions if task_id in skipped}
    for task_id in solutions.keys() - skipped.keys():
        session = Session(game, {"task_id": task_id})
        session.step(solutions[task_id])
        if not session.match.success["solver"]:
            found[task_id] = " ".join(session.match.view("solver")["feedback"].splitlines()[:2])
    return found


def report(title: str, path: Path, solutions: dict[str, str], sandbox: Sandbox) -> None:
    bank = load_bank([str(path)], sandbox)
    refused = refusals(bank, solutions)
    print(f"{title}: {len(solutions) - len(refused)} of {len(solutions)} are rewarded.")
    disputed = sum(map(len, bank.disputes.values()))
    print(f"{len(bank.listings)} tasks; {disputed} inputs are disputed, in {len(bank.disputes)}.")
    for task_id in filter(refused.__contains__, solutions):
        print(f"  {task_id}: {refused[task_id]:.200}")


def main(tasks: Path, seconds: Path) -> None:
    lines = map(json.loads, seconds.read_text(encoding="utf-8").splitlines())
    solutions = {str(line["task_id"]): line["code"] for line in lines}
    rows = json.loads(tasks.read_text(encoding="utf-8"))
    with Sandbox() as sandbox, TemporaryDirectory() as folder:
        report("From the rows alone", tasks, solutions, sandbox)
        joined = [row | {"solutions": solutions.get(str(row["task_id"]))} for row in rows]
        (path := Path(folder, "tasks.json")).write_text(json.dumps(joined), encoding="utf-8")
        report("Supplied as other solutions", path, solutions, sandbox)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
