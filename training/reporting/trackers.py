"""Sends a run's metrics to Weights & Biases, Trackio or TensorBoard."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sparring.errors import UsageError
from sparring.training.store.run_folder import StepCallback

TRACKERS = ("wandb", "trackio", "tensorboard")


def _scalars(row: dict[str, Any]) -> dict[str, float]:
    parts = [row["stage"], row.get("role"), row.get("checkpoint")]
    return {
        "/".join([*filter(None, parts), name]): value
        for name, value in row.items()
        if isinstance(value, int | float) and name != "format_version"
    }


def _tracker(name: str, run: Path, stack: ExitStack) -> StepCallback:
    @cache
    def started() -> Any:
        """At the first row: the run's folder must still be empty when the run begins."""
        if name == "tensorboard":
            writer = import_module("torch.utils.tensorboard").SummaryWriter(run / "tensorboard")
            stack.callback(writer.close)
            return writer
        library = import_module(name)
        library.init(project="sparring", name=run.name)
        stack.callback(library.finish)
        return library

    def send(row: dict[str, Any]) -> None:
        if name != "tensorboard":
            started().log(_scalars(row))
            return
        for tag, value in _scalars(row).items():
            started().add_scalar(tag, value, row.get("step", 0))
        started().flush()

    return send


@contextmanager
def tracking(names: Sequence[str], run: Path) -> Iterator[list[StepCallback]]:
    for name in names:
        if name not in TRACKERS:
            raise UsageError(f"--report-to takes {', '.join(TRACKERS)}, not {name!r}")
        if not find_spec(name):
            raise UsageError(f"--report-to {name} needs its package: pip install {name}")
    with ExitStack() as stack:
        yield [_tracker(name, run, stack) for name in dict.fromkeys(names)]
