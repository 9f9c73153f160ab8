"""Writes every table of results from the runs in `recorded` and the scores in `adapters/`.

Usage: python benchmarks/table.py

It fills the demo's `records.json`, and each block between `<!-- table: NAME -->` and `<!-- end -->`
in the README, the manual's results and the adapters' cards. A test fails if any is out of date.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from sparring.benchmarks.baselines import RECORDED, baselines, evaluation_name, figures, outcomes
from sparring.client.run_folder import RunFiles
from sparring.models import AdapterInfo
from sparring.server.ui.records import RECORDS_FILE, Figure, Records, Result, RunRecord, Scores
from sparring.shipped import CARD, adapters_in
from sparring.training.evaluation.compare import difference

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Row:
    """`runs` are its seeds. `is_shipped` says that the role's shipped adapter is from this run.

    The README has those rows, and those that say `is_in_readme`.
    """

    title: str
    role: str
    runs: Sequence[str]
    is_shipped: bool = False
    is_in_readme: bool = False


DEBUG_SEEDS = Row("debug, solver, `cpu-grpo`", "solver", [f"debug-grpo-{n}" for n in range(3)])
SLEUTH_SEEDS = Row(
    "sleuth, starter, `cpu-grpo`", "sleuth", ["sleuth-grpo-0", "sleuth-grpo-1"], is_in_readme=True
)
LEAD_SEEDS = Row(
    "migrate, lead, `cpu-grpo`", "lead", ["migrate-grpo-0", "migrate-grpo-1"], is_in_readme=True
)
SUPPORT_SEEDS = Row(
    "support, Granite, `cpu-grpo`", "agent", ["support-grpo-0", "support-grpo-1"], is_in_readme=True
)
ROWS = [
    DEBUG_SEEDS,
    Row("debug, solver", "solver", ["debug-cpu"]),
    Row("debug, solver, Granite", "solver", ["debug-granite"], is_shipped=True),
    Row("debug, solver, self-play", "solver", ["self-play"]),
    Row("debug, proposer, self-play", "proposer", ["self-play"], is_in_readme=True),
    Row("debug, proposer, `show_place`", "proposer", ["self-play-shown-place"]),
    Row("sleuth, starter", "sleuth", ["sleuth-starter"], is_shipped=True),
    SLEUTH_SEEDS,
    Row("sleuth, easy", "sleuth", ["sleuth-ladder"]),
    Row("sleuth, easy, Granite", "sleuth", ["sleuth-granite"], is_in_readme=True),
    LEAD_SEEDS,
    Row("migrate, lead, paired", "lead", ["migrate"]),
    Row("migrate, auditor, paired", "auditor", ["migrate"]),
    Row("migrate, auditor", "auditor", ["migrate-auditor"]),
    Row("migrate, lead, long", "lead", ["migrate-lead-renamed"], is_shipped=True),
    Row("migrate, auditor, long", "auditor", ["migrate-auditor-renamed"], is_shipped=True),
    Row("support, agent", "agent", ["support"], is_shipped=True),
    SUPPORT_SEEDS,
    Row("repair, solver", "solver", ["repair"], is_in_readme=True),
]
_STAGES = {"base": "Base", "sft": "After SFT", "grpo": "After GRPO"}

# One run's score for each player or stage, as an eval file has it.
RunScores = dict[str, dict[str, Any]]


def _run_scores(name: str, role: str, source: str | None = None) -> RunScores:
    """A run with no step of GRPO has no score after it."""
    stages = {"base": "base", "sft": "sft"}
    if any(row["role"] == role for row in RunFiles(RECORDED / name).metrics("grpo")):
        stages["grpo"] = "final"
    scores = {} if source else baselines(name, role)
    for stage, stored in stages.items():
        if not (result := figures(name).get(evaluation_name(name, stored, role))):
            continue  # Self-play does not score the base model as its proposer.
        if found := result["by_source"][source] if source else result["roles"].get(role):
            scores[stage] = found
    return scores


def _gain(scores: RunScores) -> Literal["grpo", "sft"] | None:
    """SFT must beat both the base model and the random player."""

    def beats(later: str, earlier: str) -> bool:
        return earlier not in scores or bool(scores[later]["ci95"][0] > scores[earlier]["ci95"][1])

    if "grpo" in scores and beats("grpo", "sft"):
        return "grpo"
    return "sft" if beats("sft", "base") and beats("sft", "random") else None


def _scores(row: Row, source: str | None = None) -> Scores:
    seeds = [_run_scores(name, row.role, source) for name in row.runs]
    found = {}
    for stage in (stage for stage in seeds[0] if all(stage in seed for seed in seeds)):
        rates = [seed[stage]["success_rate"] for seed in seeds]
        bounds = (min(rates), max(rates)) if len(seeds) > 1 else seeds[0][stage]["ci95"]
        found[stage] = Figure(rate=fmean(rates), bounds=bounds)
    gain = min(map(_gain, seeds), key=[None, "sft", "grpo"].index)
    return Scores(episodes=seeds[0]["sft"]["n"], figures=found, gain=gain)


def _pairs(
    name: str, role: str, first: str, last: str = "final"
) -> list[tuple[dict[str, str], dict[str, str]]]:
    """Each episode's outcome at those two stages."""
    before, after = (outcomes(name, evaluation_name(name, s, role), role) for s in (first, last))
    earlier = {(row["task_id"], row["seed"]): row for row in before}
    return [
        (earlier[key], row) for row in after if (key := (row["task_id"], row["seed"])) in earlier
    ]


