"""Measures where a GRPO step's time goes."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from sparring.client.policies.base import Failure, Policy, Reply, Request


class SamplingClock:
    """Runs while any policy that it times is writing. Calls that overlap count once."""

    def __init__(self) -> None:
        self.seconds, self._calls, self._since = 0.0, 0, 0.0
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._since = time.monotonic()
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self.seconds += time.monotonic() - self._since


@dataclass(frozen=True)
class TimedPolicy:
    policy: Policy
    clock: SamplingClock

    @property
    def parallel_calls(self) -> int:
        return getattr(self.policy, "parallel_calls", 0)

    def generate(self, requests: Sequence[Request]) -> Sequence[Reply | Failure]:
        with self.clock:
            return self.policy.generate(requests)


class StepTimer:
    """Starts with a step. Play in which nothing is being sampled counts as grading."""

    def __init__(self, clock: SamplingClock) -> None:
        self._clock, self._sampled_before = clock, clock.seconds
        self._start = self._end_of_play = time.monotonic()

    def end_play(self) -> None:
        self._end_of_play = time.monotonic()

    def shares(self) -> dict[str, float]:
        whole, playing = time.monotonic() - self._start, self._end_of_play - self._start
        sampling = self._clock.seconds - self._sampled_before
        parts = {"sampling": sampling, "grading": playing - sampling, "learning": whole - playing}
        shares = {f"{name}_share": round(seconds / whole, 3) for name, seconds in parts.items()}
        return {"step_seconds": round(whole, 3), **shares}
