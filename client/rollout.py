"""Plays many episodes at once, and hands each policy all of its prompts together."""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from anyio.from_thread import BlockingPortal, start_blocking_portal
from more_itertools import map_reduce

from sparring.client.branches import Branch, Connection, Rollout
from sparring.client.policies.base import Failure, Policy, Request
from sparring.client.space import Space
from sparring.errors import UsageError
from sparring.models import Episode

DEFAULT_CONCURRENCY = 64


def _identity(rollout: Rollout) -> object:
    """Equal for rollouts that start alike. With no seed and no task, the server draws them."""
    options = rollout.episode.options
    is_fixed = any(options.get(name) is not None for name in ("seed", "task_id", "index"))
    return json.dumps(options, sort_keys=True) if is_fixed else id(rollout)


class _Batch:
    def __init__(self, space: Space, game: str, portal: BlockingPortal) -> None:
        self._space, self._game, self._portal = space, game, portal
        self._connections: list[Connection] = []

    def _connect(self) -> Connection:
        self._connections.append(Connection(self._space.env(self._game)))
        return self._connections[-1]

    def _run(self, calls: Iterable[Callable[[], Awaitable[None]]]) -> None:
        for future in [self._portal.start_task_soon(call) for call in calls]:
            future.result()

    def start(self, rollouts: Iterable[Rollout], strict: bool) -> list[Branch]:
        alike = map_reduce(rollouts, _identity).values()
        first, *others = branches = [Branch(group, self._connect()) for group in alike]
        # Only the first waits for room. The others might be waiting for the slots that we hold.
        self._run([partial(first.start, strict, True)])
        self._run(partial(branch.start, strict, False) for branch in others)
        return branches

    def play_turn(self, branches: list[Branch], role: str, policy: Policy) -> list[Branch]:
        """Returns a branch for each distinct reply."""
        room = self._space.game(self._game).reply_tokens[role]
        requests = [
            Request(role, branch.observation.messages, room, rollout.episode)
            for branch in branches
            for rollout in branch.rollouts
            if branch.observation
        ]
        replies, children, moves = iter(policy.generate(requests)), [], []
        for branch in branches:
            by_text: dict[str, list[Rollout]] = {}
            answers = islice(replies, len(branch.rollouts))
            for rollout, reply in zip(branch.rollouts, answers, strict=True):
                if isinstance(reply, Failure):
                    rollout.episode.abandon(reply.reason)
                else:
                    rollout.replies.append(reply)
                    by_text.setdefault(reply.text, []).append(rollout)
            for number, (text, rollouts) in enumerate(by_text.items()):
                children.append(Branch(rollouts, branch.connection, branch.observation))
                gets_spare = number > 0 and len(self._connections) < DEFAULT_CONCURRENCY
                moves.append(
                    partial(children[-1].move, text, self._connect() if gets_spare else None)
                )
        self._run(moves)
        return children

    def play(self, branches: list[Branch], policies: Mapping[str, Policy]) -> None:
        while playing := [branch for branch in branches if branch.observation]:
            by_role = map_reduce(playing, lambda b: str(b.observation and b.observation.role))
            branches = []
            for role, seated in by_role.items():
                if role not in policies:
                    raise UsageError(f"no policy was given for the {role}")
                branches += self.play_turn(seated, role, policies[role])

    def close(self) -> None:
        async def close(connection: Connection) -> None:
            await connection.env.close()

        self._run(partial(close, connection) for connection in self._connections)


def play_rollouts(
    space: Space,
    game: str,
    resets: Sequence[Mapping[str, Any]],
    policies: Mapping[str, Policy],
    concurrency: int = DEFAULT_CONCURRENCY,
    on_progress: Callable[[int], object] | None = None,
    *,
    strict: bool = True,
) -> list[Rollout]:
    """As `play_episodes`, and keeps the tokens that a local model read and wrote."""
    space.game(game)
    ended: dict[int, Rollout] = {}
    with start_blocking_portal() as portal:
        while len(ended) < len(resets):
            left = ((at, dict(reset)) for at, reset in enumerate(resets) if at not in ended)
            rollouts = {
                at: Rollout(
                    Episode(game=game, task_id=str(reset.get("task_id", "")), options=reset)
                )
                for at, reset in islice(left, concurrency)
            }
            with closing(_Batch(space, game, portal)) as batch:
                branches = batch.start(rollouts.values(), strict)
                batch.play(branches, policies)
            # If the first found no room in all its wait, putting the others off would not end.
            refused = [] if branches[0].found_server_full else branches
            put_off = {id(r) for b in refused if b.found_server_full for r in b.rollouts}
            ended |= {at: rollout for at, rollout in rollouts.items() if id(rollout) not in put_off}
            if on_progress:
                on_progress(len(ended))
    return [ended[at] for at in range(len(resets))]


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
    played = play_rollouts(space, game, resets, policies, concurrency, on_progress, strict=strict)
    return [rollout.episode for rollout in played]
