"""Is B really better than A? Pairs two evaluations by task and seed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from math import sqrt
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel
from scipy import stats

from sparring import jobs
from sparring.errors import UsageError
from sparring.models import Episode
from sparring.training.evaluation.evaluate import Evaluation

_LEVEL = 0.05
# Options that change neither a prompt nor a reward. A task's hash is checked by itself.
_NEUTRAL_OPTIONS = ("line", "blind", "task_hash")

Key = tuple[str, int, int]


class Difference(BaseModel):
    """B's success rate less A's. Episodes of one task are not independent, so tasks are counted."""

    delta: float
    ci95: tuple[float, float]
    p_value: float
    verdict: Literal["better", "worse", "unclear"]
    n: int
    tasks: int


class Change(BaseModel):
    task_id: str
    seed: int
    reply_a: str
    reply_b: str


class Comparison(Difference):
    """`unscored` counts the pairs that are left out, because either episode was not scored.

    `across` describes the differences of options or rules that the user chose to compare.
    """

    role: str
    rate_a: float
    rate_b: float
    unscored: int
    fixed: list[Change]
    broken: list[Change]
    rules_versions: tuple[int, int] = (1, 1)
    across: list[str] = []


def _sign_flip_p_value(totals: Sequence[float]) -> float:
    """If A and B are alike, each task's change is as likely to have the other sign."""
    moved = [total for total in totals if total]
    if len(set(map(abs, moved))) == 1:  # The test is then McNemar's, which is exact.
        return float(stats.binomtest(sum(total > 0 for total in moved), len(moved)).pvalue)
    if not moved:
        return 1.0
    test = stats.permutation_test((moved,), np.sum, permutation_type="samples", batch=500, rng=0)
    return float(test.pvalue)


def difference(changes: Iterable[tuple[str, float]]) -> Difference:
    """`changes` gives each pair's task, and B's success less A's."""
    by_task: dict[str, list[float]] = defaultdict(list)
    for task, change in changes:
        by_task[task].append(change)
    totals, tasks = list(map(sum, by_task.values())), len(by_task)
    count = sum(map(len, by_task.values()))
    delta = sum(totals) / count
    squares = sum((sum(own) - delta * len(own)) ** 2 for own in by_task.values())
    if squares > 1e-12:
        half = stats.t.ppf(1 - _LEVEL / 2, tasks - 1) * sqrt(squares * tasks / (tasks - 1)) / count
    else:
        # Every task moved alike. So few of them still allow for a share that would not.
        half = stats.binomtest(0, tasks).proportion_ci().high * (1 + abs(delta))
    low, high = max(delta - half, -1), min(delta + half, 1)
    p_value = _sign_flip_p_value(totals)
    is_clear = p_value < _LEVEL and not low <= 0 <= high
    return Difference(
        delta=delta,
        ci95=(low, high),
        p_value=p_value,
        verdict="unclear" if not is_clear else "better" if delta > 0 else "worse",
        n=count,
        tasks=tasks,
    )


def _by_key(result: Evaluation) -> dict[Key, Episode]:
    return {episode.key: episode for episode in result.episodes}


def same_task(one: object, other: object) -> bool:
    """Whether two hashes are of one task. What follows a `+` was not read by older rules."""
    return (
        one == other or one == str(other).partition("+")[0] or other == str(one).partition("+")[0]
    )


def _conditions(result: Evaluation, episode: Episode) -> dict[str, Any]:
    """The part of a job's identity that both sides must share. An option left out is off."""
    options = {
        name: value
        for name, value in episode.options.items()
        if name not in _NEUTRAL_OPTIONS and value is not False
    }
    return {"rules": result.rules_version, "options": options}


def _differences(a: Evaluation, b: Evaluation) -> list[jobs.Difference]:
    """The first example of each option that differs, and the rules if they do."""
    new, found = _by_key(b), dict[str, jobs.Difference]()
    for key, old in _by_key(a).items():
        if old.scored and new[key].scored:
            for one in jobs.differences(_conditions(a, old), _conditions(b, new[key])):
                found.setdefault(one.name, one)
    return list(found.values())


def mismatch(a: Evaluation, b: Evaluation, across: Collection[str] = ()) -> str | None:
    """Why the two cannot be compared, or None if they can."""
    for name in ("game", "role"):
        if getattr(a, name) != getattr(b, name):
            return f"A's {name} is {getattr(a, name)} and B's is {getattr(b, name)}"
    old, new = _by_key(a), _by_key(b)
    if unpaired := sorted(old.keys() ^ new.keys()):
        task, seed, _ = unpaired[0]
        return (
            f"the files do not cover the same tasks: {len(old.keys() - new.keys())} episodes are "
            f"only in A and {len(new.keys() - old.keys())} only in B, such as {task} with seed "
            f"{seed}. Evaluate both with the same --split, --episodes, --samples and --seed"
        )
    for key, episode in old.items():
        hashes = episode.options.get("task_hash"), new[key].options.get("task_hash")
        if episode.scored and new[key].scored and not same_task(*hashes):
            return f"the task {key[0]} changed between the two evaluations"
    if unnamed := [one for one in _differences(a, b) if not one.is_named(across)]:
        flags = " ".join(f"--across {one.name.removeprefix('options.')}" for one in unnamed)
        return (
            f"the two were not played alike: {jobs.describe(unnamed)}. Evaluate both again in "
            f"one way, or give {flags} if that is the thing to compare"
        )
    return None


def compare(a: Evaluation, b: Evaluation, across: Collection[str] = ()) -> Comparison:
    """Raises UsageError if the two differ in tasks, rules or options.

    `across` names the options, or `rules`, whose difference is the thing to compare.
    """
    if reason := mismatch(a, b, across):
        raise UsageError(reason)
    role, new = a.role, _by_key(b)
    pairs = [(old, new[key]) for key, old in _by_key(a).items() if old.scored and new[key].scored]
    if not pairs:
        raise UsageError("no episode was scored in both files")
    wins = [[int(episode.success.get(role, False)) for episode in pair] for pair in pairs]
    changes = [(old.task_id, won - had) for (old, _), (had, won) in zip(pairs, wins, strict=True)]

    def last_reply(episode: Episode) -> str:
        return next((turn.reply for turn in episode.turns[::-1] if turn.role == role), "")

    def moved(direction: int) -> list[Change]:
        return [
            Change(
                task_id=old.task_id,
                seed=old.options["seed"],
                reply_a=last_reply(old),
                reply_b=last_reply(later),
            )
            for (old, later), (_, change) in zip(pairs, changes, strict=True)
            if change == direction
        ]

    rate_a, rate_b = np.mean(wins, axis=0)
    return Comparison(
        **difference(changes).model_dump(),
        role=role,
        rate_a=rate_a,
        rate_b=rate_b,
        unscored=len(new) - len(pairs),
        fixed=moved(1),
        broken=moved(-1),
        rules_versions=(a.rules_version, b.rules_version),
        across=list(map(str, _differences(a, b))),
    )


def in_points(found: Difference) -> str:
    low, high = found.ci95
    return f"{100 * found.delta:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"
