"""Scores a model on a user's own test. Each row becomes an episode of one turn."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from sparring.client.policies.base import Failure, Request
from sparring.client.policies.specs import PolicySpec, model_policies
from sparring.client.rollout import DEFAULT_CONCURRENCY
from sparring.models import Episode, Turn
from sparring.training.chat.cases import Case
from sparring.training.evaluation.evaluate import Evaluation, summarise

GAME, ROLE, REPLY_TOKENS = "file", "assistant", 256

_log = logging.getLogger(__name__)


def _record(episode: Episode, case: Case, reply: str) -> None:
    passed = case.accepts(reply)
    paid = {ROLE: float(passed)}
    episode.turns = [
        Turn(role=ROLE, messages=case.messages, reply=reply, rewards=paid, breakdown={})
    ]
    episode.returns, episode.success = paid, {ROLE: passed}
    episode.outcome = "matched" if passed else "did not match"


def score_cases(
    cases: Sequence[Case], source: str, spec: PolicySpec, base_url: str | None = None, seed: int = 0
) -> Evaluation:
    policy = model_policies({ROLE: spec}, base_url, seed)[ROLE]
    copies: Counter[str] = Counter()
    requests = []
    for case in cases:
        # A repeated row is the same task again, with its next seed.
        options = {"seed": copies[case.task_id], "max_turns": 1}
        copies[case.task_id] += 1
        episode = Episode(
            game=GAME,
            task_id=case.task_id,
            tags={"source": source, "match": case.match},
            options=options | {"line": case.line, "expected": case.expected},
        )
        requests.append(Request(ROLE, case.messages, REPLY_TOKENS, episode))
    for start in range(0, len(cases), DEFAULT_CONCURRENCY):
        batch = requests[start : start + DEFAULT_CONCURRENCY]
        for at, reply in enumerate(policy.generate(batch), start):
            if isinstance(reply, Failure):
                requests[at].episode.abandon(reply.reason)
            else:
                _record(requests[at].episode, cases[at], reply.text)
        _log.info("Scored %d of %d rows", start + len(batch), len(cases))
    return summarise([request.episode for request in requests], ROLE, GAME, {ROLE: asdict(spec)})
