"""The inner loop: the frozen agent plays customers under a prompt, within a budget."""

import json
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sparring.client.policies.base import Policy
from sparring.client.rollout import play_episodes
from sparring.client.space import Space
from sparring.client.tasks import Reset, draw_episodes, pinned
from sparring.errors import SparringError, UsageError
from sparring.jobs import ResumeLog
from sparring.models import Episode
from sparring.training.evaluation.evaluate import require_rules
from sparring.training.prompts.settings import TuneSettings
from sparring.training.store.run_folder import RunFolder

JOURNAL_FORMAT_VERSION = 1
OPTION = "system_prompt"
FAILED_REWARD = -1.0
# The prompts that may be played on the test split: start, middle, final and the careful one.
TESTED_PROMPTS = 4

_log = logging.getLogger(__name__)


class Journal:
    """Lets prompt tuning resume: the optimiser runs again, and the models' answers come from here.

    So no batch is paid for twice, and the optimiser needs no way to save its own state.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._file = ResumeLog(folder.checkpoints / "journal.jsonl")
        self._earlier: deque[dict[str, Any]] = deque()

    def reopen(self) -> None:
        self._file.reopen()
        self._earlier = deque(self._file.rows())

    def forget_last(self) -> None:
        self._file.reopen(drop_last=True)

    def once(self, question: object, ask: Callable[[], Any]) -> Any:
        """`question` tells one call from another. It and the answer are JSON data."""
        if self._earlier:
            entry = self._earlier.popleft()
            if entry["question"] != question:
                raise SparringError(
                    "the run cannot resume: the optimiser chose otherwise this time"
                )
            return entry["answer"]
        entry = {"format_version": JOURNAL_FORMAT_VERSION, "question": question, "answer": ask()}
        self._file.append([json.dumps(entry)])
        return entry["answer"]


@dataclass(frozen=True)
class Trial:
    """One prompt on a batch of customers. A prompt with a `failure` was not played."""

    prompt: str
    reward: float
    episodes: list[Episode]
    failure: str | None = None


class Arena:
    """Set `agent` before playing. All that a user's mistake can stop is done before that."""

    agent: Policy

    def __init__(self, space: Space, settings: TuneSettings, folder: RunFolder) -> None:
        self.space, self.settings, self.folder = space, settings, folder
        self.game = game = space.game(settings.game).under(settings.options)
        if OPTION not in game.options:
            raise UsageError(f"{game.name} has no {OPTION} to tune")
        self.role, schema = game.default_role, game.options[OPTION]
        self.max_chars: int = schema["maxLength"]
        self.start: str = settings.start_prompt or schema["default"]
        if failure := self._failure(self.start):
            raise UsageError(f"the starting prompt is {failure}")
        options = next(iter(game.training_modes.values())) | settings.options | {"role": self.role}
        if OPTION in options:
            raise UsageError(f"{OPTION} is what is tuned: give the first one with --start-prompt")
        space.check_answer_key(game.name, "test", options)
        self.draws = [
            draw_episodes(space, game.name, split, count, settings.seed, options)
            for split, count in (
                ("train", max(settings.steps, 1) * settings.customers),
                ("validation", settings.validation_episodes),
                ("test", settings.test_episodes),
            )
        ]
        self.training, self.validation, self.test = (
            pinned(space, game.name, resets) for resets in self.draws
        )
        space.reset(game.name, self.test[0])
        self.played, self.step, self._started = 0, 0, time.monotonic()
        self.journal = Journal(folder)
        self._known: dict[tuple[str, str, int], Episode] = {}
        self._finalists: list[tuple[int, Trial]] = []
        if not self.affords(len(self.validation)):
            least = TESTED_PROMPTS * len(self.test) + len(self.validation)
            raise UsageError(
                f"--max-episodes must be at least {least}, for the evaluations alone. "
                "--set test_episodes=N and validation_episodes=N make them smaller"
            )

    def reopen(self) -> None:
        """Take up what the folder holds from an earlier start, if anything."""
        self.journal.reopen()
        self.folder.skip_logged_lines()
        self._started -= self.folder.seconds()

    def affords(self, episodes: int) -> bool:
        """Whether that many more still leave enough for the test split."""
        cap = self.settings.max_episodes
        return cap is None or self.played + episodes + TESTED_PROMPTS * len(self.test) <= cap

    def _failure(self, prompt: str) -> str | None:
        if len(prompt) > self.max_chars:
            return f"over the cap of {self.max_chars:,} characters"
        return None if prompt.strip() else "empty"

    def _play(self, prompts: Sequence[str], customers: Sequence[Reset]) -> dict[str, list[Episode]]:
        """An episode that has been scored is not paid for twice."""
        keys = {(p, reset["task_id"], reset["seed"]): reset for p in prompts for reset in customers}
        new = {
            key: reset | {OPTION: key[0]} for key, reset in keys.items() if key not in self._known
        }
        self.played += len(new)

        def play() -> list[dict[str, Any]]:
            policies, resets = {self.role: self.agent}, list(new.values())
            episodes = play_episodes(self.space, self.game.name, resets, policies, strict=False)
            require_rules(episodes, self.game.rules_version)
            return [episode.model_dump() for episode in episodes]

        played = map(Episode.model_validate, self.journal.once(list(map(list, new)), play))
        found = self._known | dict(zip(new, played, strict=True))
        self._known = {key: episode for key, episode in found.items() if episode.scored}
        return {p: [found[p, r["task_id"], r["seed"]] for r in customers] for p in prompts}

    def compare(self, prompts: Sequence[str], customers: Sequence[Reset]) -> list[Trial]:
        """Each prompt's mean return, over the customers that were scored under all of them."""
        played = self._play([p for p in prompts if not self._failure(p)], customers)
        shared = [at for at in range(len(customers)) if all(e[at].scored for e in played.values())]
        if not shared:
            error = next(e.error for episodes in played.values() for e in episodes if not e.scored)
            self.journal.forget_last()  # So that a resumed run tries the batch again.
            raise SparringError(f"no customer of a batch was scored: {error}")
        return [
            Trial(p, fmean(played[p][at].returns[self.role] for at in shared), played[p])
            if p in played
            else Trial(p, FAILED_REWARD, [], self._failure(p))
            for p in prompts
        ]

    def log(self, stage: str, **metrics: Any) -> None:
        seconds = round(time.monotonic() - self._started, 1)
        self.folder.log_metrics(
            stage, role=self.role, seconds=seconds, played=self.played, **metrics
        )

    def record_step(self, trials: Sequence[Trial], chosen: Trial) -> None:
        """`chosen` is the step's own prompt. The metrics' row comes last, and marks it finished."""
        self.step += 1
        for number, trial in enumerate(trials):
            self.folder.log_episodes("tune", self.step, trial.episodes, candidate=number)
        self.folder.log_prompts(
            {"step": self.step, "prompt": t.prompt, "reward": t.reward, "failure": t.failure}
            for t in trials
        )
        rewards = [trial.reward for trial in trials]
        self.log(
            "tune",
            step=self.step,
            prompt=chosen.prompt,
            prompt_reward=chosen.reward,
            mean_reward=fmean(rewards),
            min_reward=min(rewards),
            max_reward=max(rewards),
        )
        _log.info("Step %d: rewards from %.2f to %.2f", self.step, min(rewards), max(rewards))

    def validate(self, prompt: str, step: int) -> Trial:
        """`step` is the one that wrote the prompt."""
        (trial,) = self.compare([prompt], self.validation)
        self.folder.log_episodes("validation", step, trial.episodes)
        wins = sum(episode.success.get(self.role, False) for episode in trial.episodes)
        # An agent that loses by its mistakes earns more under a prompt that makes it do nothing.
        if wins or step == 0:
            self._finalists.append((step, trial))
        figures = {"mean_reward": trial.reward, "wins": wins}
        is_best = self.best_until(math.inf) is trial
        self.log("validation", step=step, prompt=prompt, **figures, is_best=is_best)
        _log.info("The prompt of step %d earns %.3f on validation", step, trial.reward)
        return trial

    def best_until(self, last_step: float) -> Trial:
        """A step's checkpoint: the best prompt so far on validation, and the earliest of equals."""
        so_far = [(step, trial) for step, trial in self._finalists if step <= last_step]
        return max(so_far, key=lambda one: (one[1].reward, -one[0]))[1]