def _result(row: Row, adapters: dict[str, AdapterInfo]) -> Result:
    name, scores = row.runs[0], _scores(row)
    settings = RunFiles(RECORDED / name).settings()
    final = figures(name)[evaluation_name(name, "final", row.role)]
    trained = " and ".join(role for role in final["policies"] if role != row.role)
    sources = final["by_source"] if len(final["by_source"]) > 1 else {}
    pairs = [pair for run in row.runs for pair in _pairs(run, row.role, "base")]
    counts = Counter((before["outcome"], after["outcome"]) for before, after in pairs)
    return Result(
        **dict(scores),
        title=row.title.replace("`", ""),
        game=settings["game"],
        role=row.role,
        model=settings["model"],
        runs=list(row.runs),
        split=final["split"],
        difficulty=settings["options"].get("difficulty"),
        partner=f"the same model as the {trained}" if trained else None,
        rules_version=final.get("rules_version", 1),
        by_source={source.removeprefix("builtin:"): _scores(row, source) for source in sources},
        outcomes=[(*pair, n) for pair, n in counts.most_common() if "base" in scores.figures],
        shipped=adapters[f"{settings['game']}/{row.role}"] if row.is_shipped else None,
    )


def records() -> Records:
    adapters = {adapter.name: adapter.info for adapter in adapters_in(ROOT / "adapters")}
    names = dict.fromkeys(name for row in ROWS for name in row.runs)
    runs = {name: RunRecord.of(RunFiles(RECORDED / name), figures(name)) for name in names}
    return Records(results=[_result(row, adapters) for row in ROWS], runs=runs)


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, cells))} |" for cells in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def _percent(rate: float, bounds: tuple[float, float] | None = None) -> str:
    spread = f" ({100 * bounds[0]:.0f}-{100 * bounds[1]:.0f})" if bounds else ""
    return f"{100 * rate:.0f}%{spread}"


def _cells(scores: Scores, stages: Iterable[str], with_bounds: bool = True) -> list[str]:
    def cell(stage: str) -> str:
        if figure := scores.figures.get(stage):
            return _percent(figure.rate, figure.bounds if with_bounds else None)
        return "No GRPO" if stage == "grpo" else ""

    return list(map(cell, stages))


def _headline(result: Result) -> str:
    parts = {"in all": result, **result.by_source}
    rows = ([f"{one.episodes} {name}", *_cells(one, _STAGES)] for name, one in parts.items())
    return _table(["Easy test functions", *_STAGES.values()], rows)


def _summary(results: Sequence[Result]) -> str:
    rows = []
    for row, one in zip(ROWS, results, strict=True):
        if row.is_shipped or row.is_in_readme:
            card = f"adapters/{one.game}/{one.role}/{CARD}"
            link = f"[{_percent(one.shipped.success_rate)}]({card})" if one.shipped else ""
            rows.append([one.title, one.tasks, *_cells(one, _STAGES, with_bounds=False), link])
    return _table(["Role", "Episodes", *_STAGES.values(), "Shipped adapter, on test"], rows)


