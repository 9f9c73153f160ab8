import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from sparring.cli import flags, output

_CASES_SHOWN, _REPLY_CHARS = 10, 60
_log = logging.getLogger(__name__)


def compare(
    a: Annotated[Path, Argument(help="An eval file: the baseline.")],
    b: Annotated[Path, Argument(help="An eval file of the same tasks.")],
    as_json: flags.Json = False,
    across: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A reset option, or rules, whose change is what to compare."),
    ] = None,
) -> None:
    """Say whether B is really better than A, with their episodes paired by task and seed."""
    from sparring.training.evaluation.compare import compare, in_points
    from sparring.training.evaluation.evaluate import Evaluation, is_complete

    results = Evaluation.load(a), Evaluation.load(b)
    found = compare(*results, across or ())
    complete = is_complete(found.n, found.unscored)
    if as_json:
        output.print_json(found.model_dump() | {"complete": complete})
    else:
        for title, cases in (("Fixed", found.fixed), ("Broken", found.broken)):
            output.say(f"{title} by B: {len(cases)}", "bold")
            if cases:
                rows = (
                    [
                        c.task_id,
                        *(" ".join(r.split())[:_REPLY_CHARS] for r in (c.reply_a, c.reply_b)),
                    ]
                    for c in cases[:_CASES_SHOWN]
                )
                output.print_table(["Task", "A's reply", "B's reply"], rows)
            if len(cases) > _CASES_SHOWN:
                output.say("--json lists them all.")
        output.say(
            f"\nA: {found.rate_a:.1%}. B: {found.rate_b:.1%}. {found.n} pairs on {found.tasks} "
            f"tasks. Left out as unscored: {found.unscored}."
        )
        output.say(f"B less A: {in_points(found)}, p = {found.p_value:.2g}.")
        if found.across:
            output.say(f"From A to B, {'; '.join(found.across)}.")
        caveat = "" if complete else f"INCOMPLETE: {found.unscored} pairs are unscored. "
        output.say(f"{caveat}Verdict: {found.verdict}.", "bold")
    if not complete:
        _log.warning("Too many pairs are unscored: finish both evaluations with --resume")
        raise Exit(1)
    if found.across:  # The verdict is not about the policy, so it is no reason to push one.
        return
    if found.verdict == "better":
        run = b.parent.parent if (b.parent.parent / "run.json").exists() else "RUN"
        output.suggest("push", run, "OWNER/REPO", as_json=as_json)
    elif found.verdict == "unclear":
        game = results[0].game
        more = ["FILE_WITH_MORE_ROWS"] if game == "file" else [game, "--episodes", 4 * found.n]
        output.suggest("eval", *more, "--policy", "P", as_json=as_json)
    else:
        output.suggest("validate", "TRAINING_FILE", as_json=as_json)
