"""Turns played episodes into an eval file: the figures, and the episodes that they came from."""

from collections.abc import Sequence
from math import comb, sqrt
from pathlib import Path
from statistics import NormalDist, fmean
from typing import Any

from more_itertools import map_reduce
from pydantic import BaseModel, computed_field, field_validator
from scipy.stats import ttest_1samp

from sparring.credentials import redacted_fields
from sparring.errors import SparringError, UsageError
from sparring.files import write_whole
from sparring.models import Episode, Tokens

_Z = NormalDist().inv_cdf(0.975)


class Estimate(BaseModel):
    rate: float
    ci95: tuple[float, float]


def wilson_interval(rate: float, tasks: int) -> tuple[float, float]:
    """It is as wide as if all of a task's episodes had ended alike, which is the worst case."""
    weight = _Z**2 / tasks
    middle = (rate + weight / 2) / (1 + weight)
    half = _Z * sqrt(rate * (1 - rate) / tasks + weight / (4 * tasks)) / (1 + weight)
    return (middle - half if rate > 0 else 0.0), (middle + half if rate < 1 else 1.0)


def pass_rates(
    episodes: Sequence[Episode], role: str
) -> tuple[dict[int, Estimate], dict[int, Estimate]]:
    """The chances that any, and that all, of k samples succeed. Both estimates are unbiased.

    Each k is taken over the resets that have at least k scored samples.
    """
    wins = map_reduce(episodes, lambda e: e.key[:2], lambda e: e.success.get(role, False))
    most = max(map(len, wins.values()))
    any_of_k, all_of_k = {}, {}
    for k in sorted({k for k in (1, 2, 4, 5, 8, 10, 16, 32, 64, 100, most) if k <= most > 1}):
        counts = [(len(own), sum(own)) for own in wins.values() if len(own) >= k]
        tasks = len({task_id for (task_id, _), own in wins.items() if len(own) >= k})
        any_rate = fmean(1 - comb(n - won, k) / comb(n, k) for n, won in counts)
        all_rate = fmean(comb(won, k) / comb(n, k) for n, won in counts)
        any_of_k[k] = Estimate(rate=any_rate, ci95=wilson_interval(any_rate, tasks))
        all_of_k[k] = Estimate(rate=all_rate, ci95=wilson_interval(all_rate, tasks))
    return any_of_k, all_of_k


# Version 2 has the identity of the job that made it.
EVAL_FORMAT_VERSION = 2
# Unscored episodes are left out, and with more than this share the rest may well mislead.
MAX_UNSCORED_SHARE = 0.05


class Score(BaseModel):
    """`n` counts scored episodes. `ci95` is a Wilson interval for the success rate."""

    n: int
    tasks: int
    success_rate: float
    ci95: tuple[float, float]
    mean_return: float


class RoleScore(Score):
    """The rates are shares of the role's replies. A syntax error is also unparsable.

    `context_full` counts the episodes that it lost by filling its context.
    """

    unparsable_rate: float
    syntax_error_rate: float
    cut_rate: float = 0.0
    context_full: int = 0


class Evaluation(Score):
    """The figures at the top level are those of `role`. `metrics` are the means of the game's.

    With several samples of each reset, `pass_at_k` gives the chance that any of k succeeds, and
    `pass_all_k` the chance that all do, which is known as pass^k. `tokens` is for all roles.
    `job` is the identity of the `sparring eval` that made it.
    """

    format_version: int = EVAL_FORMAT_VERSION
    game: str
    role: str
    split: str
    policies: dict[str, dict[str, Any]]
    unscored: int
    mean_steps: float
    roles: dict[str, RoleScore]
    by_source: dict[str, Score]
    metrics: dict[str, float] = {}
    rules_version: int = 1
    cut_rate: float = 0.0
    tokens: Tokens | None = None
    pass_at_k: dict[int, Estimate] = {}
    pass_all_k: dict[int, Estimate] = {}
    context_full: int = 0
    job: dict[str, Any] | None = None
    episodes: list[Episode]

    @field_validator("policies")
    @classmethod
    def _without_credentials(cls, policies: Any) -> Any:
        """Files of earlier releases may hold a key among an endpoint's request fields."""
        return {
            role: facts | {"request_fields": redacted_fields(facts["request_fields"])}
            if "request_fields" in facts
            else facts
            for role, facts in policies.items()
        }

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return is_complete(self.n, self.unscored)

    def save(self, path: Path) -> None:
        write_whole(path, self.model_dump_json(indent=1))

    @classmethod
    def load(cls, path: Path) -> "Evaluation":
        try:
            loaded = cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        except ValueError:
            raise UsageError(
                f"{path} is damaged, or is not what `sparring eval -o` writes"
            ) from None
        if loaded.format_version > EVAL_FORMAT_VERSION:
            raise UsageError(f"{path} was made by a later release: upgrade Sparring")
        return loaded


def is_complete(scored: int, unscored: int) -> bool:
    return unscored <= MAX_UNSCORED_SHARE * (scored + unscored)


