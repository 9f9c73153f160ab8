"""Lays out each role's reward: its parts add up, and each is on the moves that earned it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from more_itertools import consecutive_groups

from sparring.models import Episode

_DIGITS = 3


@dataclass(frozen=True)
class Correction:
    """A wrong move, the part of the reward that it cost, and the reply that was right."""

    role: str
    number: int
    part: str
    right_reply: str


@dataclass(frozen=True)
class RewardRow:
    part: str
    moves: str
    reward: float


def _as_ranges(numbers: Sequence[int]) -> str:
    runs = map(list, consecutive_groups(numbers))
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def reward_rows(
    episode: Episode, role: str, corrections: Sequence[Correction] = ()
) -> list[RewardRow]:
    """One row for each part. A reward on another role's move is for all of this one's."""
    made = Counter[str]()
    totals: dict[str, float] = defaultdict(float)
    earned_on: dict[str, set[int]] = defaultdict(set)
    for turn in episode.turns:
        made[turn.role] += 1
        for part, reward in turn.breakdown.get(role, {}).items():
            totals[part] += reward
            earned_on[part] |= {made[role]} if turn.role == role else set(range(1, made[role] + 1))
    rows, exact, shown = [], 0.0, 0.0
    for part, total in totals.items():
        blamed = [one.number for one in corrections if (one.role, one.part) == (role, part)]
        # Rounding the running sum, and not each part, makes the rows add up to the total.
        exact += total
        reward, shown = round(exact, _DIGITS) - shown, round(exact, _DIGITS)
        rows.append(RewardRow(part, _as_ranges(blamed or sorted(earned_on[part])), reward))
    return rows
