"""The report's figures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from more_itertools import map_reduce

from sparring.files import replacing
from sparring.training.evaluation.evaluate import Evaluation, Score, return_margin

_COLOURS = {"Base": "#9ca3af", "After SFT": "#60a5fa", "Final": "#4338ca"}
_DIAGNOSTICS = {
    "entropy": "Entropy, in nats a token",
    "distinct_replies": "Distinct replies in a group",
    "signal_share": "Groups with signal",
    "reply_tokens": "Tokens in a reply",
    "cut_off_share": "Episodes cut off",
}


def save_plot(figure: Figure, path: Path, dpi: int = 120) -> None:
    with replacing(path) as new:
        figure.savefig(new, dpi=dpi, format=path.suffix[1:] or "png")


def plot_success(stages: Mapping[str, Evaluation], path: Path) -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    axes, returns = figure.subplots(1, 2, width_ratios=[5, 2])
    returns.bar(
        list(stages),
        [result.mean_return for result in stages.values()],
        yerr=list(map(return_margin, stages.values())),
        capsize=3,
        color=[_COLOURS[name] for name in stages],
    )
    returns.axhline(0, color="black", linewidth=0.5)
    returns.set(title="Mean return", ylim=(None, 1))
    returns.spines[["top", "right"]].set_visible(False)
    first = next(iter(stages.values()))
    sources = list(first.by_source) if len(first.by_source) > 1 else []
    width = 0.8 / len(stages)
    for offset, (name, result) in enumerate(stages.items()):
        scores: list[Score | None] = [result, *map(result.by_source.get, sources)]
        shown = [(at, score) for at, score in enumerate(scores) if score]
        axes.bar(
            [at + (offset - (len(stages) - 1) / 2) * width for at, _ in shown],
            [score.success_rate for _, score in shown],
            width,
            yerr=[[abs(s.ci95[side] - s.success_rate) for _, s in shown] for side in (0, 1)],
            capsize=3,
            color=_COLOURS[name],
            label=name,
        )
    labels = [f"all (n={first.n})", *(f"{s} (n={first.by_source[s].n})" for s in sources)]
    axes.set_xticks(range(len(labels)), labels, parse_math=False)
    axes.set(ylim=(0, 1), title=f"Success on {first.split} tasks, with 95% intervals")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, ncols=len(stages), loc="outside lower center")
    save_plot(figure, path)


def plot_loss(steps: list[dict[str, Any]], held_out: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for rows, marks, colour, label in (
        (steps, ".-", "After SFT", "each step's batch"),
        (held_out, "o", "Final", "held-out rows"),
    ):
        if rows:
            xs, ys = [row["step"] for row in rows], [row["loss"] for row in rows]
            axes.plot(xs, ys, marks, color=_COLOURS[colour], label=label)
            axes.legend(frameon=False)
    axes.set(title="Loss on the assistant's tokens", xlabel="step", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    save_plot(figure, path)


def plot_training(sft: list[dict[str, Any]], grpo: list[dict[str, Any]], path: Path) -> None:
    roles = list(dict.fromkeys(row["role"] for row in [*sft, *grpo])) or [""]
    figure = Figure(figsize=(8, 3.2 * len(roles)), layout="constrained")
    for role, (loss, reward) in zip(
        roles, figure.subplots(len(roles), 2, squeeze=False), strict=True
    ):
        rewarded = [row for row in grpo if row["role"] == role and row["mean_reward"] is not None]
        _plot_role([row for row in sft if row["role"] == role], rewarded, loss, reward)
        if len(roles) > 1:
            loss.set_ylabel(role, parse_math=False)
    save_plot(figure, path)


def _plot_role(
    sft: list[dict[str, Any]], grpo: list[dict[str, Any]], loss: Axes, reward: Axes
) -> None:
    loss.plot(
        [row["step"] for row in sft], [row["loss"] for row in sft], color=_COLOURS["After SFT"]
    )
    loss.set(title="SFT loss", xlabel="step", ylim=(0, None))
    steps = [row["step"] for row in grpo]
    groups = [(row["step"], mean) for row in grpo for mean in row["group_rewards"]]
    reward.plot(
        [x for x, _ in groups], [y for _, y in groups], ".", color="#9ca3af", label="one task"
    )
    reward.plot(steps, [row["mean_reward"] for row in grpo], color=_COLOURS["Final"], label="mean")
    reward.legend(ncols=2, loc="lower center")
    reward.set(
        title="GRPO reward, on training tasks",
        xlabel="step",
        ylim=(min([0, *(y for _, y in groups)]) - 0.25, 1.05),
    )
    for axes in (loss, reward):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    for axes, rows, stage in ((loss, sft, "SFT"), (reward, grpo, "GRPO")):
        if not rows:
            axes.clear()
            axes.set_axis_off()
            axes.text(0.5, 0.5, f"No {stage} steps to show", ha="center", color=_COLOURS["Base"])


def plot_progress(validation: list[dict[str, Any]], grpo: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(10, 5.2), layout="constrained")
    success, *others = figure.subplots(2, 3, sharex=True).flat
    by_adapter = map_reduce(validation, lambda row: row["adapter"])
    by_role = map_reduce(grpo, lambda row: row["role"])
    # A role has one colour in every panel.
    colours = {name: f"C{at}" for at, name in enumerate(by_adapter | by_role)}
    for adapter, rows in by_adapter.items():
        steps, rates = [row["step"] for row in rows], [row["success_rate"] for row in rows]
        errors = [[abs(row["ci95"][side] - row["success_rate"]) for row in rows] for side in (0, 1)]
        success.errorbar(
            steps, rates, errors, marker="o", capsize=3, color=colours[adapter], label=adapter
        )
        success.legend(frameon=False)
    success.set(title="Validation success, with 95% intervals", ylim=(0, 1))
    success.yaxis.set_major_formatter(PercentFormatter(1))
    for axes, (name, title) in zip(others, _DIAGNOSTICS.items(), strict=True):
        for role, rows in by_role.items():
            known = [row for row in rows if row.get(name) is not None]
            steps, values = [row["step"] for row in known], [row[name] for row in known]
            axes.plot(steps, values, ".-", lw=1, color=colours[role], label=role)
        axes.set(title=title, ylim=(0, 1.03 if name.endswith("share") else None))
        if name.endswith("share"):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    if len(by_role) > 1:
        others[0].legend(frameon=False)
    for axes in (success, *others):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("GRPO step", fontsize="medium")
    save_plot(figure, path, dpi=100)
