"""`report.md` and its plots, drawn from a run folder alone."""

from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

from sparring.training.evaluation.compare import difference, in_points, mismatch
from sparring.training.evaluation.evaluate import Evaluation, metric_values, scores_by
from sparring.training.reporting.markdown import render
from sparring.training.reporting.plots import plot_progress, plot_success, plot_training
from sparring.training.store.run_folder import RunFolder

_NAMES = {"base": "Base", "sft": "After SFT", "final": "Final"}
_TEMPLATE = Path(__file__).with_name("report.md.jinja")


def no_signal_warning(grpo_metrics: list[dict[str, Any]]) -> str | None:
    # A run that learns has more such groups as it goes, so only its first half is judged.
    early = grpo_metrics[: (len(grpo_metrics) + 1) // 2]
    if fmean([row["equal_reward_groups"] for row in early] or [0]) <= 0.5:
        return None
    share = fmean(row["equal_reward_groups"] for row in grpo_metrics)
    return (
        f"{share:.0%} of GRPO's groups had equal rewards, and taught nothing. If they all succeed, "
        "shorten SFT or choose harder tasks; if they all fail, do the opposite."
    )


def paired_gain(before: Evaluation, after: Evaluation) -> str:
    """The change in success rate, in points, over the episodes that both scored."""
    if mismatch(before, after):
        return "not comparable"
    changes = [
        (old.task_id, new.success[after.role] - old.success[before.role])
        for old, new in zip(before.episodes, after.episodes, strict=True)
        if old.scored and new.scored
    ]
    if len(alike := {change for _, change in changes}) < 2:
        return f"{100 * sum(alike):+.1f} points"
    return in_points(difference(changes))


def _turns_to_win(result: Evaluation) -> str:
    wins = [episode for episode in result.episodes if episode.success.get(result.role)]
    moves = [sum(turn.role == result.role for turn in episode.turns) for episode in wins]
    return f"{fmean(moves):.1f}" if moves else "none"


def _lineups(evaluations: dict[str, Evaluation], tags: list[str]) -> list[dict[str, Any]]:
    """Who played in each evaluation, and how its headline role fared under each of the tags."""
    return [
        {
            "name": name,
            "result": result,
            "weights": {
                r: policy.get("adapter") or "base" for r, policy in result.policies.items()
            },
            "moves": _turns_to_win(result),
            "by_tag": {tag: scores_by(tag, result.episodes, result.role) for tag in tags},
        }
        for name, result in evaluations.items()
    ]


def _measures(results: list[Evaluation]) -> dict[str, list[str]]:
    """The game's own metrics at each stage, as means over the episodes that have them."""
    stages = [metric_values(result.episodes) for result in results]
    return {
        name: [f"{fmean(s[name]):.2f} (n={len(s[name])})" if name in s else "none" for s in stages]
        for name in sorted(set().union(*stages))
    }


def write_report(folder: RunFolder) -> Path:
    """A run that was cut off gets a report of what it had recorded."""
    stages = {_NAMES[stage]: result for stage, result in folder.evaluations().items()}
    results, names, others = list(stages.values()), list(stages), folder.other_evaluations()
    grpo = folder.metrics("grpo")
    tags: list[str] = []
    if results:
        plot_success(stages, folder.path / "success.png")
        scored = next(episode for episode in results[0].episodes if episode.scored)
        tags = [tag for tag in scored.tags if tag != "split"] or ["source"]
    plot_training(folder.metrics("sft"), grpo, folder.path / "reward.png")
    validation, settings = folder.metrics("validation"), folder.settings()
    if has_diagnostics := any("signal_share" in row for row in grpo):
        plot_progress(validation, grpo, folder.path / "progress.png")
    # A time limit may have cut a stage short. With several roles, the settings describe a phase.
    is_team = settings.get("role") == "all"
    steps = {
        stage: settings[f"{stage}_steps"] if is_team else len(folder.metrics(stage))
        for stage in ("sft", "grpo")
    }
    # A run of an earlier release did not record the game's choice, and gets every tag.
    report_tags = folder.record().get("report", {}).get("report_tags", tags)
    by_source = results[0].by_source if results else {}
    comparisons = dict.fromkeys([*pairwise(names), *((names[0], last) for last in names[1:][-1:])])
    return render(
        _TEMPLATE,
        folder.path / "report.md",
        settings=settings,
        steps=steps,
        is_team=is_team,
        teacher_episodes=folder.record().get("teacher_episodes"),
        sources={name: score.n for name, score in by_source.items() if len(by_source) > 1},
        validation=validation if has_diagnostics else [],
        kept={row["adapter"]: row["step"] for row in validation if row["is_best"]},
        has_diagnostics=has_diagnostics,
        stages=stages,
        turns={name: _turns_to_win(result) for name, result in stages.items()},
        gains={pair: paired_gain(stages[pair[0]], stages[pair[1]]) for pair in comparisons},
        breakdowns={tag: [scores_by(tag, r.episodes, r.role) for r in results] for tag in tags},
        measures=_measures(results),
        sizes=sorted({size for row in grpo for size in row.get("group_sizes", ())}),
        mismatch=next(filter(None, (mismatch(*pair) for pair in pairwise(results))), None),
        lineups=_lineups(folder.evaluations() | others, report_tags) if others else [],
        rounds=folder.metrics("round"),
        control=paired_gain(others["control"], results[-1]) if "control" in others else None,
        record=folder.record(),
        warning=no_signal_warning(grpo),
        minutes=folder.write_summary()["duration_seconds"] / 60,
    )
