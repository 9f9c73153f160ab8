"""Plays many episodes at once: in batches for a local model, and each at its own pace otherwise.

Episodes that have had the same options and replies so far form a branch. An episode is a pure
function of those, so a branch needs one connection, and each of its moves is graded once.
"""

import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from anyio import Lock
from anyio.from_thread import BlockingPortal, start_blocking_portal
from more_itertools import map_reduce

from sparring.client.env import ServerFull, SparringEnv
from sparring.client.parallel import as_finished
from sparring.client.policies.base import Policy, Reply, Request, parallel_episodes
from sparring.client.space import Space
from sparring.client.waiting import CANNOT_REACH
from sparring.errors import SparringError, UsageError
from sparring.models import Action, Episode, Observation

DEFAULT_CONCURRENCY = 64
# An episode's metric `ROLE/context_full` is the number of moves that the role lost in that way.
CONTEXT_FULL = "context_full"


@dataclass
class Rollout:
    """An episode, with the policy's own reply for each of its turns.

    A role whose context is full is silent for the rest of the episode, so that the game itself
    gives the loss and the other roles' rewards. `silent_moves` counts those empty replies.
    """

    episode: Episode
    replies: list[Reply] = field(default_factory=list)
    silent_moves: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, game: str, reset: Mapping[str, Any], sample: int = 0) -> "Rollout":
        """A rollout that has not begun."""
        task_id = str(reset.get("task_id", ""))
        return cls(Episode(game=game, task_id=task_id, options=dict(reset), sample=sample))

    def request(self, seen: Observation, max_tokens: int) -> Request:
        role, moves = str(seen.role), zip(self.episode.turns, self.replies, strict=True)
        earlier = [reply for turn, reply in moves if turn.role == role]
        return Request(role, seen.messages, max_tokens, self.episode, seen.tools, earlier)

    def record(self, before: Observation, after: Observation) -> None:
        episode, reply = self.episode, self.replies[-1]
        episode.record(before, reply.move, after)
        reply.describe(episode.turns[-1])
        for role, moves in self.silent_moves.items():
            episode.metrics = episode.metrics | {f"{role}/{CONTEXT_FULL}": moves}
            if episode.success.get(role):  # A game may count earlier moves, but this is a loss.
                episode.success = episode.success | {role: False}
                episode.returns[role] = min(episode.returns[role], 0.0)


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
        """Play the reply. If the server holds another episode, this one is replayed first."""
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
                begun.task_id = first.task_id or begun.task_id  # The server may give an alias.
                begun.sample, rollout.episode = rollout.episode.sample, begun

    async def move(self, reply: str, spare: Connection | None) -> None:
        """Play the reply, on the `spare` connection if there is one and the server has a slot."""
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
            rollout.record(before, after)
        self.observation = None if after.done else after


def _identity(rollout: Rollout) -> object:
    """Equal for rollouts that start alike. With no seed and no task, the server draws them."""
    options = rollout.episode.options
    is_fixed = any(options.get(name) is not None for name in ("seed", "task_id", "index"))
    return json.dumps(options, sort_keys=True) if is_fixed else id(rollout)


class _Batch:
    def __init__(
        self, space: Space, game: str, portal: BlockingPortal, skip_long_prompts: bool
    ) -> None:
        self._space, self._game, self._portal = space, game, portal
        self._skip_long_prompts = skip_long_prompts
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
        # Only the first waits for a slot. The others might be waiting for the slots that we hold.
        self._run([partial(first.start, strict, True)])
        self._run(partial(branch.start, strict, False) for branch in others)
        return branches

    def _ask(self, branches: list[Branch], role: str, policy: Policy) -> None:
        """Give each rollout its next reply, or leave it unscored."""
        budget = self._space.game(self._game).reply_tokens[role]
        asked = [
            (rollout, rollout.request(branch.observation, budget))
            for branch in branches
            for rollout in branch.rollouts
            if branch.observation and role not in rollout.silent_moves
        ]
        answers = policy.generate([request for _, request in asked]) if asked else []
        by_rollout = {id(one): answer for (one, _), answer in zip(asked, answers, strict=True)}
        for rollout in (rollout for branch in branches for rollout in branch.rollouts):
            answer = by_rollout.get(id(rollout))
            if isinstance(answer, Reply):
                rollout.replies.append(answer)
            elif answer is None or (answer.context_full and rollout.episode.turns):
                rollout.replies.append(Reply(""))
                rollout.silent_moves[role] += 1
            elif answer.context_full and not self._skip_long_prompts:
                raise UsageError(
                    f"the {role}'s first prompt does not fit the model's context: serve or choose "
                    f"a model with a longer one, or lower --max-tokens ({answer.reason})"
                )
            else:
                rollout.episode.abandon(answer.reason)

    def play_turn(self, branches: list[Branch], role: str, policy: Policy) -> list[Branch]:
        """Returns a branch for each distinct reply."""
        self._ask(branches, role, policy)
        children, moves = [], []
        for branch in branches:
            replied = (rollout for rollout in branch.rollouts if rollout.episode.scored)
            by_text = map_reduce(replied, lambda rollout: rollout.replies[-1].move)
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
            for role, waiting in by_role.items():
                if role not in policies:
                    raise UsageError(f"no policy was given for the {role}")
                branches += self.play_turn(waiting, role, policies[role])

    def close(self) -> None:
        async def close(connection: Connection) -> None:
            await connection.env.close()

        self._run(partial(close, connection) for connection in self._connections)


