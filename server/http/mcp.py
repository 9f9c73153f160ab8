"""`/GAME/mcp`: MCP over streamable HTTP, and the variant of it that OpenEnv's client speaks.

The `mcp` SDK's server is not used. OpenEnv holds the SDK below version 2, which lacks the present
revision of the protocol. It also keeps sessions in one process, and lacks OpenEnv's own methods.
"""

import json
from asyncio import to_thread
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response, WebSocket
from openenv.core.env_server.serialization import serialize_observation
from starlette.routing import Match, WebSocketRoute
from starlette.types import Scope

from sparring.errors import SparringError, UsageError
from sparring.messages import json_object
from sparring.models import Episode, McpEpisode
from sparring.server.environment import hiding_internal_errors, record_episode
from sparring.server.games.core.base import Game
from sparring.server.games.session import Session
from sparring.server.http.mcp_sessions import McpSessions, UnknownSession
from sparring.server.http.mcp_tools import Json, McpTools, OneEpisodeTools, StatelessTools

# From this revision on there is no handshake and no session. Each request names its revision.
_STATELESS = "2026-07-28"
_WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26")
_META = "io.modelcontextprotocol/"
_SESSION_HEADER = "mcp-session-id"
_INVALID_REQUEST, _NO_SUCH_METHOD, _SERVER_ERROR = -32600, -32601, -32000
_HEADER_MISMATCH, _UNSUPPORTED_VERSION = -32020, -32022

_SESSION_IDLE_SECONDS = 1_800
# A harness may read its episodes' results long after they were played.
_EPISODE_IDLE_SECONDS, _MAX_EPISODES = 86_400, 4_096


class _RpcError(Exception):
    def __init__(self, code: int, message: str, status: int = 200, **details: Any) -> None:
        self.status, self.body = status, {"code": code, "message": message, **details}


def _answer(
    request: Json, status: int = 200, session_id: str | None = None, **body: Any
) -> Response:
    text = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **body})
    headers = {_SESSION_HEADER: session_id} if session_id else None
    return Response(text, status, headers, "application/json")


def _server_info(game: Game[Any]) -> Json:
    return {"name": f"sparring-{game.name}", "version": version("sparring")}


def _is_stateless(method: str, params: Json, headers: Mapping[str, str]) -> bool:
    """Whether the request is of a stateless revision. Such a one must agree with its headers."""
    meta = params.get("_meta")
    revision = meta.get(f"{_META}protocolVersion") if isinstance(meta, dict) else None
    if revision is None:
        return False
    if (headers.get("mcp-protocol-version"), headers.get("mcp-method")) != (revision, method):
        message = "the headers MCP-Protocol-Version and Mcp-Method must match the request"
        raise _RpcError(_HEADER_MISMATCH, message, 400)
    if revision != _STATELESS:
        data = {"supported": [_STATELESS, *_WITH_HANDSHAKE], "requested": revision}
        raise _RpcError(_UNSUPPORTED_VERSION, "unsupported protocol version", 400, data=data)
    return True


def _stateless_result(tools: McpTools, method: str, params: Json) -> Json:
    uncached = {"ttlMs": 0, "cacheScope": "private"}
    match method:
        case "server/discover":
            result = uncached | {
                "supportedVersions": [_STATELESS, *_WITH_HANDSHAKE],
                "capabilities": {"tools": {}},
                "instructions": tools.instructions,
            }
        case "tools/list":
            result = uncached | {"tools": tools.listed()}
        case "tools/call":
            result = tools.call(params.get("name"), params.get("arguments"))
        case _:
            raise _RpcError(_NO_SUCH_METHOD, f"unknown method {method:.60}", 404)
    meta = {f"{_META}serverInfo": _server_info(tools.game)}
    return result | {"resultType": "complete", "_meta": meta}


def _session_result(tools: McpTools, method: str, params: Json) -> Json:
    is_shared = not isinstance(tools, OneEpisodeTools)
    match method:
        case "initialize":
            asked = params.get("protocolVersion")
            return {
                "protocolVersion": asked if asked in _WITH_HANDSHAKE else _WITH_HANDSHAKE[0],
                "capabilities": {"tools": {}},
                "serverInfo": _server_info(tools.game),
                "instructions": tools.instructions,
            }
        case "openenv/session/create" if is_shared:
            return {"session_id": tools.sessions.create()}
        case "openenv/session/close" if is_shared:
            tools.sessions.close(tools.session_id)
            return {"session_id": tools.session_id, "closed": True}
        case "ping":
            return {}
        case "tools/list":
            return {"tools": tools.listed()}
        case "tools/call" if tools.session_id is None:
            raise _RpcError(_INVALID_REQUEST, "a call needs a session: initialize first")
        case "tools/call":
            return tools.call(params.get("name"), params.get("arguments"))
    raise _RpcError(_NO_SUCH_METHOD, f"unknown method {method:.60}")


