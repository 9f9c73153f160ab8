import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from sparring.cli import flags, output
from sparring.cli.connect import connect
from sparring.cli.keeping import keeping, writing
from sparring.client.waiting import DEFAULT_WAIT_SECONDS
from sparring.errors import SparringError
from sparring.files import write_whole

if TYPE_CHECKING:
    from sparring.models import Episode

Files = dict[str, dict[str, Any]]

_log = logging.getLogger(__name__)


def _write(
    played: list["Episode"], paths: dict[str, Path], policies: dict[str, str], only_successes: bool
) -> Files:
    from sparring.training.chat.collect import chat_rows

    scored = [episode for episode in played if episode.scored]
    if not scored:
        raise SparringError(f"all {len(played)} episodes are unscored: {played[0].error}")
    files = {}
    for name, path in paths.items():
        wanted = [e for e in scored if e.success.get(name) or not only_successes]
        rows = [row for e in wanted for row in chat_rows(e, name, policies[name])]
        if rows:
            with writing(path):
                write_whole(path, "".join(json.dumps(row) + "\n" for row in rows))
            files[name] = {"path": str(path), "rows": len(rows)}
        else:
            _log.warning("The %s has no episode to keep, so %s was not written", name, path)
    return files


def _report(played: list["Episode"], files: Files, as_json: bool) -> None:
    from sparring.training.evaluation.evaluate import is_complete, tokens_used

    lost = [episode.error for episode in played if not episode.scored]
    scored, used = len(played) - len(lost), tokens_used(played)
    complete = is_complete(scored, len(lost))
    if lost:
        _log.warning("%d episodes are unscored, and left out. The first: %s", len(lost), lost[0])
    if as_json:
        counts = {"episodes": scored, "unscored": len(lost), "complete": complete}
        output.print_json(counts | {"tokens": used and used.model_dump(), "files": files})
    else:
        output.print_table(["Role", "File", "Rows"], ([r, *f.values()] for r, f in files.items()))
        if used:
            output.say(f"Tokens: {used.prompt:,} read and {used.completion:,} written.")
        caveat = "" if complete else "INCOMPLETE: "
        output.say(f"{caveat}{scored} episodes were played. Unscored: {len(lost)}.")
    if not complete:
        raise Exit(1)
    output.suggest("validate", next(iter(files.values()))["path"], as_json=as_json)


def _report_earlier(paths: dict[str, Path], as_json: bool) -> None:
    files = {
        name: {"path": str(path), "rows": path.read_bytes().count(b"\n")}
        for name, path in paths.items()
        if path.exists()
    }
    _log.info("That run has already ended")
    if as_json:
        output.print_json({"complete": True, "files": files})
    else:
        output.print_table(["Role", "File", "Rows"], ([r, *f.values()] for r, f in files.items()))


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
    resume: flags.ResumeOutput = False,
    concurrency: flags.Concurrency = None,
    timeout: flags.Timeout = None,
    request_field: flags.RequestFields = None,
) -> None:
    """Write a policy's episodes of the train split as chat JSONL. The teacher plays by default."""
    endpoint = flags.endpoint_settings(concurrency, timeout, request_field)
    with keeping(out, resume, force) as work:
        with connect(env_url, tasks, wait) as space:
            from sparring.cli.playing import SplitJob

            info = space.game(game)
            options = flags.reset_options(info, option, role, difficulty)
            roles = flags.seats(info, options)
            kept = [name for name in roles if name in info.paid_roles] or roles
            named = {name: out.with_name(f"{out.stem}.{name}{out.suffix}") for name in kept}
            paths = named if kept[1:] else {kept[0]: out}
            if work.has_ended_before(*paths.values()):
                _report_earlier(paths, as_json)
                return
            specs = flags.policy_specs(
                roles, ["teacher", *(policy or ())], adapter, temperature, max_tokens, **endpoint
            )
            job = SplitJob(game, "train", episodes, seed, options, specs, base_url)
            played = job.play(space, work.progress)
        names = {name: spec.policy for name, spec in specs.items()}
        files = _write(played, paths, names, only_successes)
        work.is_done = all(episode.scored for episode in played)
        if not files:
            raise SparringError("there was nothing to write: try more episodes, or a better policy")
        _report(played, files, as_json)
