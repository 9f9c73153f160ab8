"""The typed OpenEnv client for one game of a Sparring server."""

import re
from typing import Any

from openenv.core.client_types import StepResult
from openenv.core.env_client import EnvClient
from tenacity import AsyncRetrying
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from sparring.client.hub.tokens import token_headers
from sparring.client.waiting import DEFAULT_WAIT_SECONDS, Unreachable, retry_settings
from sparring.errors import NeedsAnswerKey, SparringError, UsageError
from sparring.models import INTERNAL_ERROR, NEEDS_ANSWER_KEY, Action, Observation, State

_MOVE_SECONDS = 600
_SERVER_ERROR = re.compile(r"Server error: (.*) \(code: (\w+)\)", re.DOTALL)
_ERRORS = {
    INTERNAL_ERROR: SparringError,
    "FACTORY_ERROR": SparringError,
    "SESSION_ERROR": SparringError,
    NEEDS_ANSWER_KEY: NeedsAnswerKey,
}


class ServerFull(Unreachable):
    """The server had no place for another connection."""


class _NoPlace(ConnectionError):
    pass


class SparringEnv(EnvClient[Action, Observation, State]):
    """`base_url` ends in the game's name. Use `with` or `async with`, as for any OpenEnv client.

    It waits up to `wait_seconds` for a server that is starting or full. If the connection drops,
    it makes a new one and replays the episode so far. With `waits_for_a_place` off, a full server
    raises ServerFull at once.
    """

    waits_for_a_place = True

    def __init__(
        self, base_url: str, wait_seconds: float = DEFAULT_WAIT_SECONDS, **settings: Any
    ) -> None:
        settings.setdefault("websocket_ping_timeout_s", None)
        # A move may run a repository's whole suite, or wait for others that do.
        settings.setdefault("message_timeout_s", _MOVE_SECONDS)
        settings.setdefault("headers", token_headers())
        super().__init__(base_url, **settings)
        self._wait_seconds = wait_seconds
        self._history: list[dict[str, Any]] = []
        self._history_socket: object = None

    def _step_payload(self, action: Action) -> dict[str, Any]:
        return action.model_dump(include={"message", "tool_calls"})

    def _parse_result(self, payload: dict[str, Any]) -> StepResult[Observation]:
        reward, done = payload["reward"], payload["done"]
        observation = Observation(**payload["observation"], reward=reward, done=done)
        return StepResult(observation=observation, reward=reward, done=done)

    def _parse_state(self, payload: dict[str, Any]) -> State:
        return State(**payload)

    def _retrying(self) -> AsyncRetrying:
        return AsyncRetrying(**retry_settings(str(self.base_url), self._wait_seconds))

    async def _connect_async(self) -> "SparringEnv":
        await self._retrying()(super()._connect_async)
        return self

    async def _ensure_connected(self) -> None:
        """One try: `_send_and_receive` does the retrying."""
        await super()._connect_async()

    async def _exchange(self, message: dict[str, Any]) -> dict[str, Any]:
        try:
            return await super()._send_and_receive(message)
        except ConnectionClosed as error:
            if error.rcvd and error.rcvd.code == CloseCode.MESSAGE_TOO_BIG:
                raise UsageError("the message is over the server's size limit") from None
            raise ConnectionError(f"the connection was lost: {error}") from None
        except RuntimeError as error:
            if not (refusal := _SERVER_ERROR.fullmatch(str(error))):
                raise
            text, code = refusal.groups()
            if code == "CAPACITY_REACHED":
                await self._disconnect_async()
                raise (_NoPlace if self.waits_for_a_place else ServerFull)(text) from None
            if code == "RATE_LIMITED":
                raise ConnectionError(text) from None
            raise _ERRORS.get(code, UsageError)(text) from None

    async def _exchange_in_episode(self, message: dict[str, Any]) -> dict[str, Any]:
        await self._ensure_connected()
        if self._ws is not self._history_socket:
            for earlier in self._history:
                await self._exchange(earlier)
            self._history_socket = self._ws
        return await self._exchange(message)

    async def _send_and_receive(self, message: dict[str, Any]) -> dict[str, Any]:
        if message["type"] == "reset":
            self._history = []
        try:
            response: dict[str, Any] = await self._retrying()(self._exchange_in_episode, message)
        except Unreachable as error:
            if isinstance(error.__cause__, _NoPlace):
                raise ServerFull(str(error)) from None
            raise
        if message["type"] == "reset":
            self._history = [{"type": "reset", "data": response["data"]["observation"]["options"]}]
        elif message["type"] == "step":
            self._history.append(message)
        return response
