"""The one adapter from a Game to OpenEnv's Environment."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

from openenv.core.env_server import Environment
from openenv.core.env_server.types import EnvironmentMetadata

from sparring.errors import NeedsAnswerKey, SparringError, UsageError
from sparring.models import (
    INTERNAL_ERROR,
    NEEDS_ANSWER_KEY,
    Action,
    Episode,
    Observation,
    State,
    TaskInfo,
)
from sparring.server import metrics
from sparring.server.actions import reply_in
from sparring.server.games.core.base import Game
from sparring.server.games.core.catalog import Task, alias_of
from sparring.server.games.session import UNSCORED, Session, Step
from sparring.server.sandbox import CORES
from sparring.server.splits import SPLITS

_log = logging.getLogger(__name__)
# OpenEnv would run each connection's moves on a thread of its own. Hundreds of those would compete
# for the interpreter. Here moves take their turns in order.
_POOL = ThreadPoolExecutor(4 * CORES, "move")


@dataclass
class Caller:
    """The client of the present request or websocket. The guard sets it.

    OpenEnv gives every error one code, so the guard sends `error_code` in its place.
    """

    has_answer_key: bool
    error_code: str | None = None


CALLER: ContextVar[Caller] = ContextVar("caller")


def callers_session(game: Game[Any], options: Mapping[str, Any]) -> Session:
    """A session with the rights of the present client. With no guard, there is no key."""
    return Session(game, options, CALLER.get(Caller(False)).has_answer_key)


def task_info(task: Task) -> TaskInfo:
    return TaskInfo.model_validate(task, from_attributes=True)


def _without_hints(seen: Observation, session: Session) -> Observation:
    """An episode in play shows nothing that the role's prompt keeps from it."""
    alias = alias_of(seen.task_id)
    aliased = {"task_id": alias, "options": seen.options | {"task_id": alias}}
    if session.chosen.blind:
        nothing = {"task_id": "", "tags": {}, "metrics": {}, "view": {}}
        return seen.model_copy(update=aliased | nothing)
    shown, own = session.game.harmless_fields | {"source", "split"}, f"{session.shown_role}/"
    harmless = {
        "tags": {name: tag for name, tag in seen.tags.items() if name in shown},
        "metrics": {
            n: value for n, value in seen.metrics.items() if n in shown or n.startswith(own)
        },
    }
    return seen.model_copy(update=harmless if "task_id" in shown else harmless | aliased)


def observe(session: Session, step: Step | None = None) -> Observation:
    match, role = session.match, session.shown_role
    done = match.role is None
    payments = step.payments if step else {}
    rewards = {role: sum(parts.values(), 0.0) for role, parts in payments.items()}
    chat = session.chats.get(role)
    observation = Observation(
        task_id=session.task.task_id,
        tags=session.tags,
        turn=match.moves_made(role),
        max_turns=session.max_turns,
        options=session.options,
        role=match.role,
        messages=session.messages,
        reward=rewards.get(step.role, 0.0) if step and match.outcome != UNSCORED else None,
        rewards=rewards,
        breakdown=payments,
        metrics=match.metrics,
        view=match.view(role),
        done=done,
        success=match.success if done else None,
        outcome=match.outcome,
        rules_version=session.rules_version,
        artifacts=match.artifacts,
        tools=[tool.schema for tool in chat.tools] if chat else None,
    )
    if chat and chat.last_problem:  # The match was given an empty reply, and knows no more.
        ending = observation.view.get("feedback", "") if done else ""
        observation.view["feedback"] = f"{chat.last_problem} {ending}".strip()
    if session.chosen.blind is False:
        observation.view |= match.secret_view(role)
    elif not done:
        return _without_hints(observation, session)
    return observation


def record_episode(game: str, session: Session, next_reply: Callable[[], str | None]) -> Episode:
    """Plays the session until it ends, or until there is no next reply."""
    observation = observe(session)
    episode = Episode.begin(game, observation)
    while not observation.done and (reply := next_reply()) is not None:
        before, observation = observation, observe(session, session.step(reply))
        episode.record(before, reply, observation)
    return episode


