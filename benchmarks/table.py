"""Prints the results for every game and role, and what GRPO adds, from the runs in `recorded`.

The random and scripted players play each run's own test episodes again, now.
"""

from pathlib import Path

from sparring.cli.connect import connect
from sparring.client.space import Space
from sparring.training.evaluation.compare import difference, in_points
from sparring.training.evaluation.evaluate import Evaluation, score, with_interval
from sparring.training.store.run_folder import RunFolder

RECORDED = Path(__file__).with_name("recorded")
# The run's folder, the role, the suffix of that role's eval files, and the command's arguments.
ROWS = [
    ("debug-cpu", "solver", "", "debug --rollouts 8 --set grpo_steps=10"),
    ("self-play", "proposer", "-proposer", "debug --role all"),
    ("sleuth-multi-turn", "sleuth", "", "sleuth --mode multi-turn"),
    ("migrate", "lead", "", "migrate --role all"),
    ("migrate", "auditor", "", "migrate --role all"),
    ("support", "agent", "", "support"),
]


def program(space: Space, player: str, final: Evaluation, role: str) -> str:
    played = space.episodes(final.game, player, [episode.options for episode in final.episodes])
    return with_interval(score([e for e in played if any(t.role == role for t in e.turns)], role))


def model(file: Path, role: str) -> str:
    roles = Evaluation.load(file).roles
    return with_interval(roles[role]) if role in roles else "Never asked"


def grpo_gain(runs: str = "grpo-gain") -> None:
    """The pooled differences are clustered by task, since the seeds share test tasks."""
    print(
        f"{runs}:\n| Seed | Warm-up | Then GRPO | Then as much more SFT | CPU seconds: GRPO, SFT |"
    )
    print("|---" * 5 + "|")
    changes: dict[str, list[tuple[str, float]]] = {"sft": [], "sft-longer": []}
    for path in sorted((RECORDED / runs).glob("seed-*")):
        folder = RunFolder(path)
        results, (budget,) = (
            folder.evaluations() | folder.other_evaluations(),
            folder.metrics("budget"),
        )
        cells = [with_interval(results[name]) for name in ("sft", "final", "sft-longer")]
        seconds = f"{budget['grpo_cpu_seconds']:.0f}, {budget['sft_cpu_seconds']:.0f}"
        print(f"| {folder.settings()['seed']} | {' | '.join(cells)} | {seconds} |")
        role = results["final"].role
        for name, found in changes.items():
            for old, new in zip(results[name].episodes, results["final"].episodes, strict=True):
                found.append((old.task_id, new.success[role] - old.success[role]))
    for name, found in changes.items():
        print(f"GRPO less {name}: {in_points(difference(found))}")


def main() -> None:
    players = "Random | Scripted | Base | After SFT | After GRPO"
    print(f"| Seat | Tasks | {players} | `sparring train` | Minutes |")
    print("|---" * 9 + "|")
    with connect(None, None, 30) as space:
        for name, role, suffix, command in ROWS:
            folder = RunFolder(RECORDED / name)
            files = [folder.eval_file(stage + suffix) for stage in ("base", "sft", "final")]
            # A run of self-play does not evaluate its base proposer, so that was done apart.
            files[0] = files[0] if files[0].exists() else RECORDED / f"base{suffix}.json"
            final, level = (
                Evaluation.load(files[-1]),
                folder.settings()["options"].get("difficulty"),
            )
            cells = [
                f"[{final.game}, {role}](../benchmarks/recorded/{name}/report.md)",
                f"{final.n} {level or ''}".strip(),
                *(program(space, player, final, role) for player in ("random", "scripted")),
                *(model(file, role) for file in files),
                f"`{command}`",
                f"{folder.summary()['duration_seconds'] / 60:.0f}",
            ]
            print(f"| {' | '.join(cells)} |")
    for runs in ("grpo-gain", "grpo-gain-migrate"):
        print()
        grpo_gain(runs)


if __name__ == "__main__":
    main()
