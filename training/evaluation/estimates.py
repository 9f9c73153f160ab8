"""Rates with 95% intervals. Episodes of one task are not independent, so each task counts once."""

from collections.abc import Sequence
from math import comb, sqrt
from statistics import NormalDist, fmean

from more_itertools import map_reduce
from pydantic import BaseModel

from sparring.models import Episode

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