@dataclass
class EpisodeRunner:
    """Plays rollouts to their ends. Once the server is gone, those not yet begun are unscored.

    A first prompt that does not fit the model raises UsageError. With `skip_long_prompts`, which is
    for training, its episode is unscored instead.
    """

    space: Space
    game: str
    policies: Mapping[str, Policy]
    concurrency: int = DEFAULT_CONCURRENCY
    strict: bool = True
    skip_long_prompts: bool = False
    _outage: str | None = field(default=None, init=False)
    _in_play: set[int] = field(default_factory=set, init=False)
    _last_end: float = field(default=0.0, init=False)

    def _play_batch(self, rollouts: list[Rollout]) -> list[Rollout]:
        """Returns those for which the server had no place."""
        if self._outage:
            for rollout in rollouts:
                rollout.episode.abandon(self._outage)
            return []
        with (
            start_blocking_portal() as portal,
            closing(_Batch(self.space, self.game, portal, self.skip_long_prompts)) as batch,
        ):
            branches = batch.start(rollouts, self.strict)
            if any(branch.observation for branch in branches):
                self._in_play.add(id(batch))
                batch.play(branches, self.policies)
                self._last_end = time.monotonic()
                self._in_play.remove(id(batch))
        errors = [r.episode.error or "" for r in rollouts]
        lost = next((error for error in errors if error.startswith(CANNOT_REACH)), None)
        if lost and not self.space.is_up():
            self._outage = lost
        return [r for branch in branches if branch.found_server_full for r in branch.rollouts]

    def _play_alone(self, rollout: Rollout) -> None:
        """Play one rollout. It waits for a slot while our own episodes may fill the server."""
        while True:
            started = time.monotonic()
            if not self._play_batch([rollout]) or not (self._in_play or self._last_end > started):
                return

    def _in_batches(self, rollouts: Sequence[Rollout]) -> Generator[list[Rollout], None, None]:
        waiting = list(rollouts)
        while batch := waiting[: self.concurrency]:
            refused = self._play_batch(batch)
            # If none found a place in all the wait, putting them off would not end.
            put_off = refused if len(refused) < len(batch) else []
            waiting[: len(batch)] = put_off
            yield [rollout for rollout in batch if id(rollout) not in set(map(id, put_off))]

    def play(self, rollouts: Sequence[Rollout]) -> Generator[list[Rollout], None, None]:
        """Yields rollouts as they end."""
        self.space.game(self.game)
        if threads := min(parallel_episodes(self.policies.values()), self.concurrency):
            with closing(as_finished(self._play_alone, rollouts, threads)) as finished:
                yield from ([rollouts[at]] for at, _ in finished)
        else:
            yield from self._in_batches(rollouts)


def play_rollouts(
    space: Space,
    game: str,
    resets: Sequence[Mapping[str, Any]],
    policies: Mapping[str, Policy],
    concurrency: int = DEFAULT_CONCURRENCY,
    on_progress: Callable[[int], object] | None = None,
    *,
    strict: bool = True,
    skip_long_prompts: bool = False,
) -> list[Rollout]:
    """As `play_episodes`, and keeps the tokens that a local model read and wrote."""
    rollouts = [Rollout.of(game, reset) for reset in resets]
    done = reported = 0
    runner = EpisodeRunner(space, game, policies, concurrency, strict, skip_long_prompts)
    with closing(runner.play(rollouts)) as playing:
        for ended in playing:
            done += len(ended)
            if on_progress and (done - reported >= concurrency or done == len(rollouts)):
                on_progress(reported := done)
    return rollouts


def play_episodes(
    space: Space,
    game: str,
    resets: Sequence[Mapping[str, Any]],
    policies: Mapping[str, Policy],
    concurrency: int = DEFAULT_CONCURRENCY,
    on_progress: Callable[[int], object] | None = None,
    *,
    strict: bool = True,
    skip_long_prompts: bool = False,
) -> list[Episode]:
    """One episode for each set of reset options, in order. `policies` maps each role to its own.

    A failed model call or a lost server makes an episode `unscored`. So does a refused reset, as
    for a task that a refresh has removed, unless `strict`. A model that fills its context loses.
    The connections live on a thread of their own, so they answer pings while a policy generates.
    """
    played = play_rollouts(
        space,
        game,
        resets,
        policies,
        concurrency,
        on_progress,
        strict=strict,
        skip_long_prompts=skip_long_prompts,
    )
    return [rollout.episode for rollout in played]
