"""Plays many episodes at once, and hands each policy all of its prompts together."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import islice
from typing import Any

from anyio.from_thread import BlockingPortal, start_blocking_portal

from sparring.client.env import ServerFull, SparringEnv
from sparring.client.policies.base import Failure, Policy, Reply, Request
from sparring.client.space import Space
from sparring.errors import SparringError, UsageError
from sparring.models import Action, Episode, Observation

DEFAULT_CONCURRENCY = 64


@dataclass
class _Table:
    """One episode in play. `observation` is None once it has ended."""

    env: SparringEnv
    episode: Episode
    observation: Observation | None = None
    found_no_place: bool = False

    async def reset(self, strict: bool, waits: bool) -> None:
        self.env.waits_for_a_place = waits
        try:
            self.observation = (await self.env.reset(**self.episode.options)).observation
        except SparringError as error:
            if strict and isinstance(error, UsageError):
                raise
            self.found_no_place = isinstance(error, ServerFull)
            self.episode.abandon(str(error))
        else:
            assert self.observation is not None
            self.episode = Episode.begin(self.episode.game, self.observation)
        self.env.waits_for_a_place = True

    async def move(self, reply: Reply | Failure) -> None:
        before, self.observation = self.observation, None
        assert before is not None
        if isinstance(reply, Failure):
            self.episode.abandon(reply.reason)
            return
        try:
            after = (await self.env.step(Action(message=reply.text))).observation
        except SparringError as error:
            self.episode.abandon(str(error))
            return
        self.episode.record(before, reply.text, after)
        self.observation = None if after.done else after

    async def close(self) -> None:
        await self.env.close()


def _finish(futures: list[Future[None]]) -> None:
    for future in futures:
        future.result()


def _play(
    portal: BlockingPortal,
    tables: list[_Table],
    policies: Mapping[str, Policy],
    reply_tokens: Mapping[str, int],
    strict: bool,
) -> None:
    # Only the first waits for a place. The others might be waiting for the places that we hold.
    portal.call(tables[0].reset, strict, True)
    _finish([portal.start_task_soon(table.reset, strict, False) for table in tables[1:]])
    while playing := [(table, table.observation) for table in tables if table.observation]:
        moves = []
        for role in dict.fromkeys(str(observation.role) for _, observation in playing):
            if role not in policies:
                raise UsageError(f"no policy was given for the {role}")
            seated = [pair for pair in playing if pair[1].role == role]
            requests = [
                Request(role, observation.messages, reply_tokens[role], table.episode)
                for table, observation in seated
            ]
            replies = policies[role].generate(requests)
            moves += [
                portal.start_task_soon(table.move, reply)
                for (table, _), reply in zip(seated, replies, strict=True)
            ]
        _finish(moves)


def play_episodes(
    space: Space,
    game: str,
    resets: Sequence[Mapping[str, Any]],
    policies: Mapping[str, Policy],
    concurrency: int = DEFAULT_CONCURRENCY,
    on_progress: Callable[[int], object] | None = None,
    *,
    strict: bool = True,
) -> list[Episode]:
    """One episode for each set of reset options, in order. `policies` maps each role to its own.

    A failed model call or a lost server makes an episode `unscored`. So does a refused reset, as
    for a task that a refresh has removed, unless `strict`. The connections live on a thread of
    their own, so they answer pings while a policy generates.
    """
    reply_tokens = space.game(game).reply_tokens
    episodes: dict[int, Episode] = {}
    with start_blocking_portal() as portal:
        while len(episodes) < len(resets):
            left = (at for at in range(len(resets)) if at not in episodes)
            tables = {
                at: _Table(
                    space.env(game),
                    Episode(
                        game=game,
                        task_id=str(resets[at].get("task_id", "")),
                        options=dict(resets[at]),
                    ),
                )
                for at in islice(left, concurrency)
            }
            try:
                _play(portal, list(tables.values()), policies, reply_tokens, strict)
            finally:
                _finish([portal.start_task_soon(table.close) for table in tables.values()])
            # If the first found no place in all its wait, putting the others off would not end.
            goes_on = not next(iter(tables.values())).found_no_place
            episodes |= {
                at: t.episode for at, t in tables.items() if not (t.found_no_place and goes_on)
            }
            if on_progress:
                on_progress(len(episodes))
    return [episodes[at] for at in range(len(resets))]
