from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from sparring.cli import flags, output

if TYPE_CHECKING:
    from sparring.training.chat.validate import Validation

_PROBLEMS_SHOWN, _LINES_SHOWN = 50, 12


def _print(found: "Validation") -> None:
    for number, sample in enumerate(found.samples, 1):
        output.say(f"Sample {number}", "bold")
        for message in sample:
            output.say(f"  {message['role']}: {' '.join(message['content'].split())}")
    if found.tokens:
        output.say()
        output.print_table(
            ["Tokens", "Rows", "Min", "Median", "90th", "95th", "Max", "Mean"],
            (
                [kind, *(f"{figure:,.0f}" for figure in spread.model_dump().values())]
                for kind, spread in found.tokens.items()
            ),
        )
    output.say(f"\n{found.valid_rows:,} of {found.rows:,} rows are valid.")
    for problem in found.problems[:_PROBLEMS_SHOWN]:
        output.say(f"Line {problem.line}: {problem.message}")
    if len(found.problems) > _PROBLEMS_SHOWN:
        output.say("There are more problems: --json lists them.")
    for warning in found.warnings:
        lines = ", ".join(map(str, warning.lines[:_LINES_SHOWN]))
        if len(warning.lines) > _LINES_SHOWN:
            lines += ", ..."
        output.say(f"Warning: {warning.message}" + (f" (line {lines})" if lines else ""))
    output.say(f"Verdict: {found.readiness}. {found.recommendation}", "bold")


def validate(
    file: Annotated[Path, Argument(help="Chat JSONL, with a list of messages in each row.")],
    model: Annotated[
        str | None, Option(help="Whose tokenizer and chat template. The cpu preset's by default.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Count no tokens, and load no model.")] = False,
    max_length: flags.MaxLength = None,
    eval_file: Annotated[
        Path | None, Option(help="Warn of rows that this eval file also has.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Check every row of a chat file, and say whether it is fit to train on."""
    from sparring.training.chat.validate import DEFAULT_MAX_LENGTH, validate

    encoder = None
    if not quick:
        from sparring.errors import require_training_extra
        from sparring.training.settings import PRESETS

        require_training_extra("--quick works without it")
        from sparring.training.chat.tokens import ChatEncoder

        encoder = ChatEncoder.for_model(model or PRESETS["cpu"].model)
    found = validate(file, encoder, max_length or DEFAULT_MAX_LENGTH, eval_file)
    if as_json:
        output.print_json(found.model_dump())
    else:
        _print(found)
    if found.readiness == "fix_first":
        output.suggest("validate", file, as_json=as_json)
        raise Exit(1)
    same_model = ["--model", model] if model else []
    output.suggest("smoke", "--data", file, *same_model, as_json=as_json)
