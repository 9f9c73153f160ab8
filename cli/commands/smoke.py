import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument, Exit, Option

from sparring.cli import flags, output
from sparring.errors import UsageError, require_training_extra

_log = logging.getLogger(__name__)


def smoke(
    script: Annotated[
        Path | None, Argument(help="A script from `sft --scaffold`. Our own trainer by default.")
    ] = None,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="Chat JSONL. A small sample by default.")
    ] = None,
    model: flags.Model = None,
    load_in_4bit: flags.FourBit = False,
    as_json: flags.Json = False,
) -> None:
    """Take two real training steps, and check that the loss is finite and the weights moved."""
    require_training_extra()
    from sparring.training.chat.smoke import sample_rows, smoke

    if script and script.is_dir():
        script /= "train.py"
    if script and script.suffix != ".py" and not data:
        script, data = None, script
    if missing := [path for path in (script, data) if path and not path.is_file()]:
        raise UsageError(f"there is no file {missing[0]}")
    more = [f"--model={model}"] if model else []
    if load_in_4bit:
        more.append("--load-in-4bit")
    if script and (data or more):
        raise UsageError("a script takes its data and its model from its config.yaml")
    _log.info("Taking two training steps")
    with TemporaryDirectory() as scratch:
        sample = Path(scratch, "sample.jsonl")
        sample.write_text(sample_rows(), encoding="utf-8")
        ours = ["-P", "-m", "sparring.cli", "sft", str((data or sample).absolute()), "--held-out=0"]
        result = smoke([str(script.absolute())] if script else [*ours, *more])
    if as_json:
        output.print_json(result.model_dump())
    else:
        if result.error:
            output.say(result.error)
        if result.metrics:
            output.print_table(["Metric", "Latest"], result.metrics.items())
        verdict = f"failed: {result.problem}" if result.problem else "passed"
        output.say(f"The smoke test {verdict}.", "bold")
    if not result.passed:
        raise Exit(1)
    if not script:
        output.suggest("sft", data or "FILE", "-o", "runs/sft", *more, as_json=as_json)
    elif not as_json:
        output.say(f"Next: python {script}")
