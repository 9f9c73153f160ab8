import logging
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

from sparring.cli import flags, output
from sparring.cli.connect import connect
from sparring.client.waiting import DEFAULT_WAIT_SECONDS

_log = logging.getLogger(__name__)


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
) -> None:
    """Play the teacher and every cheat, and check that only honest work is paid."""
    with connect(env_url, tasks, wait) as space:
        from sparring.server.audit import Row, audit

        rows: list[Row] = []
        for info in [space.game(game)] if game else space.games:
            options = flags.reset_options(info, option, role, difficulty)
            _log.info("Auditing %s, with %d episodes for each player", info.name, episodes)
            rows += audit(space, info, episodes, seed, options)
    failures = [row for row in rows if row.problem]
    if as_json:
        output.print_json({"passed": not failures, "rows": list(map(asdict, rows))})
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
        output.say(f"The audit {'failed' if failures else 'passed'}.", "bold")
    if failures:
        raise Exit(1)
