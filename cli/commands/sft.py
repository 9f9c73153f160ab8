from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sparring.cli import flags, output
from sparring.errors import UsageError, checking, require_training_extra


def sft(
    file: Annotated[Path, Argument(help="Chat JSONL.")],
    out: Annotated[Path | None, Option("--output", "-o", help="The run folder to create.")] = None,
    model: flags.Model = None,
    steps: Annotated[int | None, Option(min=1, help="Steps, in place of epochs.")] = None,
    epochs: Annotated[float | None, Option(help="Passes over the file. 1 by default.")] = None,
    batch_size: Annotated[int | None, Option(min=1, help="Rows in a step. 2 by default.")] = None,
    learning_rate: Annotated[float | None, Option(help="5e-4 by default.")] = None,
    max_length: flags.MaxLength = None,
    held_out: Annotated[
        float | None, Option(help="The share of rows kept for measuring loss. 0.05 by default.")
    ] = None,
    role: Annotated[
        str | None, Option(help="The adapter's name. By default the rows' role, or assistant.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="0 by default.")] = None,
    setting: flags.Changes = None,
    scaffold: Annotated[
        Path | None, Option(metavar="DIR", help="Write a script and its config, and do not train.")
    ] = None,
    load_in_4bit: flags.FourBit = False,
    report_to: flags.ReportTo = None,
    resume: flags.Resume = False,
    force: flags.Force = False,
    as_json: flags.Json = False,
    dtype: flags.Dtype = None,
) -> None:
    """Fine-tune a LoRA adapter on a chat file, with loss on the assistant's tokens alone."""
    if bool(out) == bool(scaffold):
        raise UsageError("give -o RUN to train, or --scaffold DIR to write a script")
    if steps and epochs:
        raise UsageError("give --steps or --epochs, not both")
    require_training_extra()
    from sparring.training import processes
    from sparring.training.chat.dataset import require_fit
    from sparring.training.chat.settings import SftSettings
    from sparring.training.chat.validate import validate

    require_fit(file, validate(file))
    from sparring.training.reporting.trackers import tracking
    from sparring.training.store.resuming import start_from, stored_settings

    start = start_from(resume, force)
    given = flags.given(
        data=str(file.resolve()),
        model=model,
        steps=steps,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        max_length=max_length,
        held_out=held_out,
        role=role,
        seed=seed,
        load_in_4bit=load_in_4bit or None,
        dtype=dtype and dtype.value,
    )
    stored = stored_settings(out, start, "sft") if out else None
    with checking("setting"):
        settings = SftSettings.model_validate(
            (stored or {}) | flags.key_values(setting, "--set") | given
        )
    if scaffold:
        from sparring.training.chat.scaffold import write_scaffold

        script = write_scaffold(settings, scaffold, force)
        if as_json:
            output.print_json({"script": str(script), "config": str(scaffold / "config.yaml")})
        else:
            output.say(f"Wrote {script} and its config.yaml. `python {script}` trains.")
        output.suggest("smoke", script, as_json=as_json)
        return
    from sparring.training.chat.finetune import finetune

    assert out
    with tracking(report_to or (), out) as trackers:
        folder = finetune(settings, out, trackers, start)
    if not processes.is_main():
        return
    adapter, taken = folder.adapter(folder.settings()["role"]), folder.metrics("sft")
    losses = [row["loss"] for row in folder.metrics("held_out")]
    if as_json:
        figures = {"steps": len(taken), "loss": taken[-1]["loss"], "held_out_loss": losses}
        output.print_json({"run": str(out), "adapter": str(adapter), **figures})
    else:
        output.say(f"Report: {out / 'report.md'}\nAdapter: {adapter}")
    policy = ["--policy", f"hf:{settings.model}", "--adapter", adapter]
    output.suggest(
        "eval", "GAME_OR_FILE", *policy, "-o", folder.eval_file("final"), as_json=as_json
    )
