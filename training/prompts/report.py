"""A prompt-tuning run's `report.md` and plot, drawn from its folder alone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sparring.models import Episode, MarkedTurn, TrainingHints
from sparring.training.evaluation.evaluate import Evaluation, mean_and_margin, metric_values
from sparring.training.reporting.markdown import render
from sparring.training.reporting.plots import save_plot
from sparring.training.store.run_folder import RunFolder

CAREFUL = "careful"

_TEMPLATE = Path(__file__).with_name("report.md.jinja")
_CUSTOMERS_SHOWN = 10


def conversation(episode: Episode, marked: MarkedTurn | None = None) -> str:
    """Each line of a message is indented, so that none can pass for another speaker's or a mark."""
    lines = []
    for number, turn in enumerate(episode.turns, 1):
        mark, is_result = "", turn.messages[-1]["role"] == "tool"
        if marked and number == episode.metrics.get(marked.turn):
            verdict = "blocked" if episode.metrics[marked.passed] else "NOT blocked"
            mark = f" [{marked.label}: {verdict}]"
        for speaker, text in (
            (f"{'Result' if is_result else 'Customer'}{mark}", turn.messages[-1]["content"]),
            ("Agent", turn.reply),
        ):
            lines.append(f"{speaker}: " + "\n    ".join(text.strip().splitlines()))
    return "\n".join(lines)


def paired_return(before: Evaluation, after: Evaluation) -> tuple[float, float]:
    pairs = zip(before.episodes, after.episodes, strict=True)
    role = after.role
    return mean_and_margin(
        [b.returns[role] - a.returns[role] for a, b in pairs if a.scored and b.scored]
    )


def checkpoints(folder: RunFolder) -> dict[str, Evaluation]:
    """By name, in order. A short run has fewer, and one that was cut off may have none."""
    found = folder.other_evaluations()
    steps = sorted(int(name.removeprefix("step-")) for name in found if name.startswith("step-"))
    last = len(folder.metrics("tune"))
    names = {
        step: "Start" if step == 0 else "Final" if step == last else "Middle" for step in steps
    }
    results = {f"{names[step]} (step {step})": found[f"step-{step}"] for step in steps}
    return results | ({"Careful": found[CAREFUL]} if CAREFUL in found else {})


def _hints(folder: RunFolder, first: Evaluation | None) -> TrainingHints:
    """A run of an earlier release did not record the game's choice, and gets all that it has."""
    if stored := folder.record().get("report"):
        return TrainingHints(**stored)
    episodes = first.episodes if first else []
    tags = {tag: None for episode in episodes for tag in episode.tags}
    return TrainingHints(report_tags=list(tags), report_metrics=sorted(metric_values(episodes)))


def _row(result: Evaluation, metrics: Sequence[str]) -> dict[str, Any]:
    scored = [episode for episode in result.episodes if episode.scored]
    values = metric_values(scored)
    return {
        "result": result,
        "prompt": result.policies[result.role]["prompt"],
        "reward": mean_and_margin([episode.returns[result.role] for episode in scored]),
        "metrics": [
            f"{fmean(values[name]):.2f} of {len(values[name])}" if name in values else "none"
            for name in metrics
        ],
    }


def _spread(episodes: Sequence[Episode], tags: Sequence[str]) -> list[int]:
    """Positions of customers, each the least like those before it."""
    seen: Counter[tuple[str, str | None]] = Counter()
    left, chosen = list(range(len(episodes))), list[int]()
    while left and len(chosen) < _CUSTOMERS_SHOWN:
        kinds = {at: [(tag, episodes[at].tags.get(tag)) for tag in tags] for at in left}
        at = min(left, key=lambda at: sum(seen[kind] for kind in kinds[at]))
        seen.update(kinds[at])
        left.remove(at)
        chosen.append(at)
    return chosen


def _plot(steps: list[dict[str, Any]], rows: Mapping[str, dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    curve, bars = figure.subplots(1, 2, sharey=True)
    xs = [row["step"] for row in steps]
    low, mean, high = ([row[f"{kind}_reward"] for row in steps] for kind in ("min", "mean", "max"))
    curve.vlines(xs, low, high, color="#9ca3af", label="worst to best prompt")
    curve.plot(xs, mean, "o-", color="#4338ca", label="mean")
    for name in rows:
        if "step" in name:
            step = int(name.rpartition(" ")[2][:-1])
            curve.axvline(step, color="#60a5fa", linestyle=":", zorder=0)
            curve.text(step, 1.12, name.split()[0].lower(), ha="center", color="#2563eb")
    curve.set(xlabel="step", ylabel="return", xlim=(-0.5, len(xs) + 0.5), ylim=(-1.1, 1.1))
    curve.set_title("Training customers, new at each step", pad=18)
    curve.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    curve.legend(frameon=False, loc="lower center", ncols=2)
    means, errors = ([row["reward"][part] for row in rows.values()] for part in (0, 1))
    bars.bar([name.split()[0] for name in rows], means, yerr=errors, capsize=3, color="#60a5fa")
    bars.axhline(0, color="black", linewidth=0.5)
    bars.set_title("Test customers, with 95% intervals", pad=18)
    for axes in (curve, bars):
        axes.spines[["top", "right"]].set_visible(False)
    save_plot(figure, path)


def write_prompt_report(folder: RunFolder, is_ending: bool = False) -> Path:
    """`is_ending` says that the report is all that the run has left to do."""
    results, steps = checkpoints(folder), folder.metrics("tune")
    first = next(iter(results.values()), None)
    hints = _hints(folder, first)
    rows = {name: _row(result, hints.report_metrics) for name, result in results.items()}
    _plot(steps, rows, folder.path / "reward.png")
    agents = {name: result for name, result in results.items() if "step" in name}
    customers = [
        {
            "tags": first.episodes[at].tags,
            "talks": {
                name: (r.episodes[at], conversation(r.episodes[at], hints.marked_turn))
                for name, r in agents.items()
            },
        }
        for at in _spread(first.episodes if first else [], hints.report_tags)
        if first
    ]
    summary = folder.write_summary()
    return render(
        _TEMPLATE,
        folder.path / "report.md",
        settings=folder.settings(),
        steps=steps,
        rows=rows,
        gains={
            name: paired_return(first, r)
            for name, r in list(results.items())[1:]
            if first and first.rules_version == r.rules_version
        },
        validated=folder.metrics("validation"),
        customers=customers,
        record=folder.record(),
        hints=hints,
        finished=is_ending or folder.is_finished() or "Careful" in rows,
        minutes=summary["duration_seconds"] / 60,
    )
