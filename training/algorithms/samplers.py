"""Chooses the task of each GRPO group."""

from collections.abc import Sequence
from random import Random
from statistics import fmean
from typing import Any

Reset = dict[str, Any]

_REVISIT_SHARE = 0.5
# A level is passed once so many groups in a row have this mean success.
_GROUPS_TO_PASS, _SUCCESS_TO_PASS = 8, 0.6


def learnability(success_rate: float) -> float:
    """1 where the policy succeeds half of the time, and 0 where it always or never does."""
    return 4 * success_rate * (1 - success_rate)


class FixedSampler:
    """Plays the tasks as they were drawn."""

    def choose(self, drawn: Reset) -> Reset:
        return drawn

    def record(self, reset: Reset, success_rate: float) -> None:
        pass


class AdaptiveSampler(FixedSampler):
    """Gives half of the groups to tasks whose last group both succeeded and failed.

    The other half stay new, since that is how such tasks are found. A task comes back with the
    seed that it had, since another seed may be another problem, such as another bug.
    """

    def __init__(self, seed: int, memory: dict[str, Any] | None = None) -> None:
        """All of its state is in `memory`, as JSON data, so that a checkpoint can hold it."""
        self._seed, self._memory = seed, {} if memory is None else memory
        self._mixed: dict[str, tuple[Reset, float]] = self._memory.setdefault("mixed", {})
        self._visits: dict[str, int] = self._memory.setdefault("visits", {})

    def choose(self, drawn: Reset) -> Reset:
        self._memory["draws"] = self._memory.get("draws", 0) + 1
        rng = Random(f"adaptive {self._seed} {self._memory['draws']}")
        if not self._mixed or rng.random() >= _REVISIT_SHARE:
            return drawn
        weights = [worth / self._visits[key] for key, (_, worth) in self._mixed.items()]
        (task_id,) = rng.choices(list(self._mixed), weights)
        return self._mixed.pop(task_id)[0]

    def record(self, reset: Reset, success_rate: float) -> None:
        task_id = reset["task_id"]
        self._visits[task_id] = self._visits.get(task_id, 0) + 1
        self._mixed.pop(task_id, None)
        if worth := learnability(success_rate):
            self._mixed[task_id] = reset, worth


class LadderSampler(FixedSampler):
    """Plays each level's resets until the level is passed, and then leaves the choice to `top`."""

    def __init__(
        self, levels: Sequence[Sequence[Reset]], top: FixedSampler, memory: dict[str, Any]
    ) -> None:
        self._levels, self._top, self._memory = levels, top, memory

    @property
    def level(self) -> int:
        """The number of levels that have been passed."""
        return int(self._memory.get("rung", 0))

    def choose(self, drawn: Reset) -> Reset:
        if self.level == len(self._levels):
            return self._top.choose(drawn)
        resets, played = self._levels[self.level], int(self._memory.get("played", 0))
        self._memory["played"] = played + 1
        return drawn | resets[played % len(resets)] | {"role": drawn["role"]}

    def record(self, reset: Reset, success_rate: float) -> None:
        passed_or_current = [level[0]["difficulty"] for level in self._levels[: self.level + 1]]
        if reset.get("difficulty") not in passed_or_current:
            self._top.record(reset, success_rate)
        elif passed_or_current.index(reset["difficulty"]) == self.level:
            recent = [*self._memory.get("recent", ()), success_rate][-_GROUPS_TO_PASS:]
            if len(recent) == _GROUPS_TO_PASS and fmean(recent) >= _SUCCESS_TO_PASS:
                self._memory.update(rung=self.level + 1, recent=[])
            else:
                self._memory["recent"] = recent


def make_sampler(name: str, seed: int, memory: dict[str, Any] | None = None) -> FixedSampler:
    return AdaptiveSampler(seed, memory) if name == "adaptive" else FixedSampler()
