"""A game as MCP's tools, at a shared address that has `reset` or at one episode's own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from sparring.errors import UsageError
from sparring.messages import since_last_move, tool_call, written
from sparring.models import Observation
from sparring.server import metrics
from sparring.server.environment import observe
from sparring.server.games.core.base import Game
from sparring.server.games.core.tools import HANDLE, READ_TASK, RESET, Tool
from sparring.server.http.mcp_sessions import McpSessions, UnknownSession

Json = dict[str, Any]


def _listing(name: str, description: str, schema: Json) -> Json:
    return {"name": name, "description": description, "inputSchema": schema}


def _moves(tools: Iterable[Tool]) -> list[Json]:
    return [_listing(t.name, t.description, t.schema["function"]["parameters"]) for t in tools]


def _result(text: str, seen: Observation | None = None, is_error: bool = False) -> Json:
    result = {"content": [{"type": "text", "text": text}], "isError": is_error}
    if seen is None:
        return result
    facts = seen.model_dump(include={"reward", "rewards", "done", "role", "success", "outcome"})
    return result | {"structuredContent": {"text": text, **facts}}


@dataclass(frozen=True)
class McpTools:
    """What one request may list and call. `session_id` is None where it names no session."""

    game: Game[Any]
    sessions: McpSessions
    session_id: object = None

    @property
    def instructions(self) -> str:
        return f"{self.game.with_tools.description} Call {RESET} to get a task."

    def observation(self) -> Observation:
        with self.sessions.in_play(self.session_id) as (session, _):
            return observe(session)

    def _own_moves(self) -> list[Json]:
        with self.sessions.in_play(self.session_id) as (session, _):
            return _moves(session.chats[session.shown_role].tools)

    def _reset_tool(self) -> Json:
        options = self.game.with_tools.options_type.model_json_schema()
        del options["properties"]["tools"]
        return _listing(RESET, "Start an episode. The result is its task.", options)

    def listed(self) -> list[Json]:
        """Before a reset, the moves are those of the default role."""
        moves = _moves(self.game.with_tools.tools_for(self.game.default_role))
        if self.session_id is not None:
            with self.sessions.saved(self.session_id) as saved:
                has_begun = saved.options is not None
            moves = self._own_moves() if has_begun else moves
        return [self._reset_tool(), *moves]

    def _move(self, name: object, arguments: object) -> Json:
        reply = written("", [tool_call(name, arguments)])
        with self.sessions.in_play(self.session_id) as (session, replies):
            step = session.step(reply)
            replies.append(reply)
            seen, problem = observe(session, step), session.chats[step.role].last_problem
        if seen.done:
            metrics.EPISODES.labels(self.game.name, seen.outcome).inc()
        return _result(since_last_move(seen.messages), seen, is_error=bool(problem))

    def _call(self, name: object, arguments: object) -> Json:
        if name != RESET:
            return self._move(name, arguments)
        self.sessions.reset(self.session_id, _options_in(arguments))
        seen = self.observation()
        return _result(since_last_move(seen.messages), seen)

    def call(self, name: object, arguments: object) -> Json:
        """What the player did wrong is a result that it can read, not a fault of the protocol."""
        try:
            return self._call(name, arguments)
        except UnknownSession:
            raise
        except UsageError as error:
            return _result(f"Error: {error}", is_error=True)


def _options_in(arguments: object) -> Mapping[str, Any]:
    if not isinstance(arguments, dict | None):
        raise UsageError("the arguments are not a JSON object")
    return arguments or {}


class StatelessTools(McpTools):
    """For MCP with no sessions: `reset` returns a handle, which each move then takes."""

    def listed(self) -> list[Json]:
        rules = self.game.with_tools
        tools = {tool.name: tool for role in rules.roles for tool in rules.tools_for(role)}
        moves = _moves(tools.values())
        handle = {HANDLE: {"type": "string", "description": f"From the result of {RESET}."}}
        for move in moves:
            schema = move["inputSchema"]
            move["inputSchema"] = schema | {
                "properties": handle | schema["properties"],
                "required": [HANDLE, *schema.get("required", ())],
            }
        return [self._reset_tool(), *moves]

    def _call(self, name: object, arguments: object) -> Json:
        given = dict(_options_in(arguments))
        if name == RESET:
            handle = self.sessions.create(given)
            seen = McpTools(self.game, self.sessions, handle).observation()
            result = _result(f"{since_last_move(seen.messages)}\n\n{HANDLE}: {handle}", seen)
            result["structuredContent"][HANDLE] = handle
            return result
        try:
            return McpTools(self.game, self.sessions, given.pop(HANDLE, None)).call(name, given)
        except UnknownSession:
            raise UsageError(f"{HANDLE} is missing or has expired: {RESET} gives one") from None


class OneEpisodeTools(McpTools):
    """There is no `reset`, so an agent can neither leave its episode nor look into another."""

    @property
    def instructions(self) -> str:
        return f"{self.game.with_tools.description} Call {READ_TASK} to get your task."

    def listed(self) -> list[Json]:
        no_arguments = {"type": "object", "properties": {}}
        reader = _listing(READ_TASK, "Show your task. This is not a move.", no_arguments)
        return [reader, *self._own_moves()]

    def _call(self, name: object, arguments: object) -> Json:
        if name == RESET:
            raise UsageError(f"this address serves one episode, and has no {RESET}")
        if name != READ_TASK:
            return self._move(name, arguments)
        seen = self.observation()
        opening = takewhile(lambda message: message["role"] != "assistant", seen.messages)
        return _result(since_last_move(list(opening)), seen)
