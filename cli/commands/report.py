from pathlib import Path
from typing import Annotated

from typer import Argument

from sparring.cli import flags, output
from sparring.errors import UsageError, require_training_extra


def report(
    run: Annotated[Path, Argument(help="A run folder, finished or not.")],
    as_json: flags.Json = False,
) -> None:
    """Draw a run's report and plots again, from its folder alone."""
    if not (run / "run.json").is_file():
        raise UsageError(f"{run} is not a run folder: it has no run.json")
    require_training_extra()
    from sparring.training.chat.report import write_sft_report
    from sparring.training.prompts.report import write_prompt_report
    from sparring.training.reporting.report import write_report
    from sparring.training.store.run_folder import RunFolder

    folder = RunFolder(run)
    writers = {"train": write_report, "sft": write_sft_report, "tune-prompt": write_prompt_report}
    try:
        path = writers[folder.kind()](folder)
    except (ValueError, KeyError) as error:
        raise UsageError(f"a file in {run} is damaged: {error!r:.200}") from None
    if as_json:
        output.print_json({"report": str(path), **folder.summary()})
    else:
        output.say(f"Report: {path}")
    if folder.kind() != "tune-prompt":
        output.suggest("push", run, "OWNER/REPO", as_json=as_json)