def _every_role(found: Records) -> str:
    rows = (
        [
            f"[{row.title}](../benchmarks/recorded/{row.runs[0]}/report.md)",
            result.tasks.removesuffix(" test"),
            *_cells(result, ("random", "scripted"), with_bounds=False),
            *_cells(result, _STAGES),
            f"{found.runs[row.runs[0]].minutes:.0f}",
        ]
        for row, result in zip(ROWS, found.results, strict=True)
        if len(row.runs) == 1
    )
    return _table(["Run", "Episodes", "Random", "Scripted", *_STAGES.values(), "Minutes"], rows)


def _points(name: str, role: str, first: str, last: str = "final") -> str:
    pairs = _pairs(name, role, first, last)
    gain = difference((a["task_id"], int(b["success"]) - int(a["success"])) for a, b in pairs)
    low, high = gain.ci95
    return f"{100 * gain.delta:+.0f} ({100 * low:.0f} to {100 * high:.0f})"


def _real_bugs() -> str:
    names = "debug-validation-bugs", "debug-peoples-bugs"
    titles = "Base, with the body hidden", *_STAGES.values()
    rows = []
    for stage, title in zip(("hidden", "base", "sft", "final"), titles, strict=True):
        results = (figures(name)[stage] for name in names)
        rows.append([title, *(_percent(one["success_rate"], one["ci95"]) for one in results)])
    rows += [
        [title, *(_points(name, "solver", first) for name in names)]
        for first, title in (("base", "Points gained in all"), ("sft", "Of those, by GRPO"))
    ]
    ours, peoples = (figures(name)["final"]["n"] for name in names)
    return _table(["Bugs fixed", f"{ours} for validation", f"{peoples} that people wrote"], rows)


def _seeds(found: Records, row: Row, with_validation: bool = False) -> str:
    """A seed's two adapters were scored on validation tasks as the run `NAME-validation`."""
    gains = {"Points gained": ""} | ({"On validation": "-validation"} if with_validation else {})
    rows = []
    for seed, name in enumerate(row.runs):
        scores = [_run_scores(name, row.role)[stage] for stage in _STAGES]
        rows.append(
            [
                f"[{seed}](../benchmarks/recorded/{name}/report.md)",
                *(_percent(score["success_rate"], score["ci95"]) for score in scores),
                *(_points(name + suffix, row.role, "sft") for suffix in gains.values()),
                f"{found.runs[name].minutes:.0f}",
            ]
        )
    return _table(["Seed", *_STAGES.values(), *gains, "Minutes"], rows)


def _shipped(infos: Iterable[AdapterInfo]) -> str:
    rows = (
        [
            f"[{info.game}, {info.role}](../adapters/{info.game}/{info.role}/{CARD})",
            f"{info.episodes} {info.options.get('difficulty', '')}".strip(),
            _percent(info.success_rate, info.ci95),
            info.rules_version,
        ]
        for info in infos
    )
    return _table(["Adapter", "Test episodes", "Success", "Rules"], rows)


def _filled(path: Path, tables: dict[str, str]) -> str:
    return re.sub(
        r"<!-- table: ([\w-]+) -->\n.*?<!-- end -->",
        lambda block: f"<!-- table: {block[1]} -->\n{tables[block[1]]}\n<!-- end -->",
        path.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )


def generated() -> dict[Path, str]:
    """The text that each file should have."""
    found = records()
    tables = {
        "headline": _headline(found.results[0]),
        "summary": _summary(found.results),
        "seeds": _seeds(found, DEBUG_SEEDS),
        "sleuth-seeds": _seeds(found, SLEUTH_SEEDS, with_validation=True),
        "lead-seeds": _seeds(found, LEAD_SEEDS, with_validation=True),
        "support-seeds": _seeds(found, SUPPORT_SEEDS),
        "real-bugs": _real_bugs(),
        "every-role": _every_role(found),
        "shipped": _shipped(result.shipped for result in found.results if result.shipped),
    }
    files = {path: _filled(path, tables) for path in (ROOT / "README.md", ROOT / "docs/results.md")}
    for result in found.results:
        if result.shipped:
            run = _table(
                ["Episodes", *_STAGES.values()], [[result.tasks, *_cells(result, _STAGES)]]
            )
            card = ROOT / "adapters" / result.game / result.role / CARD
            files[card] = _filled(card, {"run": run})
    return files | {RECORDS_FILE: found.model_dump_json() + "\n"}


if __name__ == "__main__":
    for file, text in generated().items():
        file.write_text(text, encoding="utf-8")
