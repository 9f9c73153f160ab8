"""Scores adapters on validation tasks as a run goes, and remembers the best of them."""

import logging
from typing import TYPE_CHECKING

from sparring.training.evaluation.evaluate import with_interval

if TYPE_CHECKING:
    from sparring.training.stages import Run

_BEST = "best "
_log = logging.getLogger(__name__)


class Validation:
    """`seats` gives each role's adapter. They play together, and are kept or dropped together."""

    def __init__(self, run: "Run", seats: dict[str, str]) -> None:
        self._run, self._seats, self._name = run, seats, " and ".join(seats.values())
        self._resets = run.plan.validation()

    @property
    def _memory(self) -> dict[str, float]:
        memory: dict[str, dict[str, float]] = self._run.checkpoints.progress.memory
        return memory.setdefault(f"validation {self._name}", {})

    def steps_so_far(self) -> int:
        return max(self._run.grpo_steps[adapter] for adapter in self._seats.values())

    def check_if_due(self, step: int, progress: float) -> None:
        """Checks are spread evenly over training. The last one is made once it has ended."""
        count = self._run.settings.validations
        if self._memory.get("due", 1) <= min(progress * count, count - 1):
            self._memory["due"] = int(progress * count) + 1
            self.check(step)

    def check(self, step: int) -> None:
        """Step 0 is the warm-up. Of two with equal success, the later one is the better."""
        run, memory = self._run, self._memory
        if not self._resets or step <= memory.get("checked", -1):
            return
        result = run.score(f"step {step}", self._seats, self._resets, "validation")
        memory["checked"] = step
        if is_best := result.success_rate >= memory.get("best", 0):
            memory.update(best=result.success_rate, best_step=step)
            for adapter in self._seats.values():
                run.adapters.add(_BEST + adapter, run.adapters.weights(adapter))
        run.log(
            "validation",
            result.role,
            step=step,
            adapter=self._name,
            success_rate=result.success_rate,
            ci95=result.ci95,
            mean_reward=result.mean_return,
            by_source={name: [s.success_rate, s.n] for name, s in result.by_source.items()},
            is_best=is_best,
        )
        _log.info("Validation of %s at step %d: %s", self._name, step, with_interval(result))

    def keep_best(self) -> None:
        adapters, memory = self._run.adapters, self._memory
        if memory.get("best_step") == memory.get("checked"):
            return
        adapters.restore({name: adapters.weights(_BEST + name) for name in self._seats.values()})
        kept = f"step {memory['best_step']}" if memory["best_step"] else "its start"
        _log.warning("The %s did best on validation at %s, so that is kept", self._name, kept)