@contextmanager
def hiding_internal_errors() -> Iterator[None]:
    """OpenEnv sends an exception's text to the client, and ours might quote an answer."""
    try:
        yield
    except SparringError:
        raise
    except Exception:
        _log.exception("An episode failed")
        raise SparringError("internal error: the server's log has the details") from None


def _code_of(error: SparringError) -> str | None:
    if isinstance(error, NeedsAnswerKey):
        return NEEDS_ANSWER_KEY
    return None if isinstance(error, UsageError) else INTERNAL_ERROR


class GameEnvironment(Environment[Action, Observation, State]):
    """OpenEnv makes one for each websocket, and one for each plain HTTP request."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, game: Game[Any]) -> None:
        super().__init__()
        self._game = game
        self._session: Session | None = None
        self._state = State(game=game.name)

    def reset(
        self, seed: int | None = None, episode_id: str | None = None, **options: Any
    ) -> Observation:
        # After a failed reset, a step must not be rewarded for the episode before.
        self._session, self._state = None, State(game=self._game.name)
        with hiding_internal_errors():
            if not isinstance(episode_id, str | None):
                raise UsageError("bad option 'episode_id': it must be a string")
            self._session = callers_session(self._game, {**options, "seed": seed})
            observation = observe(self._session)
            self._state.episode_id, self._state.task_id = episode_id, observation.task_id or None
            return observation

    def step(self, action: Action, timeout_s: float | None = None, **_: Any) -> Observation:
        reply = reply_in(action, self._session)
        if self._session is None:
            raise UsageError(
                "no episode is in play: reset first, on the same /ws connection "
                "(plain HTTP keeps no state between /reset and /step)"
            )
        with hiding_internal_errors():
            observation = observe(self._session, self._session.step(reply))
        self._state.step_count += 1
        self._state.done, self._state.task_id = observation.done, observation.task_id or None
        return observation

    async def _in_turn(self, name: str, call: Callable[[], Observation]) -> Observation:
        with metrics.SECONDS.labels(self._game.name, name).time():
            try:
                loop = asyncio.get_running_loop()
                observation = await loop.run_in_executor(_POOL, copy_context().run, call)
            except SparringError as error:
                CALLER.get(Caller(False)).error_code = _code_of(error)
                raise
        if observation.done:
            metrics.EPISODES.labels(self._game.name, observation.outcome).inc()
        return observation

    async def reset_async(
        self, seed: int | None = None, episode_id: str | None = None, **options: Any
    ) -> Observation:
        return await self._in_turn("reset", partial(self.reset, seed, episode_id, **options))

    async def step_async(
        self, action: Action, timeout_s: float | None = None, **_: Any
    ) -> Observation:
        return await self._in_turn("step", partial(self.step, action))

    @property
    def state(self) -> State:
        return self._state

    def get_metadata(self) -> EnvironmentMetadata:
        game = self._game
        return EnvironmentMetadata(
            name=game.name, description=game.description, version=version("sparring")
        )

    # OpenEnv's Task API.

    def _tasks(self, split: str) -> list[Task]:
        if split not in SPLITS:
            raise UsageError(f"unknown split {split!r:.60}: use {', '.join(SPLITS)}")
        return self._game.catalog.select(split)

    def list_splits(self) -> list[str]:
        return list(SPLITS)

    def list_tasks(self, split: str) -> list[TaskInfo]:
        return self.get_task_range(split)

    def num_tasks(self, split: str) -> int:
        return len(self._tasks(split))

    def get_task(self, split: str, index: int) -> TaskInfo:
        if index < 0:
            raise IndexError(index)
        return task_info(self._tasks(split)[index])

    def get_task_range(
        self, split: str, start: int | None = None, stop: int | None = None
    ) -> list[TaskInfo]:
        return [task_info(task) for task in self._tasks(split)[start:stop]]