class _Endpoint:
    """`most` bounds the sessions, and apart from them, the websockets that are attached to one."""

    def __init__(self, game: Game[Any], most: int) -> None:
        self._game, self._most, self._sockets = game, most, 0
        self._sessions = McpSessions(game, "mcp", most, _SESSION_IDLE_SECONDS)
        self._episodes = McpSessions(game, "mcp-episodes", _MAX_EPISODES, _EPISODE_IDLE_SECONDS)

    def _respond(self, body: Json, headers: Mapping[str, str], episode_id: str | None) -> Response:
        method, params = body.get("method"), body.get("params") or {}
        if not (isinstance(method, str) and isinstance(params, dict)):
            raise _RpcError(_INVALID_REQUEST, "send one JSON-RPC request, as a JSON object")
        if "id" not in body:
            return Response(status_code=202)
        is_stateless = _is_stateless(method, params, headers)
        tools: McpTools
        if episode_id:
            tools = OneEpisodeTools(self._game, self._episodes, episode_id)
            tools.observation()  # An unknown address gets no greeting.
        elif is_stateless:
            tools = StatelessTools(self._game, self._sessions)
        else:
            session_id = headers.get(_SESSION_HEADER) or params.get("session_id")
            tools = McpTools(self._game, self._sessions, session_id)
        result = (_stateless_result if is_stateless else _session_result)(tools, method, params)
        opened = self._sessions.create() if method == "initialize" and not episode_id else None
        return _answer(body, session_id=opened, result=result)

    async def over_http(self, request: Request) -> Response:
        header, episode_id = request.headers.get(_SESSION_HEADER), request.path_params.get("id")
        body = json_object((await request.body()).decode(errors="replace")) or {}
        try:
            if request.method == "DELETE":
                self._sessions.close(header)
                return Response(status_code=204)
            return await to_thread(self._respond, body, request.headers, episode_id)
        except _RpcError as error:
            return _answer(body, error.status, error=error.body)
        except SparringError as error:
            # A 404 tells an MCP client to start another session.
            is_gone = (header or episode_id) and isinstance(error, UnknownSession)
            problem = {"code": _SERVER_ERROR, "message": str(error)}
            return _answer(body, 404 if is_gone else 200, error=problem)

    def open_episode(self, request: Request, options: dict[str, Any]) -> McpEpisode:
        """Starts an episode with these reset options, at an MCP address of its own."""
        episode_id = self._episodes.create(options)
        game_path = request.url.path.removesuffix("/mcp_episodes")
        return McpEpisode(
            mcp_path=f"{game_path}/mcp/{episode_id}",
            result_path=f"{game_path}/mcp_episodes/{episode_id}",
        )

    def read_episode(self, id: str) -> Episode:
        """The episode as far as it has been played. Its `outcome` is null until it ends."""
        try:
            with self._episodes.saved(id) as saved, hiding_internal_errors():
                replies = iter(saved.replies)
                session = Session(self._game, saved.options or {})
                return record_episode(self._game.name, session, lambda: next(replies, None))
        except UnknownSession:
            raise HTTPException(410, "there is no such episode, or it has expired") from None

    def _socket_answer(self, session_id: str, message: Json) -> Json:
        tools, data = McpTools(self._game, self._sessions, session_id), message.get("data")
        match message.get("type"), data:
            case "reset", dict():
                options = {name: value for name, value in data.items() if name != "episode_id"}
                self._sessions.reset(session_id, options)
                # That client would take an observation that has `tools` for a list of them.
                step = serialize_observation(tools.observation().model_copy(update={"tools": None}))
            case "step", {"type": "list_tools"}:
                step = {"observation": {"tools": tools.listed()}, "done": False}
            case "step", {"type": "call_tool", "tool_name": name, **rest}:
                result = tools.call(name, rest.get("arguments"))
                facts = result.get("structuredContent", {})
                step = {"observation": {"tool_name": name, "result": result}}
                step |= {"reward": facts.get("reward"), "done": facts.get("done", False)}
            case "state", _:
                with self._sessions.saved(session_id) as saved:
                    return {"type": "state", "data": {"step_count": len(saved.replies)}}
            case _:
                raise UsageError("an MCP session takes reset, state, list_tools and call_tool")
        return {"type": "observation", "data": step}

    async def _serve_socket(self, socket: WebSocket) -> None:
        session_id = socket.query_params.get("session_id", "")
        while (message := json_object(await socket.receive_text()) or {}).get("type") != "close":
            try:
                answer = await to_thread(self._socket_answer, session_id, message)
            except SparringError as error:
                answer = {"type": "error", "data": {"message": str(error), "code": "SESSION_ERROR"}}
            await socket.send_text(json.dumps(answer))

    async def over_a_socket(self, socket: WebSocket) -> None:
        """OpenEnv's MCP client resets and steps over a websocket that names its session."""
        await socket.accept()
        if self._sockets >= self._most:
            await socket.close(1013, "the server is full")
            return
        self._sockets += 1
        try:
            await self._serve_socket(socket)
            await socket.close()
        finally:
            self._sockets -= 1


class _SessionRoute(WebSocketRoute):
    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        names_a_session = b"session_id=" in scope.get("query_string", b"")
        return super().matches(scope) if names_a_session else (Match.NONE, {})


def _no_stream(request: Request) -> Response:
    """The server sends nothing unasked. Without this route, the demo's page would answer."""
    return Response(status_code=405, headers={"Allow": "POST, DELETE"})


def add_mcp_routes(app: FastAPI, game: Game[Any], most: int) -> None:
    endpoint = _Endpoint(game, most)
    app.add_route("/mcp", endpoint.over_http, ["POST", "DELETE"])
    app.add_route("/mcp", _no_stream)
    app.add_route("/mcp/{id}", endpoint.over_http, ["POST"])
    app.add_route("/mcp/{id}", _no_stream)
    app.post("/mcp_episodes")(endpoint.open_episode)
    app.get("/mcp_episodes/{id}")(endpoint.read_episode)
    app.router.routes.append(_SessionRoute("/ws", endpoint.over_a_socket))
