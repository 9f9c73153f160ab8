"""Scores a model on a user's own test. Each row becomes an episode of one turn."""

import logging
from collections import Counter
from collections.abc import Generator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from more_itertools import chunked

from sparring import jobs
from sparring.client.parallel import as_finished
from sparring.client.policies.base import Policy, Reply, Request, parallel_episodes
from sparring.client.policies.specs import PolicySpec, model_policies
from sparring.client.rollout import Rollout
from sparring.errors import UsageError
from sparring.messages import encodable
from sparring.models import Episode, Turn
from sparring.training.chat.cases import MATCH_SECONDS, Case, read_cases
from sparring.training.evaluation.playing import EvalJob

GAME, ROLE, REPLY_TOKENS = "file", "assistant", 256

_log = logging.getLogger(__name__)


def _record(episode: Episode, case: Case, reply: Reply) -> None:
    try:
        passed = case.accepts(reply.move)
        episode.outcome = "matched" if passed else "did not match"
    except TimeoutError:
        passed, episode.outcome = False, "the pattern ran out of time"
        _log.warning("The pattern on line %d took over %g s: no match", case.line, MATCH_SECONDS)
    rewards = {ROLE: float(passed)}
    turn = Turn(role=ROLE, messages=case.messages, reply=reply.move, rewards=rewards, breakdown={})
    reply.describe(turn)
    episode.turns, episode.returns, episode.success = [turn], rewards, {ROLE: passed}


class FileJob(EvalJob):
    """The first `limit` rows of a file, each asked `samples` times."""

    # A row's id follows its content, so a resumed job asks again for the rows that were edited.
    may_differ = ("tasks", "rows", "file")

    def __init__(
        self,
        file: Path,
        limit: int | None,
        spec: PolicySpec,
        base_url: str | None = None,
        seed: int = 0,
        samples: int = 1,
    ) -> None:
        self._cases = read_cases(file)[:limit]
        self._by_id = {case.task_id: case for case in self._cases}
        self._source, self._seed, self._samples = encodable(file.name), seed, samples
        specs = {ROLE: spec}
        super().__init__(specs, base_url, model_policies(specs, base_url, seed), ROLE, GAME)

    def _task_facts(self) -> dict[str, Any]:
        return {
            "game": GAME,
            "file": self._source,
            "rows": len(self._cases),
            "samples": self._samples,
            "seed": self._seed,
            "tasks": jobs.digest([case.task_id for case in self._cases]),
        }

    def _rollouts(self) -> list[Rollout]:
        copies: Counter[str] = Counter()
        rollouts = []
        for case in self._cases:
            # A repeated row is the same task again, with its next seed.
            options = {"seed": copies[case.task_id], "max_turns": 1}
            copies[case.task_id] += 1
            for sample in range(self._samples):
                episode = Episode(
                    game=GAME,
                    task_id=case.task_id,
                    tags={"source": self._source, "match": case.match},
                    options=options | {"line": case.line, "expected": case.expected},
                    sample=sample,
                )
                rollouts.append(Rollout(episode))
        return rollouts

    def _kept(self, stored: Episode, planned: Episode) -> Episode:
        """Its row may have moved since."""
        return stored.model_copy(update={"tags": planned.tags, "options": planned.options})

    def _ask(self, policy: Policy, batch: list[Rollout]) -> list[Rollout]:
        rows = [(self._by_id[rollout.episode.task_id], rollout.episode) for rollout in batch]
        requests = [Request(ROLE, case.messages, REPLY_TOKENS, episode) for case, episode in rows]
        for (case, episode), reply in zip(rows, policy.generate(requests), strict=True):
            if isinstance(reply, Reply):
                _record(episode, case, reply)
            elif reply.context_full:
                raise UsageError(
                    f"line {case.line} does not fit the model's context: {reply.reason}"
                )
            else:
                episode.abandon(reply.reason)
        return batch

    def _play(
        self, rollouts: list[Rollout], policies: Mapping[str, Policy]
    ) -> Generator[list[Rollout], None, None]:
        policy = policies[ROLE]
        if threads := parallel_episodes([policy]):
            finished = as_finished(lambda one: self._ask(policy, [one]), rollouts, threads)
            with closing(finished):
                yield from (ended for _, ended in finished)
        else:
            yield from (self._ask(policy, batch) for batch in chunked(rollouts, self.concurrency))
