"""Prints the results for every game and role, and what GRPO adds, from the runs in `recorded`.

The random and scripted players play each run's own test episodes again, now.
"""

from typing import Any

from sparring.benchmarks.baselines import RECORDED, baselines, figures, outcomes
from sparring.cli.connect import connect
from sparring.client.space import Space
from sparring.training.evaluation.compare import difference, in_points
from sparring.training.evaluation.evaluate import Score, with_interval
from sparring.training.store.run_folder import RunFolder

# The run's folder, the role, the suffix of that role's evaluations, and the command's arguments.
ROWS = [
    ("debug-cpu", "solver", "", "debug"),
    (
        "self-play",
        "proposer",
        "-proposer",
        "debug --role all --set grpo_steps=4 --set groups_per_step=4",
    ),
    ("sleuth-starter", "sleuth", "", "sleuth --mode multi-turn --difficulty starter"),
    ("sleuth-ladder", "sleuth", "", "sleuth --set sft_steps=600 --set curriculum=2"),
    ("migrate", "lead", "", "migrate --role all"),
    ("migrate", "auditor", "", "migrate --role all"),
    ("migrate-auditor", "auditor", "", "migrate --role auditor"),
    ("support", "agent", "", "support"),
]
STAGES = ("base", "sft", "final")


def cell(scores: dict[str, Any], key: str) -> str:
    return with_interval(Score(**scores[key])) if key in scores else "Never asked"


def minutes(name: str) -> str:
    return f"{RunFolder(RECORDED / name).summary()['duration_seconds'] / 60:.1f}"


def reward_alone() -> None:
    print("| Seed | Functions | Base | Warm-up | After GRPO | GRPO adds | Groups | Minutes |")
    print("|---" * 8 + "|")
    for path in sorted(RECORDED.glob("debug-grpo-*")):
        folder, results = RunFolder(path), figures(path.name)
        before, after = (outcomes(path.name, stage, "solver") for stage in STAGES[1:])
        changes = [
            (old["task_id"], int(new["success"]) - int(old["success"]))
            for old, new in zip(before, after, strict=True)
        ]
        cells = [
            f"[{folder.settings()['seed']}](../benchmarks/recorded/{path.name}/report.md)",
            f"All {len(after)}",
            *(cell(results, stage) for stage in STAGES),
            in_points(difference(changes)),
            str(sum(len(row["group_sizes"]) for row in folder.metrics("grpo"))),
            minutes(path.name),
        ]
        print(f"| {' | '.join(cells)} |")
        for source, final in results["final"]["by_source"].items():
            rates = " | ".join(cell(results[stage]["by_source"], source) for stage in STAGES)
            print(f"| | {final['n']} {source.removeprefix('builtin:')} | {rates} | | | |")


def every_seat(space: Space) -> None:
    players = "Random | Scripted | Base | After SFT | After GRPO"
    print(f"| Seat | Tasks | {players} | `sparring train` | Minutes |")
    print("|---" * 9 + "|")
    for name, role, suffix, command in ROWS:
        settings, results = RunFolder(RECORDED / name).settings(), figures(name)
        final, game = results[f"final{suffix}"], settings["game"]
        cells = [
            f"[{game}, {role}](../benchmarks/recorded/{name}/report.md)",
            f"{final['n']} {settings['options'].get('difficulty', '')}".strip(),
        ]
        cells += map(with_interval, baselines(space, name, role, f"final{suffix}").values())
        cells += [cell(results[stage + suffix]["roles"], role) for stage in STAGES]
        print(f"| {' | '.join(cells)} | `{command}` | {minutes(name)} |")


if __name__ == "__main__":
    reward_alone()
    print()
    with connect(None, None, 30) as server:
        every_seat(server)
