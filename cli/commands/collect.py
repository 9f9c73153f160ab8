import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from sparring import jobs
from sparring.cli import flags, output
from sparring.cli.commands.evaluate import SameModel
from sparring.cli.connect import connect
from sparring.client.waiting import DEFAULT_WAIT_SECONDS
from sparring.errors import SparringError
from sparring.files import check_destination, write_whole

if TYPE_CHECKING:
    from sparring.models import Episode

Files = dict[str, dict[str, Any]]

# Chat rows have no place for the job's identity, so a small file beside them holds it.
_RECORD_SUFFIX, _RECORD_FORMAT_VERSION = ".job", 1

_log = logging.getLogger(__name__)


def _write(
    played: list["Episode"], paths: dict[str, Path], policies: dict[str, str], only_successes: bool
) -> Files:
    from sparring.training.chat.collect import chat_rows
    from sparring.training.evaluation.evaluate import require_rules

    scored = [episode for episode in played if episode.scored]
    if not scored:
        raise SparringError(f"all {len(played)} episodes are unscored: {played[0].error}")
    require_rules(scored, scored[0].rules_version)
    files = {}
    for name, path in paths.items():
        wanted = [e for e in scored if e.success.get(name) or not only_successes]
        rows = [row for e in wanted for row in chat_rows(e, name, policies[name])]
        if rows:
            write_whole(path, "".join(json.dumps(row) + "\n" for row in rows))
            files[name] = {"path": str(path), "rows": len(rows)}
        else:
            _log.warning("The %s has no episode to keep, so %s was not written", name, path)
    if files:
        for name in paths.keys() - files.keys():  # It is the replaced job's.
            paths[name].unlink(missing_ok=True)
    return files


def _summary(played: list["Episode"], files: Files) -> dict[str, Any]:
    from sparring.training.evaluation.evaluate import is_complete, tokens_used

    lost = [episode.error for episode in played if not episode.scored]
    scored, used = len(played) - len(lost), tokens_used(played)
    if lost:
        _log.warning("%d episodes are unscored, and left out. The first: %s", len(lost), lost[0])
    counts = {"episodes": scored, "unscored": len(lost), "complete": is_complete(scored, len(lost))}
    return counts | {"tokens": used and used.model_dump(), "files": files}


def _report(summary: dict[str, Any], as_json: bool) -> None:
    files = summary["files"]
    if as_json:
        output.print_json(summary)
    else:
        output.print_table(["Role", "File", "Rows"], ([r, *f.values()] for r, f in files.items()))
        if used := summary["tokens"]:
            output.say(f"Tokens: {used['prompt']:,} read and {used['completion']:,} written.")
        caveat = "" if summary["complete"] else "INCOMPLETE: "
        output.say(
            f"{caveat}{summary['episodes']} episodes were played. Unscored: {summary['unscored']}."
        )
    if not summary["complete"]:
        raise Exit(1)
    output.suggest("validate", next(iter(files.values()))["path"], as_json=as_json)


def _contents(paths: dict[str, Path]) -> dict[str, str]:
    return {name: jobs.file_digest(path) for name, path in paths.items() if path.exists()}


def _earlier_summary(
    out: Path, record: Path, job: jobs.Identity, paths: dict[str, Path], same_model: bool
) -> dict[str, Any]:
    """That of the finished job that wrote `paths`. Raises AnotherJob unless it is this one."""
    from sparring.training import identity

    advice = "choose another -o, or start again with --force"
    try:
        stored = json.loads(record.read_bytes())
        earlier, contents, summary = dict(stored["job"]), stored["contents"], stored["summary"]
    except (OSError, ValueError, KeyError, TypeError):
        raise jobs.AnotherJob(f"{record} does not say which job made {out}: {advice}") from None
    identity.require_same(earlier, job, out, identity.vouched_for(same_model))
    if contents != _contents(paths):
        raise jobs.AnotherJob(f"{out} has changed since it was collected: {advice}")
    _log.info("%s has already ended", out)
    files = {name: file | {"path": str(paths[name])} for name, file in summary["files"].items()}
    return dict(summary) | {"files": files}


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
    same_model: SameModel = False,
) -> None:
    """Write a policy's episodes of the train split as chat JSONL. The teacher plays by default."""
    from sparring.training.evaluation.playing import GameJob
    from sparring.training.evaluation.progress import open_progress

    endpoint = flags.endpoint_settings(concurrency, timeout, request_field)
    record = out.with_name(out.name + _RECORD_SUFFIX)
    with (
        open_progress(out, resume, force, same_model) as progress,
        connect(env_url, tasks, wait) as space,
    ):
        info = space.game(game)
        options = flags.reset_options(info, option, role, difficulty)
        roles = flags.roles_in_play(info, options)
        kept = [name for name in roles if name in info.paid_roles] or roles
        paths = {kept[0]: out}
        if len(kept) > 1:
            paths = {name: out.with_name(f"{out.stem}.{name}{out.suffix}") for name in kept}
        for path in paths.values():
            check_destination(path, force or resume)
        specs = flags.policy_specs(
            roles, ["teacher", *(policy or ())], adapter, temperature, max_tokens, **endpoint
        )
        job = GameJob(space, game, "train", episodes, seed, options, specs, base_url)
        # It decides what is written, and not what is played.
        chosen = {"only_successes": only_successes}
        if any(path.exists() for path in paths.values()) and not (progress.resumes or force):
            summary = _earlier_summary(out, record, job.identity | chosen, paths, same_model)
        else:
            played = job.play(progress)
            names = {name: spec.policy for name, spec in specs.items()}
            summary = _summary(played, _write(played, paths, names, only_successes))
            if not summary["files"]:
                progress.is_done = not summary["unscored"]
                raise SparringError("nothing to write: try more episodes, or a better policy")
            facts = {"job": (progress.job or {}) | chosen, "contents": _contents(paths)}
            version = {"format_version": _RECORD_FORMAT_VERSION}
            write_whole(record, json.dumps(version | facts | {"summary": summary}, indent=1))
            progress.is_done = not summary["unscored"]
    _report(summary, as_json)
