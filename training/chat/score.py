"""Scores a model on a user's own test. Each row becomes an episode of one turn."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence

from more_itertools import chunked

from sparring.client.parallel import as_finished
from sparring.client.policies.base import Failure, Policy, Reply, Request, parallel_episodes
from sparring.client.policies.specs import PolicySpec, model_policies
from sparring.client.rollout import DEFAULT_CONCURRENCY
from sparring.messages import encodable
from sparring.models import Episode, Turn
from sparring.training.chat.cases import MATCH_SECONDS, Case
from sparring.training.evaluation.evaluate import Evaluation, summarise
from sparring.training.store.progress import Progress

GAME, ROLE, REPLY_TOKENS = "file", "assistant", 256

_log = logging.getLogger(__name__)


def _record(episode: Episode, case: Case, reply: Reply) -> None:
    try:
        passed = case.accepts(reply.move)
        episode.outcome = "matched" if passed else "did not match"
    except TimeoutError:
        passed, episode.outcome = False, "the pattern ran out of time"
        _log.warning("The pattern on line %d took over %g s: no match", case.line, MATCH_SECONDS)
    paid = {ROLE: float(passed)}
    turn = Turn(role=ROLE, messages=case.messages, reply=reply.move, rewards=paid, breakdown={})
    reply.describe(turn)
    episode.turns, episode.returns, episode.success = [turn], paid, {ROLE: passed}


def _episodes(cases: Sequence[Case], source: str, samples: int) -> Iterator[tuple[Case, Episode]]:
    copies: Counter[str] = Counter()
    for case in cases:
        # A repeated row is the same task again, with its next seed.
        options = {"seed": copies[case.task_id], "max_turns": 1}
        copies[case.task_id] += 1
        for sample in range(samples):
            episode = Episode(
                game=GAME,
                task_id=case.task_id,
                tags={"source": encodable(source), "match": case.match},
                options=options | {"line": case.line, "expected": case.expected},
                sample=sample,
            )
            yield case, episode


def _played(
    rows: list[tuple[Case, Episode]], policy: Policy, batch_size: int
) -> Iterator[list[Episode]]:
    """Yields episodes as they end."""

    def play(batch: list[tuple[Case, Episode]]) -> list[Episode]:
        requests = [Request(ROLE, case.messages, REPLY_TOKENS, episode) for case, episode in batch]
        for (case, episode), reply in zip(batch, policy.generate(requests), strict=True):
            if isinstance(reply, Failure):
                episode.abandon(reply.reason)
            else:
                _record(episode, case, reply)
        return [episode for _, episode in batch]

    if threads := parallel_episodes([policy]):
        return (ended for _, ended in as_finished(play, list(chunked(rows, 1)), threads))
    return map(play, chunked(rows, batch_size))


def score_cases(
    cases: Sequence[Case],
    source: str,
    spec: PolicySpec,
    base_url: str | None = None,
    seed: int = 0,
    samples: int = 1,
    progress: Progress | None = None,
) -> Evaluation:
    """A row's id follows its content, so a resumed run plays again the rows that were edited."""
    rows = list(_episodes(cases, source, samples))
    if progress:
        progress.begin({"game": GAME, "seed": seed, "policies": {ROLE: spec.described()}})
    finished = dict(progress.episodes) if progress else {}
    left = [(case, episode) for case, episode in rows if episode.key not in finished]
    policies = model_policies({ROLE: spec}, base_url, seed)
    policy = (progress.recording(policies) if progress else policies)[ROLE]
    done = reported = len(rows) - len(left)
    for ended in _played(left, policy, spec.concurrency or DEFAULT_CONCURRENCY):
        if progress:
            progress.add(ended)
        if (done := done + len(ended)) - reported >= DEFAULT_CONCURRENCY:
            _log.info("Scored %d of %d rows", reported := done, len(rows))
    episodes = [finished.get(episode.key, episode) for _, episode in rows]
    return summarise(episodes, ROLE, GAME, {ROLE: spec.described(policies[ROLE])})
