import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sparring.cli import flags, output
from sparring.cli.connect import connect
from sparring.client.waiting import DEFAULT_WAIT_SECONDS
from sparring.errors import UsageError
from sparring.training.store.files import check_destination, write_whole

if TYPE_CHECKING:
    from sparring.training.evaluation.evaluate import Evaluation

_log = logging.getLogger(__name__)


def _print(result: "Evaluation") -> None:
    from sparring.training.evaluation.evaluate import with_interval

    scored = [episode for episode in result.episodes if episode.scored]
    for title, wanted in (("A success", True), ("A failure", False)):
        for episode in [e for e in scored if e.success.get(result.role, False) == wanted][:1]:
            options = episode.options
            place = f"line {options['line']}" if "line" in options else f"seed {options['seed']}"
            output.say(f"{title}: {episode.task_id}, {place}", "bold underline")
            output.print_episode(episode)
            output.say()
    output.print_table(
        ["Role", "Policy", "Success (95% interval)", "Mean return", "Unparsable", "Syntax errors"],
        (
            [
                role,
                result.policies[role]["policy"],
                with_interval(score),
                f"{score.mean_return:+.3f}",
                f"{score.unparsable_rate:.1%}",
                f"{score.syntax_error_rate:.1%}",
            ]
            for role, score in result.roles.items()
        ),
    )
    output.say()
    output.print_table(
        ["Source", "Episodes", f"Success of the {result.role}"],
        ([source, score.n, with_interval(score)] for source, score in result.by_source.items()),
    )
    if result.metrics:
        output.say()
        output.print_table(["Metric", "Mean"], ([n, f"{v:.2f}"] for n, v in result.metrics.items()))
    output.say(
        f"\n{result.n} episodes on {result.tasks} {result.split} tasks, with a mean of "
        f"{result.mean_steps:.2f} steps. Unscored: {result.unscored}."
    )


def _finish(result: "Evaluation", out: Path | None, as_json: bool) -> None:
    if result.unscored:
        reason = next(episode.error for episode in result.episodes if not episode.scored)
        _log.warning(
            "%d episodes are unscored, and left out. The first: %s", result.unscored, reason
        )
    if out:
        result.save(out)
    if as_json:
        output.print_json(result.model_dump(exclude={"episodes"}))
    else:
        _print(result)
    output.suggest("compare", "BASELINE.json", out or "WRITTEN_WITH_-o.json", as_json=as_json)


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
    episodes: Annotated[int, Option(min=1, help="How many episodes.")] = 100,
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
) -> None:
    """Score a policy on a game's held-out tasks, or on a file of your own."""
    if init:
        _write_sample(Path(game or out or "eval.jsonl"), force, as_json)
        return
    if not game:
        raise UsageError("give a game or a file to evaluate on. --init writes a sample file")
    if not policy:
        raise UsageError("give --policy: scripted, random, teacher, hf:MODEL or openai:MODEL")
    if out:
        check_destination(out, force)
    if not game.replace("-", "_").isidentifier():
        if env_url or tasks or role or difficulty or option:
            raise UsageError("a file needs no --env-url, --tasks, --role, --difficulty or --option")
        if out and out.exists() and Path(game).exists() and out.samefile(game):
            raise UsageError(f"-o would replace {game}, which is the test itself")
        from sparring.training.chat.cases import read_cases

        cases = read_cases(Path(game))[:limit]
        from sparring.training.chat.score import ROLE, score_cases

        spec = flags.policy_specs(
            [ROLE], policy, adapter, temperature, max_tokens, thinking, dtype
        )[ROLE]
        _finish(score_cases(cases, Path(game).name, spec, base_url, seed), out, as_json)
        return
    episodes = limit or episodes
    with connect(env_url, tasks, wait) as space:
        from sparring.cli.playing import play_split
        from sparring.training.evaluation.evaluate import summarise

        info = space.game(game)
        options = flags.reset_options(info, option, role, difficulty)
        roles = flags.seats(info, options)
        specs = flags.policy_specs(roles, policy, adapter, temperature, max_tokens, thinking, dtype)
        if empty := [name for name in roles if name not in specs]:
            raise UsageError(f"no --policy was given for the {empty[0]}")
        played = play_split(space, game, split.value, episodes, seed, options, specs, base_url)
    headline = info.default_role if info.default_role in roles else roles[0]
    policies = {name: asdict(specs[name]) for name in roles}
    _finish(summarise(played, headline, split.value, policies), out, as_json)
