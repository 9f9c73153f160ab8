import json
import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from sparring.cli import flags, output
from sparring.cli.connect import connect
from sparring.client.waiting import DEFAULT_WAIT_SECONDS
from sparring.errors import SparringError
from sparring.training.store.files import check_destination, write_whole

_log = logging.getLogger(__name__)


def collect(
    game: flags.Game,
    out: Annotated[
        Path,
        Option("--output", "-o", help="The file to write. Several roles each get NAME.ROLE.jsonl."),
    ],
    policy: flags.Policies = None,
    episodes: Annotated[int, Option(min=1, help="How many episodes to play.")] = 200,
    only_successes: Annotated[
        bool, Option("--only-successes", help="Keep only what a role won.")
    ] = False,
    adapter: flags.Adapters = None,
    temperature: flags.Temperatures = None,
    max_tokens: flags.MaxTokens = None,
    base_url: flags.BaseUrl = None,
    env_url: flags.EnvUrl = None,
    tasks: flags.Tasks = None,
    role: flags.Role = None,
    difficulty: flags.Difficulty = None,
    seed: flags.Seed = 0,
    option: flags.ResetOptions = None,
    wait: flags.Wait = DEFAULT_WAIT_SECONDS,
    force: flags.Force = False,
    as_json: flags.Json = False,
) -> None:
    """Write a policy's episodes of the train split as chat JSONL. The teacher plays by default."""
    with connect(env_url, tasks, wait) as space:
        from sparring.cli.playing import play_split
        from sparring.training.chat.collect import chat_rows

        info = space.game(game)
        options = flags.reset_options(info, option, role, difficulty)
        roles = flags.seats(info, options)
        kept = [name for name in roles if name in info.paid_roles] or roles
        paths = {r: out.with_name(f"{out.stem}.{r}{out.suffix}") if kept[1:] else out for r in kept}
        for path in paths.values():
            check_destination(path, force)
        specs = flags.policy_specs(
            roles, ["teacher", *(policy or ())], adapter, temperature, max_tokens
        )
        played = play_split(space, game, "train", episodes, seed, options, specs, base_url)
    scored = [episode for episode in played if episode.scored]
    if not scored:
        raise SparringError(f"all {len(played)} episodes are unscored: {played[0].error}")
    files = {}
    for name, path in paths.items():
        wanted = [e for e in scored if e.success.get(name) or not only_successes]
        rows = [row for e in wanted for row in chat_rows(e, name, specs[name].policy)]
        if rows:
            write_whole(path, "".join(json.dumps(row) + "\n" for row in rows))
            files[name] = {"path": str(path), "rows": len(rows)}
        else:
            _log.warning("The %s has no episode to keep, so %s was not written", name, path)
    if not files:
        raise SparringError("there was nothing to write: try more episodes, or a stronger policy")
    unscored = len(played) - len(scored)
    if as_json:
        output.print_json({"episodes": len(scored), "unscored": unscored, "files": files})
    else:
        output.print_table(["Role", "File", "Rows"], ([r, *f.values()] for r, f in files.items()))
        output.say(f"{len(scored)} episodes were played. Unscored: {unscored}.")
    output.suggest("validate", next(iter(files.values()))["path"], as_json=as_json)
