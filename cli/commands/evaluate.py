import logging
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from sparring.cli import flags, output
from sparring.cli.connect import connect
from sparring.client.waiting import DEFAULT_WAIT_SECONDS
from sparring.errors import UsageError
from sparring.files import check_destination, write_whole

if TYPE_CHECKING:
    from sparring.training.evaluation.evaluate import Evaluation
    from sparring.training.evaluation.playing import EvalJob

SameModel = Annotated[
    bool,
    Option("--same-model", help="With --resume: the model is the same, at another endpoint."),
]

_DEFAULT_EPISODES = 100
_log = logging.getLogger(__name__)


def _report(result: "Evaluation", out: Path | None, as_json: bool) -> None:
    from sparring.cli.scores import print_evaluation
    from sparring.training.evaluation.evaluate import headline

    if result.unscored:
        reason = next(episode.error for episode in result.episodes if not episode.scored)
        _log.warning(
            "%d episodes are unscored, and left out. The first: %s", result.unscored, reason
        )
    if as_json:
        output.print_json(result.model_dump(exclude={"episodes"}))
    else:
        print_evaluation(result)
    if not result.complete:
        if as_json:
            _log.warning(headline(result))
        raise Exit(1)
    output.suggest("compare", "BASELINE.json", out or "THIS_EVAL.json", as_json=as_json)


def _earlier_result(out: Path, job: "EvalJob", same_model: bool) -> "Evaluation":
    """The finished evaluation in `out`. Raises AnotherJob unless it is this job's."""
    from sparring.jobs import AnotherJob
    from sparring.training import identity
    from sparring.training.evaluation.evaluate import Evaluation

    result = Evaluation.load(out)
    if not result.job:
        raise AnotherJob(
            f"{out} does not record which job made it, so it may be another's: choose another -o, "
            "or start again with --force"
        )
    identity.require_same(result.job, job.identity, out, identity.vouched_for(same_model))
    _log.info("%s has already ended", out)
    return result


def _check_file_flags(file: Path, out: Path | None, *game_flags: object) -> None:
    if any(game_flags):
        raise UsageError("a file needs no --env-url, --tasks, --role, --difficulty or --option")
    if out and out.exists() and file.exists() and out.samefile(file):
        raise UsageError(f"-o would replace {file}, which is the test itself")


def _check_agent_flags(game: str, *model_flags: object) -> None:
    if game != "repair":
        raise UsageError("--agent is for the game repair")
    if any(model_flags):
        raise UsageError(
            "an agent brings its own model, and works on packs on this machine: give no --policy, "
            "--adapter, --temperature, --base-url, --env-url, --role or --option"
        )


def _write_sample(path: Path, force: bool, as_json: bool) -> None:
    from sparring.training.chat.cases import SAMPLE

    check_destination(path, force)
    write_whole(path, SAMPLE)
    if as_json:
        output.print_json({"file": str(path)})
    else:
        output.say(f"Wrote {path}, with a row for each kind of match.")
    output.suggest("eval", path, "--policy", "hf:MODEL", "-o", "base.json", as_json=as_json)


def evaluate(
    game: Annotated[
        str | None,
        Argument(metavar="GAME|FILE", help="A game, or JSONL of {messages, expected, match}."),
    ] = None,
    policy: flags.Policies = None,
    out: Annotated[Path | None, Option("--output", "-o", help="The eval file to write.")] = None,
    split: Annotated[flags.Split, Option(help="The tasks to play.")] = flags.Split.test,
    episodes: Annotated[
        int | None, Option(min=1, help="How many: 100, or with --agent one for each task.")
    ] = None,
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
    limit: Annotated[int | None, Option(min=1, help="Score only this many rows.")] = None,
    init: Annotated[bool, Option("--init", help="Write a sample FILE, and stop.")] = False,
    dtype: flags.Dtype = None,
    thinking: flags.Thinking = False,
    resume: flags.ResumeOutput = False,
    samples: Annotated[
        int, Option(min=1, help="Play each episode this many times, for pass@k and pass^k.")
    ] = 1,
    concurrency: flags.Concurrency = None,
    timeout: flags.Timeout = None,
    request_field: flags.RequestFields = None,
    same_model: SameModel = False,
    agent: Annotated[
        str | None,
        Option(metavar="COMMAND", help="For repair: run this in a checkout of each task."),
    ] = None,
    agent_reads: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Let the agent read this hidden path. Repeatable."),
    ] = None,
) -> None:
    """Score a policy or an agent program on a game's held-out tasks, or on a file of your own."""
    if init:
        _write_sample(Path(game or out or "eval.jsonl"), force, as_json)
        return
    if not game:
        raise UsageError("give a game or a file to evaluate on. --init writes a sample file")
    if agent is not None:
        _check_agent_flags(game, policy, adapter, temperature, env_url, role, option, base_url)
    elif agent_reads:
        raise UsageError("--agent-reads needs --agent")
    elif not policy:
        raise UsageError("give --policy: scripted, random, teacher, hf:MODEL or openai:MODEL")
    if is_file := not game.replace("-", "_").isidentifier():
        _check_file_flags(Path(game), out, env_url, tasks, role, difficulty, option)
    if samples > 1 and policy and not temperature:
        _log.warning("At temperature 0 the samples will hardly differ: give --temperature")
    endpoint = flags.endpoint_settings(concurrency, timeout, request_field)
    settings = policy, adapter, temperature, max_tokens, thinking, dtype
    from sparring.training.chat.score import ROLE, FileJob
    from sparring.training.evaluation.playing import GameJob
    from sparring.training.evaluation.progress import open_progress

    with open_progress(out, resume, force, same_model) as progress, ExitStack() as server:
        if out:
            check_destination(out, force or resume)
        job: EvalJob
        if agent is not None:
            from sparring.cli.agent_job import AgentJob, AgentSettings

            own_files = [progress.path, *filter(None, [out])]
            how = AgentSettings(agent, timeout, concurrency, own_files, agent_reads or [])
            level = difficulty and str(difficulty)
            job = AgentJob(how, tasks or [], split.value, level, limit or episodes, seed, samples)
        elif is_file:
            spec = flags.policy_specs([ROLE], *settings, **endpoint)[ROLE]
            job = FileJob(Path(game), limit, spec, base_url, seed, samples)
        else:
            space = server.enter_context(connect(env_url, tasks, wait))
            options = flags.reset_options(space.game(game), option, role, difficulty)
            roles = flags.roles_in_play(space.game(game), options)
            specs = flags.policy_specs(roles, *settings, **endpoint)
            if empty := [name for name in roles if name not in specs]:
                raise UsageError(f"no --policy was given for the {empty[0]}")
            count = limit or episodes or _DEFAULT_EPISODES
            job = GameJob(space, game, split.value, count, seed, options, specs, base_url, samples)
        if out and out.exists() and not (progress.resumes or force):
            result = _earlier_result(out, job, same_model)
        else:
            result = job.evaluate(progress)
            if out:
                result.save(out)
            progress.is_done = not result.unscored or (result.complete and not out)
    _report(result, out, as_json)
