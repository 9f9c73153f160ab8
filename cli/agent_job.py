"""`eval repair --agent`: an evaluation whose episodes an outside program plays."""

import logging
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from sparring.client.parallel import as_finished
from sparring.client.policies.base import Policy
from sparring.client.rollout import Rollout
from sparring.client.tasks import seeded_resets
from sparring.credentials import redacted
from sparring.errors import UsageError
from sparring.locations import is_pack
from sparring.messages import encodable
from sparring.models import ARTIFACTS_EPISODE_FORMAT_VERSION, Episode, TaskInfo, Turn
from sparring.server.games.repair.game import RepairGame
from sparring.server.games.repair.turns import SOLVER
from sparring.server.repos.agents import AGENT_SECONDS, Agent, Attempt
from sparring.server.repos.checkouts import prompt_of
from sparring.server.repos.patches import as_patch
from sparring.server.repos.problems import Problem
from sparring.server.repos.suite import Verdict
from sparring.server.sandbox import SandboxFault
from sparring.training import identity
from sparring.training.evaluation.evaluate import Evaluation
from sparring.training.evaluation.playing import EvalJob
from sparring.training.evaluation.progress import Progress

DEFAULT_AGENTS_AT_ONCE = 4

_log = logging.getLogger(__name__)


def _record(episode: Episode, problem: Problem, attempt: Attempt, verdict: Verdict) -> None:
    patch, reward = as_patch(problem.files, attempt.changes), float(verdict.passed)
    prompt = [{"role": "user", "content": encodable(prompt_of(problem))}]
    earned = {SOLVER: reward}
    breakdown = {SOLVER: {"success": reward} if reward else {}}
    episode.turns = [
        Turn(role=SOLVER, messages=prompt, reply=patch, rewards=earned, breakdown=breakdown)
    ]
    episode.returns, episode.success = earned, {SOLVER: verdict.passed}
    episode.outcome = "fixed" if verdict.passed else "not_fixed"
    episode.metrics = {
        "seconds": round(attempt.seconds, 1),
        "timed_out": attempt.status is None,
        "crashed": bool(attempt.status),
    }
    episode.artifacts = {"patch": patch, "log": redacted(attempt.log)}
    if verdict.reason:
        episode.artifacts["verdict"] = encodable(verdict.reason)


@dataclass(frozen=True)
class AgentSettings:
    """The agent cannot read the files in `hidden`, and can read those in `reads`."""

    command: str
    seconds: float | None
    concurrency: int | None
    hidden: Sequence[Path]
    reads: Sequence[Path]


class AgentJob(EvalJob):
    """With no `count`, each task of the split is played once."""

    def __init__(
        self,
        how: AgentSettings,
        sources: Sequence[str],
        split: str,
        difficulty: str | None,
        count: int | None,
        seed: int,
        samples: int,
    ) -> None:
        if not sources or not all(map(is_pack, sources)):
            raise UsageError("--agent needs --tasks with a pack, which `sparring mine` makes")
        self._game = game = RepairGame.load(sources)
        packs = list(game.packs.values())
        self._agent = Agent(how.command, how.seconds or AGENT_SECONDS, packs, how.hidden, how.reads)
        listed = game.catalog.select(split, difficulty)
        if not listed:
            kind = " ".join(filter(None, [difficulty, split]))
            raise UsageError(f"there are no {kind} tasks; the splits hold {game.catalog.counts()}")
        tasks = [TaskInfo.model_validate(task, from_attributes=True) for task in listed]
        drawn = islice(seeded_resets(tasks, split, seed, {"role": SOLVER}), count or len(tasks))
        self._resets = [
            reset | {"task_hash": game.task_hash(game.catalog[reset["task_id"]])} for reset in drawn
        ]
        self._seed, self._samples = seed, samples
        super().__init__({}, None, {}, SOLVER, split)
        self.concurrency = how.concurrency or DEFAULT_AGENTS_AT_ONCE

    def _described_policies(self) -> dict[str, dict[str, Any]]:
        agent = self._agent
        facts = {"policy": f"agent:{redacted(agent.command)}", "time_limit": agent.seconds}
        return {SOLVER: facts | ({"reads": list(map(str, agent.reads))} if agent.reads else {})}

    def _policy_facts(self) -> dict[str, Any]:
        return {"policies": self._described_policies()}

    def _task_facts(self) -> dict[str, Any]:
        return {
            "game": self._game.name,
            "episodes": len(self._resets),
            "samples": self._samples,
            "seed": self._seed,
            "rules_version": self._game.rules_version,
            "tasks": identity.tasks_digest(self._resets),
        }

    def _rollouts(self) -> list[Rollout]:
        name = self._game.name
        return [Rollout.of(name, one, n) for one in self._resets for n in range(self._samples)]

    def _play_one(self, rollout: Rollout) -> list[Rollout]:
        episode = rollout.episode
        task = self._game.catalog[episode.task_id]
        problem = self._game.problem(task)
        episode.tags, episode.rules_version = task.all_tags, self._game.rules_version
        episode.format_version = ARTIFACTS_EPISODE_FORMAT_VERSION
        try:
            attempt = self._agent.attempt(problem)
            verdict = (
                Verdict({}, attempt.excess) if attempt.excess else problem.grade(attempt.changes)
            )
        except SandboxFault as fault:
            episode.abandon(str(fault))
        else:
            _record(episode, problem, attempt, verdict)
        _log.info("%s: %s", episode.task_id, str(episode.outcome).replace("_", " "))
        return [rollout]

    def _play(
        self, rollouts: list[Rollout], policies: Mapping[str, Policy]
    ) -> Generator[list[Rollout], None, None]:
        with closing(as_finished(self._play_one, rollouts, self.concurrency)) as finished:
            yield from (ended for _, ended in finished)

    def evaluate(self, progress: Progress) -> Evaluation:
        result = super().evaluate(progress)
        for metric, what in [("crashed", "exited with an error"), ("timed_out", "ran out of time")]:
            if own := [one for one in result.episodes if one.metrics.get(metric)]:
                _log.warning(
                    "The agent %s in %d episodes, each graded on what it left. One log ends: %s",
                    what,
                    len(own),
                    own[0].artifacts["log"].strip().rpartition("\n")[2][:300],
                )
        return result
