"""The `sparring` command."""

import io
import logging
import signal
import sys
from collections.abc import Sequence

import typer

from sparring.cli.commands import (
    audit,
    checkout,
    collect,
    compare,
    deploy,
    evaluate,
    manifest,
    mine,
    new_game,
    play,
    push,
    report,
    serve,
    sft,
    smoke,
    tasks,
    train,
    tune_prompt,
    validate,
    view,
)
from sparring.credentials import redacted
from sparring.errors import SparringError, UsageError
from sparring.messages import inert
from sparring.training import processes

app = typer.Typer(
    help="RL environments whose rewards can be trusted, and the trainer that goes with them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(serve.serve)
app.command()(tasks.tasks)
app.command()(mine.mine)
app.command()(checkout.checkout)
app.command()(checkout.grade)
app.command()(play.play)
app.command()(audit.audit)
app.command()(collect.collect)
app.command()(validate.validate)
app.command()(smoke.smoke)
app.command()(sft.sft)
app.command("eval")(evaluate.evaluate)
app.command()(compare.compare)
app.command()(view.view)
app.command()(train.train)
app.command()(tune_prompt.tune_prompt)
app.command()(report.report)
app.command()(push.push)
app.command()(deploy.deploy)
app.command()(new_game.new_game)
app.command(hidden=True)(manifest.manifest)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "" if record.levelno < logging.WARNING else f"{record.levelname.title()}: "
        return prefix + inert(redacted(super().format(record)))


def main(arguments: Sequence[str] | None = None) -> None:
    # OpenEnv imports its own web page, which we never serve, and with it Gradio: most of a
    # command's start-up. OpenEnv treats that module as optional.
    sys.modules.setdefault("openenv.core.env_server.web_interface", None)  # type: ignore[arg-type]
    if isinstance(sys.stdout, io.TextIOWrapper):  # An ASCII locale cannot print an accent.
        sys.stdout.reconfigure(errors="backslashreplace")
    progress = logging.StreamHandler()
    progress.setFormatter(_Formatter())
    logger = logging.getLogger("sparring")
    logger.handlers, logger.propagate = [progress], False
    logger.setLevel(logging.INFO if processes.is_main() else logging.ERROR)
    # Unwinding stops any server or sandbox that the command started.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app(arguments, prog_name="sparring")
    except SparringError as error:
        typer.echo(inert(redacted(f"Error: {error}")), err=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
