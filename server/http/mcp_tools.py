"""A game as MCP's tools: `reset`, and the moves of the seat that is in play."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from sparring.errors import UsageError
from sparring.messages import news, tool_call, written
from sparring.models import Observation
from sparring.server import metrics
from sparring.server.environment import callers_session, hiding_internal_errors, observe
from sparring.server.games.core.base import Game
from sparring.server.games.core.tools import Tool
from sparring.server.games.session import Session
from sparring.server.http.mcp_sessions import McpSessions, SavedEpisode, UnknownSession

RESET = "reset"

_MATCHES_KEPT = 64


def _result(text: str, is_error: bool, seen: Observation | None = None) -> dict[str, Any]:
    result = {"content": [{"type": "text", "text": text}], "isError": is_error}
    if seen is None:
        return result
    facts = seen.model_dump(include={"reward", "rewards", "done", "role", "success", "outcome"})
    return result | {"structuredContent": {"text": text, **facts}}


class McpTools:
    def __init__(self, game: Game[Any], sessions: McpSessions) -> None:
        self._game, self.sessions = game, sessions
        # Only saves a replay: another worker may have moved the episode on.
        self._in_play: dict[object, tuple[SavedEpisode, Session]] = {}

    def _take(self, session_id: object, saved: SavedEpisode) -> Session:
        if saved.options is None:
            raise UsageError(f"no episode is in play: call {RESET} first")
        with suppress(KeyError):
            then, session = self._in_play.pop(session_id)
            if then == saved:
                return session
        session = callers_session(self._game, saved.options)
        for reply in saved.replies:
            session.step(reply)
        return session

    def _keep(self, session_id: object, saved: SavedEpisode, session: Session) -> None:
        self._in_play[session_id] = saved, session
        for old in list(self._in_play)[:-_MATCHES_KEPT]:
            self._in_play.pop(old, None)

    def reset(self, session_id: object, options: Mapping[str, Any]) -> Observation:
        with self.sessions.using(session_id) as saved:
            saved.options, saved.replies = None, []  # A failed reset ends the episode before it.
        with self.sessions.using(session_id) as saved, hiding_internal_errors():
            session = callers_session(self._game, {**options, "tools": True})
            saved.options, saved.replies = session.options, []
            self._keep(session_id, saved, session)
            return observe(session)

    def step(self, session_id: object, reply: str) -> tuple[Observation, bool]:
        """Also says whether the call was a bad one."""
        with self.sessions.using(session_id) as saved, hiding_internal_errors():
            session = self._take(session_id, saved)
            step = session.step(reply)
            saved.replies.append(reply)
            self._keep(session_id, saved, session)
            seen = observe(session, step)
        if seen.done:
            metrics.EPISODES.labels(self._game.name, seen.outcome).inc()
        return seen, bool(session.chats[step.role].last_problem)

    def _tools(self, session_id: object) -> Sequence[Tool]:
        """Before a reset, those of the default seat."""
        if session_id is not None:
            with self.sessions.using(session_id) as saved, hiding_internal_errors():
                if saved.options is not None:
                    self._keep(session_id, saved, session := self._take(session_id, saved))
                    return session.chats[session.seat].tools
        return self._game.with_tools.tools_for(self._game.default_role)

    def listed(self, session_id: object) -> list[dict[str, Any]]:
        options = self._game.with_tools.options_type.model_json_schema()
        del options["properties"]["tools"]
        moves = [tool.schema["function"] for tool in self._tools(session_id)]
        start = {"name": RESET, "description": "Start an episode. The result is its task."}
        return [
            {"name": one["name"], "description": one["description"], "inputSchema": schema}
            for one, schema in [(start, options), *((move, move["parameters"]) for move in moves)]
        ]

    def call(self, session_id: object, name: object, arguments: object) -> dict[str, Any]:
        """What the player did wrong is a result that it can read, not a fault of the protocol."""
        try:
            if name != RESET:
                seen, is_bad = self.step(session_id, written("", [tool_call(name, arguments)]))
            elif isinstance(arguments, dict | None):
                seen, is_bad = self.reset(session_id, arguments or {}), False
            else:
                raise UsageError("the arguments are not a JSON object")
        except UnknownSession:
            raise
        except UsageError as error:
            return _result(f"Error: {error}", is_error=True)
        return _result(news(seen.messages), is_bad, seen)
