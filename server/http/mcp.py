"""`/GAME/mcp`: MCP over streamable HTTP, and the variant of it that OpenEnv's client speaks."""

import json
from asyncio import to_thread
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response, WebSocket
from openenv.core.env_server.serialization import serialize_observation
from starlette.routing import Match, WebSocketRoute
from starlette.types import Scope

from sparring.errors import SparringError, UsageError
from sparring.messages import json_object
from sparring.server.games.core.base import Game
from sparring.server.http.mcp_sessions import McpSessions, UnknownSession
from sparring.server.http.mcp_tools import RESET, McpTools

_PROTOCOLS = ("2025-11-25", "2025-06-18", "2025-03-26")
_SESSION_HEADER = "mcp-session-id"
_INVALID_REQUEST, _NO_SUCH_METHOD, _SERVER_ERROR = -32600, -32601, -32000

Json = dict[str, Any]


def _answer(
    request: Json, status: int = 200, session_id: str | None = None, **body: Any
) -> Response:
    text = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **body})
    headers = {_SESSION_HEADER: session_id} if session_id else None
    return Response(text, status, headers, "application/json")


def _error(request: Json, code: int, message: str, status: int = 200) -> Response:
    return _answer(request, status, error={"code": code, "message": message})


def _greeting(game: Game[Any], asked_for: object) -> Json:
    return {
        "protocolVersion": asked_for if asked_for in _PROTOCOLS else _PROTOCOLS[0],
        "capabilities": {"tools": {}},
        "serverInfo": {"name": f"sparring-{game.name}", "version": version("sparring")},
        "instructions": f"{game.with_tools.description} Call {RESET} to get a task.",
    }


def _respond(game: Game[Any], tools: McpTools, request: Json, header: str | None) -> Response:
    params = request.get("params") or {}
    if not (isinstance(request.get("method"), str) and isinstance(params, dict)):
        return _error(request, _INVALID_REQUEST, "send one JSON-RPC request, as a JSON object")
    if "id" not in request:
        return Response(status_code=202)
    session_id = header or params.get("session_id")
    match request["method"]:
        case "initialize":
            greeting = _greeting(game, params.get("protocolVersion"))
            return _answer(request, session_id=tools.sessions.create(), result=greeting)
        case "openenv/session/create":
            return _answer(request, result={"session_id": tools.sessions.create()})
        case "openenv/session/close":
            tools.sessions.close(session_id)
            return _answer(request, result={"session_id": session_id, "closed": True})
        case "ping":
            return _answer(request, result={})
        case "tools/list":
            return _answer(request, result={"tools": tools.listed(session_id)})
        case "tools/call" if session_id is None:
            return _error(request, _INVALID_REQUEST, "a call needs a session: initialize first")
        case "tools/call":
            result = tools.call(session_id, params.get("name"), params.get("arguments"))
            return _answer(request, result=result)
    return _error(request, _NO_SUCH_METHOD, f"unknown method {request['method']:.60}")


def _over_a_socket(tools: McpTools, session_id: str, message: Json) -> Json:
    """OpenEnv's MCP client resets and steps over a websocket that names its session."""
    data = message.get("data")
    match message.get("type"), data:
        case "reset", dict():
            seen = tools.reset(session_id, {k: v for k, v in data.items() if k != "episode_id"})
            # That client would take an observation that has `tools` for a list of them.
            step = serialize_observation(seen.model_copy(update={"tools": None}))
        case "step", {"type": "list_tools"}:
            step = {"observation": {"tools": tools.listed(session_id)}, "done": False}
        case "step", {"type": "call_tool", "tool_name": name, **rest}:
            result = tools.call(session_id, name, rest.get("arguments"))
            facts = result.get("structuredContent", {})
            step = {"observation": {"tool_name": name, "result": result}}
            step |= {"reward": facts.get("reward"), "done": facts.get("done", False)}
        case "state", _:
            with tools.sessions.using(session_id) as saved:
                return {"type": "state", "data": {"step_count": len(saved.replies)}}
        case _:
            raise UsageError("an MCP session takes reset, state, list_tools and call_tool")
    return {"type": "observation", "data": step}


class _SessionRoute(WebSocketRoute):
    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        names_a_session = b"session_id=" in scope.get("query_string", b"")
        return super().matches(scope) if names_a_session else (Match.NONE, {})


def add_mcp_routes(app: FastAPI, game: Game[Any], most: int) -> None:
    """`most` bounds the sessions, and apart from them, the websockets that are attached to one."""
    tools = McpTools(game, McpSessions(game.name, most))
    attached: set[object] = set()

    async def mcp(request: Request) -> Response:
        header = request.headers.get(_SESSION_HEADER)
        body = json_object((await request.body()).decode(errors="replace")) or {}
        try:
            if request.method == "DELETE":
                tools.sessions.close(header)
                return Response(status_code=204)
            return await to_thread(_respond, game, tools, body, header)
        except SparringError as error:
            # A 404 tells an MCP client to start another session.
            is_gone = header and isinstance(error, UnknownSession)
            return _error(body, _SERVER_ERROR, str(error), 404 if is_gone else 200)

    async def serve(socket: WebSocket) -> None:
        session_id = socket.query_params.get("session_id", "")
        while (message := json_object(await socket.receive_text()) or {}).get("type") != "close":
            try:
                answer = await to_thread(_over_a_socket, tools, session_id, message)
            except SparringError as error:
                answer = {"type": "error", "data": {"message": str(error), "code": "SESSION_ERROR"}}
            await socket.send_text(json.dumps(answer))

    async def attach(socket: WebSocket) -> None:
        await socket.accept()
        if len(attached) >= most:
            await socket.close(1013, "the server is full")
            return
        attached.add(id(socket))
        try:
            await serve(socket)
            await socket.close()
        finally:
            attached.remove(id(socket))

    app.add_route("/mcp", mcp, ["POST", "DELETE"])
    # The server sends nothing unasked, so it offers no stream. The page would answer otherwise.
    app.add_route("/mcp", lambda _: Response(status_code=405, headers={"Allow": "POST, DELETE"}))
    app.router.routes.append(_SessionRoute("/ws", attach))