def score(episodes: Sequence[Episode], role: str) -> Score:
    """Episodes of one task are not independent, so the interval counts each task once."""
    rate = fmean(episode.success.get(role, False) for episode in episodes)
    tasks = len({episode.task_id for episode in episodes})
    return Score(
        n=len(episodes),
        tasks=tasks,
        success_rate=rate,
        ci95=wilson_interval(rate, tasks),
        mean_return=fmean(episode.returns.get(role, 0.0) for episode in episodes),
    )


def scores_by(tag: str, episodes: Sequence[Episode], role: str) -> dict[str, Score]:
    groups: dict[str, list[Episode]] = {}
    for episode in episodes:
        if episode.scored and tag in episode.tags:
            groups.setdefault(episode.tags[tag], []).append(episode)
    return {value: score(groups[value], role) for value in sorted(groups)}


def metric_values(episodes: Sequence[Episode]) -> dict[str, list[float]]:
    """Each metric that is not one role's, from the scored episodes that have it."""
    values: dict[str, list[float]] = {}
    for episode in episodes:
        for name, value in episode.metrics.items():
            if episode.scored and "/" not in name:
                values.setdefault(name, []).append(value)
    return values


def _role_score(episodes: Sequence[Episode], role: str) -> RoleScore:
    turns = [turn for episode in episodes for turn in episode.turns if turn.role == role]

    def counts(metric: str) -> list[float]:
        return [episode.metrics.get(f"{role}/{metric}", 0) for episode in episodes]

    # A role whose context is full is silent for the rest of the episode. Those are not replies.
    silent = sum(counts("context_full"))
    replies = max(len(turns) - silent, 1)
    return RoleScore(
        **score(episodes, role).model_dump(),
        unparsable_rate=max(sum(counts("unparsable")) - silent, 0) / replies,
        syntax_error_rate=sum(counts("syntax_errors")) / replies,
        cut_rate=sum(turn.cut for turn in turns) / replies,
        context_full=sum(map(bool, counts("context_full"))),
    )


def tokens_used(episodes: Sequence[Episode]) -> Tokens | None:
    """None if no policy counted its tokens."""
    counts = [turn.tokens for episode in episodes for turn in episode.turns if turn.tokens]
    prompt, completion = sum(c.prompt for c in counts), sum(c.completion for c in counts)
    return Tokens(prompt=prompt, completion=completion) if counts else None


def require_rules(episodes: Sequence[Episode], version: int) -> None:
    """Raises SparringError if a server with other rules took over while these were played."""
    for episode in episodes:
        if episode.scored and episode.rules_version != version:
            raise SparringError(
                f"the server's rules changed from version {version} to {episode.rules_version} "
                "during this job, and one result cannot mix the two: start again with --force"
            )


def summarise(
    episodes: list[Episode], role: str, split: str, policies: dict[str, dict[str, Any]]
) -> Evaluation:
    """`policies` describes what played each role. Raises SparringError if nothing was scored."""
    scored = [episode for episode in episodes if episode.scored]
    if not scored:
        raise SparringError(f"all {len(episodes)} episodes are unscored: {episodes[0].error}")
    require_rules(scored, scored[0].rules_version)
    roles = {}
    for name in policies:
        if played := [e for e in scored if any(turn.role == name for turn in e.turns)]:
            roles[name] = _role_score(played, name)
    any_of_k, all_of_k = pass_rates(scored, role)
    return Evaluation(
        **score(scored, role).model_dump(),
        game=scored[0].game,
        rules_version=scored[0].rules_version,
        role=role,
        split=split,
        policies=policies,
        unscored=len(episodes) - len(scored),
        mean_steps=fmean(len(episode.turns) for episode in scored),
        roles=roles,
        cut_rate=roles[role].cut_rate if role in roles else 0.0,
        context_full=roles[role].context_full if role in roles else 0,
        tokens=tokens_used(episodes),
        pass_at_k=any_of_k,
        pass_all_k=all_of_k,
        by_source=scores_by("source", scored, role),
        metrics={name: fmean(values) for name, values in metric_values(scored).items()},
        episodes=episodes,
    )


def mean_and_margin(values: Sequence[float]) -> tuple[float, float]:
    """The mean, and half of the width of its 95% interval."""
    if len(set(values)) < 2:
        return fmean(values or [0]), 0.0
    return fmean(values), ttest_1samp(values, 0).confidence_interval().high - fmean(values)


def return_margin(result: Evaluation) -> float:
    """Half of the width of the mean return's 95% interval, which counts each task once."""
    by_task: dict[str, list[float]] = {}
    for episode in result.episodes:
        if episode.scored:
            by_task.setdefault(episode.task_id, []).append(episode.returns.get(result.role, 0.0))
    return mean_and_margin(list(map(fmean, by_task.values())))[1]


def with_interval(score: Score) -> str:
    low, high = score.ci95
    return f"{score.success_rate:.1%} ({100 * low:.0f} to {100 * high:.0f})"


def headline(result: Evaluation) -> str:
    """The success rate, and how far the unscored episodes could have moved it, if they are many."""
    line = f"Success of the {result.role}: {with_interval(result)}"
    if result.complete:
        return f"{line}."
    total, won = result.n + result.unscored, result.success_rate * result.n
    return (
        f"INCOMPLETE: {result.unscored} of {total} episodes are unscored. {line} on the other "
        f"{result.n}, and from {won / total:.0%} to {(won + result.unscored) / total:.0%} on all."
    )
