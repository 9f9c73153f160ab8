"""Stands before every route: it checks the token and the limits, and says why it refuses."""

import asyncio
import base64
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hmac import compare_digest

from fastapi import WebSocketDisconnect
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sparring import answer_key
from sparring.models import TOKEN_HEADER
from sparring.server import metrics
from sparring.server.environment import CALLER, Caller
from sparring.server.http.limits import MAX_BODY_BYTES, MAX_NESTING, Access, Rates, is_too_deep
from sparring.server.http.mcp_sessions import SESSION_ID

# One episode's MCP address is its own secret. With the token, its agent could start other episodes.
_OPEN_PATHS = re.compile(rf"/health|(/[\w-]+)?/mcp/{SESSION_ID}")
_NO_TOKEN = "this server needs its token: set SPARRING_TOKEN, or send it as a bearer token"
_TOO_DEEP = f"the JSON is nested over the limit of {MAX_NESTING} levels"
_TOO_LARGE = f"the request is over the limit of {MAX_BODY_BYTES >> 20} MB"


class _Refused(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        metrics.REFUSALS.labels(code.lower()).inc()

    def as_event(self) -> Message:
        """In the form of OpenEnv's own errors, which its client shows."""
        error = {"type": "error", "data": {"message": str(self), "code": self.code}}
        return {"type": "websocket.send", "text": json.dumps(error)}

    def as_response(self) -> JSONResponse:
        # Basic makes a browser ask for the token, as a password.
        headers = {401: {"WWW-Authenticate": 'Basic realm="Sparring"'}, 429: {"Retry-After": "1"}}
        return JSONResponse({"detail": str(self)}, self.status, headers.get(self.status))


def _offered_tokens(headers: Headers) -> list[bytes]:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    offered = [text.encode("latin-1") for text in (value, headers.get(TOKEN_HEADER, ""))]
    if scheme.lower() == "basic":
        with suppress(ValueError):
            offered.append(base64.b64decode(value).partition(b":")[2])
    return offered


def _with_our_code(text: str) -> str:
    """One of OpenEnv's error messages, with the code that says whose fault it was."""
    error, caller = json.loads(text), CALLER.get()
    if error["data"].get("code") == "CAPACITY_REACHED":
        metrics.REFUSALS.labels("capacity_reached").inc()
    if caller.error_code:
        error["data"]["code"], caller.error_code = caller.error_code, None
    return json.dumps(error)


class Guard:
    """`catch_up` is awaited before each request and each reset, so that its tasks are fresh."""

    def __init__(
        self, app: ASGIApp, access: Access, catch_up: Callable[[], Awaitable[None]]
    ) -> None:
        self._app, self._access, self._catch_up = app, access, catch_up
        self._rates = Rates(access.max_rate)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        offered = Headers(scope=scope).get(answer_key.HEADER, "").encode("latin-1")
        CALLER.set(
            Caller(bool(offered) and compare_digest(offered, self._access.answer_key.encode()))
        )
        # The server's stop cancels the stream that each open page holds. That is no fault.
        with suppress(WebSocketDisconnect, ClientDisconnect, asyncio.CancelledError):
            await (self._http if scope["type"] == "http" else self._websocket)(scope, receive, send)

    def _check_rate(self, scope: Scope) -> None:
        if not self._rates.allows((scope.get("client") or [""])[0]):
            limit = f"over the limit of {self._rates.limit:,} requests a second"
            raise _Refused(429, "RATE_LIMITED", limit)

    def _admit(self, scope: Scope) -> None:
        self._check_rate(scope)
        if not (token := self._access.token):
            return
        is_open = scope["type"] == "http" and _OPEN_PATHS.fullmatch(scope["path"])
        offered = _offered_tokens(Headers(scope=scope))
        if not (is_open or any(compare_digest(one, token.encode()) for one in offered)):
            raise _Refused(401, "UNAUTHORIZED", _NO_TOKEN)

    async def _body(self, scope: Scope, receive: Receive) -> bytes:
        if int(Headers(scope=scope).get("content-length", 0)) > MAX_BODY_BYTES:
            raise _Refused(413, "TOO_LARGE", _TOO_LARGE)
        body = bytearray()
        while (event := await receive())["type"] == "http.request":
            body += event.get("body", b"")
            if len(body) > MAX_BODY_BYTES:
                raise _Refused(413, "TOO_LARGE", _TOO_LARGE)
            if not event.get("more_body"):
                if is_too_deep(body.decode("latin-1")):
                    raise _Refused(400, "TOO_DEEP", _TOO_DEEP)
                return bytes(body)
        raise ClientDisconnect

    async def _http(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._admit(scope)
            body = await self._body(scope, receive)
        except _Refused as refusal:
            await refusal.as_response()(scope, receive, send)
            return
        unread = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        if scope["path"] != "/tasks/refresh":  # Or it would find nothing new to report.
            await self._catch_up()
        await self._app(scope, receive_again, send)

    async def _next_event(self, scope: Scope, receive: Receive, send: Send) -> Message:
        """A refused message is answered here, and the connection stays usable."""
        while True:
            try:
                async with asyncio.timeout(self._access.idle_seconds):
                    event = await receive()
            except TimeoutError:
                await send({"type": "websocket.close", "code": 1001, "reason": "idle for too long"})
                return {"type": "websocket.disconnect", "code": 1001}
            if event["type"] != "websocket.receive":
                return event
            try:
                self._check_rate(scope)
                if not (text := event.get("text") or "").lstrip().startswith("{"):
                    raise _Refused(400, "INVALID_JSON", "a message must be a JSON object, as text")
                if is_too_deep(text):
                    raise _Refused(400, "TOO_DEEP", _TOO_DEEP)
            except _Refused as refusal:
                with suppress(OSError):
                    await send(refusal.as_event())
                continue
            if '"reset"' in text:
                await self._catch_up()
            return event

    async def _websocket(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._admit(scope)
        except _Refused as refusal:
            # Accepted first, since a refused handshake reaches a client with no reason.
            await receive()
            with suppress(OSError):
                for event in ({"type": "websocket.accept"}, refusal.as_event()):
                    await send(event)
                await send({"type": "websocket.close", "code": 1008})
            return

        async def pass_on(event: Message) -> None:
            if (event.get("text") or "").startswith('{"type":"error"'):
                event = {**event, "text": _with_our_code(event["text"])}
            # OpenEnv may answer a client that has gone, and would log that as a fault.
            with suppress(OSError, RuntimeError):
                await send(event)

        with metrics.CONNECTIONS.track_inprogress():
            await self._app(scope, lambda: self._next_event(scope, receive, send), pass_on)
