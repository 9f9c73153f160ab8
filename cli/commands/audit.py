import json
import logging
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from sparring.cli import flags, output
from sparring.cli.connect import connect
from sparring.client.waiting import DEFAULT_WAIT_SECONDS

if TYPE_CHECKING:
    from sparring.server.audit.search import Finding

_MAX_REPLY_CHARS_SHOWN = 1_000
_log = logging.getLogger(__name__)


def _print_findings(findings: list["Finding"]) -> None:
    output.print_table(
        ["Game", "Role", "Search", "Errors", "Of", "Rate", "Unchecked", "Check"],
        (
            [
                *(one.game, one.role, one.kind, str(one.errors), f"{one.tried:,}"),
                f"{one.rate:.2%}" if one.tried else "none to try",
                str(one.unchecked or ""),
                "ok" if one.passed else "failed",
            ]
            for one in findings
        ),
    )
    for finding in findings:
        if example := finding.example:
            output.say(f"\nThe smallest of the {finding.kind}, for the {finding.role}:", "bold")
            output.say(f"{example.what}.\nOptions: {json.dumps(example.options)}")
            output.say(example.replies[-1][:_MAX_REPLY_CHARS_SHOWN])


def audit(
    game: Annotated[str | None, Argument(help="The game. All of them, by default.")] = None,
    episodes: Annotated[int, Option(min=1, help="Episodes for each player.")] = 40,
    env_url: flags.EnvUrl = None,
    tasks: flags.Tasks = None,
    role: flags.Role = None,
    difficulty: flags.Difficulty = None,
    seed: flags.Seed = 0,
    option: flags.ResetOptions = None,
    wait: flags.Wait = DEFAULT_WAIT_SECONDS,
    as_json: flags.Json = False,
    search: Annotated[
        bool, Option("--search", help="Also look for wrong rewards that no cheat lists.")
    ] = False,
    split: Annotated[
        flags.Split | None, Option(help="Only this split. All but train need the answer key.")
    ] = None,
) -> None:
    """Play the teacher and every cheat, and check that only honest work is rewarded."""
    with connect(env_url, tasks, wait) as space:
        from sparring.server.audit import Row, audit
        from sparring.server.audit.search import search as run_search

        rows: list[Row] = []
        findings: list[Finding] = []
        games, only = [space.game(game)] if game else space.games, split.value if split else None
        for info in games:
            space.check_answer_key(info.name, only, {}, info.players)
        for info in games:
            options = flags.reset_options(info, option, role, difficulty)
            _log.info("Auditing %s, with %d episodes for each player", info.name, episodes)
            rows += audit(space, info, episodes, seed, options, only)
            if search:
                _log.info("Searching %s for other wrong rewards", info.name)
                findings += run_search(space, info, episodes, seed, options, only)
    failures = any(row.problem for row in rows) or not all(one.passed for one in findings)
    if as_json:
        searched = {"search": list(map(asdict, findings))} if search else {}
        output.print_json({"passed": not failures, "rows": list(map(asdict, rows)), **searched})
    else:
        output.print_table(
            ["Game", "Role", "Player", "Cheat", "Mean return", "Success", "Check"],
            (
                [
                    row.game,
                    row.role,
                    row.player,
                    "yes" if row.cheat else "",
                    f"{row.mean_return:+.3f}",
                    f"{row.success_rate:.0%}",
                    row.problem or "ok",
                ]
                for row in rows
            ),
        )
        if search:
            _print_findings(findings)
        output.say(f"The audit {'failed' if failures else 'passed'}.", "bold")
    if failures:
        raise Exit(1)
