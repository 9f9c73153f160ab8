"""Draws the README's curve from the runs of `cpu-grpo` in `recorded`."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from sparring.benchmarks.baselines import RECORDED
from sparring.client.run_folder import RunFiles

PICTURE = Path(__file__).parents[1] / "docs" / "learning.png"


def draw() -> None:
    figure = Figure(figsize=(7.5, 2.7), layout="constrained")
    axes = figure.subplots()
    for folder in map(RunFiles, sorted(RECORDED.glob("debug-grpo-*"))):
        checks = folder.metrics("validation")
        steps, rates = ([check[key] for check in checks] for key in ("step", "success_rate"))
        axes.plot(steps, rates, marker="o", label=f"Seed {folder.settings()['seed']}")
    axes.set(
        title="Reward alone teaches a 135M model to fix bugs, on 2 CPU cores",
        xlabel="GRPO steps, after SFT on 24 examples",
        ylabel="Fixed, of 64 unseen\nvalidation functions",
        ylim=(0, 0.8),
    )
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right", ncols=3)
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    draw()
