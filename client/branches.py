"""Episodes in play, grouped into branches that have had the same options and replies so far.

An episode is a pure function of those, so a branch needs one connection and each move graded once.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from anyio import Lock

from sparring.client.env import ServerFull, SparringEnv
from sparring.client.policies.base import Reply
from sparring.errors import SparringError, UsageError
from sparring.models import Action, Episode, Observation


@dataclass
class Rollout:
    """An episode, with the policy's own reply for each of its turns."""

    episode: Episode
    replies: list[Reply] = field(default_factory=list)

    @classmethod
    def of(cls, game: str, reset: Mapping[str, Any], sample: int = 0) -> "Rollout":
        """One that has not begun."""
        task_id = str(reset.get("task_id", ""))
        return cls(Episode(game=game, task_id=task_id, options=dict(reset), sample=sample))


class Connection:
    def __init__(self, env: SparringEnv) -> None:
        self.env, self._lock = env, Lock()
        self._moves: list[str] | None = None

    async def reset(self, options: Mapping[str, Any], waits: bool = True) -> Observation:
        self.env.waits_for_a_place = waits
        try:
            result = await self.env.reset(**options)
        finally:
            self.env.waits_for_a_place = True
        self._moves = []
        return result.observation  # type: ignore[no-any-return]

    async def step(self, episode: Episode, reply: str) -> Observation:
        """If the server holds another episode, or none, this one is replayed first."""
        earlier = [turn.reply for turn in episode.turns]
        async with self._lock:
            due = [reply]
            if self._moves != earlier:
                await self.reset(episode.options)
                due = [*earlier, reply]
            self._moves = None
            for move in due:
                result = await self.env.step(Action(message=move))
            self._moves = [*earlier, reply]
        return result.observation  # type: ignore[no-any-return]


@dataclass
class Branch:
    """Rollouts that agree so far. `observation` is None once they have ended."""

    rollouts: list[Rollout]
    connection: Connection
    observation: Observation | None = None
    found_server_full: bool = False

    def abandon(self, reason: str) -> None:
        for rollout in self.rollouts:
            rollout.episode.abandon(reason)

    async def start(self, strict: bool, waits: bool) -> None:
        first = self.rollouts[0].episode
        try:
            self.observation = await self.connection.reset(first.options, waits)
        except SparringError as error:
            if strict and isinstance(error, UsageError):
                raise
            self.found_server_full = isinstance(error, ServerFull)
            self.abandon(str(error))
        else:
            for rollout in self.rollouts:
                begun = Episode.begin(first.game, self.observation)
                begun.task_id = begun.task_id or first.task_id  # A blind episode hides it.
                begun.sample, rollout.episode = rollout.episode.sample, begun

    async def move(self, reply: str, spare: Connection | None) -> None:
        """It goes on by the `spare` connection, if it is given one and the server has room."""
        before, self.observation, episode = self.observation, None, self.rollouts[0].episode
        assert before is not None
        try:
            if spare:
                with suppress(ServerFull):
                    await spare.reset(episode.options, waits=False)
                    self.connection = spare
            after = await self.connection.step(episode, reply)
        except SparringError as error:
            self.abandon(str(error))
            return
        for rollout in self.rollouts:
            rollout.episode.record(before, reply, after)
            rollout.replies[-1].describe(rollout.episode.turns[-1])
        self.observation = None if after.done else after
