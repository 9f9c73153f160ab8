"""The report of a run of `sft`, drawn from its folder alone."""

from pathlib import Path

from sparring.training.reporting.markdown import render
from sparring.training.reporting.plots import plot_loss
from sparring.training.store.run_folder import RunFolder

_TEMPLATE = Path(__file__).with_name("report.md.jinja")


def write_sft_report(folder: RunFolder) -> Path:
    settings, steps, held_out = folder.settings(), folder.metrics("sft"), folder.metrics("held_out")
    plot_loss(steps, held_out, folder.path / "loss.png")
    return render(
        _TEMPLATE,
        folder.path / "report.md",
        settings=settings,
        data=Path(settings["data"]).name,
        steps=steps,
        held_out=held_out,
        finished=folder.is_finished() or folder.adapter(settings["role"]).exists(),
        results=folder.evaluations() | folder.other_evaluations(),
        minutes=folder.write_summary()["duration_seconds"] / 60,
    )
