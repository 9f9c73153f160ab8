"""Shares a run's minutes among its stages, so that the whole run ends in time."""

import logging
from collections.abc import Callable, Sequence

from sparring.models import Episode
from sparring.training import processes
from sparring.training.store.checkpoints import Checkpoints

# Starting Python and drawing the report, which the run's own clock does not see.
_OVERHEAD_SECONDS = 25.0
# One evaluation may take this much longer than the one before it.
_MARGIN = 1.25
_log = logging.getLogger(__name__)


def _mean_size(episodes: Sequence[Episode]) -> float:
    """In characters. Writing one takes about three times as long as reading one."""
    turns = [turn for episode in episodes for turn in episode.turns]
    return sum(len(t.messages[-1]["content"]) + 3 * len(t.reply) for t in turns) / len(episodes)


class TimeLimit:
    """Training gives way. An evaluation is never cut short, so time is kept back for each."""

    def __init__(self, minutes: float | None, checkpoints: Checkpoints) -> None:
        self._minutes, self._checkpoints = minutes, checkpoints

    def _now(self) -> float:
        """The main process's clock, so that all of them stop at the same step."""
        return processes.gathered([self._checkpoints.seconds()])[0]

    def record_evaluation(self, seconds: float, episodes: Sequence[Episode]) -> None:
        memory = self._checkpoints.progress.memory
        memory["seconds for an episode"] = processes.gathered([seconds])[0] / len(episodes)
        memory["size of an episode"] = _mean_size(episodes)

    def expect(self, episodes: Sequence[Episode]) -> None:
        """Later evaluations will be like these: a base model rambles, and a trained one stops."""
        memory = self._checkpoints.progress.memory
        if before := memory.get("size of an episode"):
            memory["size of an episode"] = _mean_size(episodes)
            memory["seconds for an episode"] *= memory["size of an episode"] / before

    def allot(self, job: str, share: float, later_episodes: int) -> Callable[[], float]:
        """Gives a job its share of the time left. Returns a reader of how much of that has gone.

        What is left is counted after the `later_episodes` that the run must still evaluate.
        """
        if self._minutes is None:
            return lambda: 0.0
        memory, now = self._checkpoints.progress.memory, self._now()
        evaluating = later_episodes * memory.get("seconds for an episode", 0)
        kept_back = _OVERHEAD_SECONDS + _MARGIN * evaluating
        allowed = max(share * (60 * self._minutes - now - kept_back), 1.0)
        if allowed == 1.0 and f"time for {job}" not in memory:
            _log.warning("The evaluations leave no time to train: lower eval_episodes")
        start, allowed = memory.setdefault(f"time for {job}", (now, allowed))
        return lambda: float((self._now() - start) / allowed)
