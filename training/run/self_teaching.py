"""Episodes for SFT in which the model is its own teacher.

A model may play far better under other reset options: shown a buggy function it copies it, and
shown only the signature it writes a right one. What it wins with there is played again in the
ordinary episode, so SFT teaches it to give that reply to the ordinary prompt.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from sparring.client.policies.base import Reply, Request
from sparring.client.tasks import Reset
from sparring.models import Episode
from sparring.training.run.state import Run

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Repeating:
    """A policy that gives each episode its one recorded reply."""

    replies: dict[tuple[str, int, int], str]

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        return [Reply(self.replies[request.episode.key]) for request in requests]


def own_episodes(run: Run, role: str, resets: Sequence[Reset]) -> list[Episode]:
    """The episodes, of one move each, that the role's greedy reply wins under both prompts."""
    resets = [reset | {"max_turns": 1} for reset in resets]
    aided = run.play(
        [reset | run.settings.self_teaching for reset in resets],
        {role: run.policy(role, role)},
        on_progress=lambda done: _log.info("  %d of %d", done, len(resets)),
    )
    won = [pair for pair in zip(resets, aided, strict=True) if pair[1].success.get(role)]
    replies = {episode.key: episode.turns[0].reply for _, episode in won}
    again = run.play([reset for reset, _ in won], {role: _Repeating(replies)}) if won else []
    return [episode for episode in again if episode.success.get(role)]
