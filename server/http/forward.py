"""Passes HTTP requests on to the one process that runs the UI, which keeps each visitor's state."""

import httpx
from fastapi import Request
from fastapi.responses import PlainTextResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

_PER_HOP = (b"connection", b"transfer-encoding", b"date", b"server")


class Forward:
    def __init__(self, url: str) -> None:
        self._url = httpx.URL(url)
        # Each open page holds a stream of events. A bare transport keeps no visitor's cookies.
        self._transport = httpx.AsyncHTTPTransport(limits=httpx.Limits(max_connections=None))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        query = scope["query_string"]
        onward = httpx.Request(
            scope["method"],
            self._url.copy_with(raw_path=scope["raw_path"] + b"?" * bool(query) + query),
            headers=[pair for pair in scope["headers"] if pair[0] not in _PER_HOP],
            content=await Request(scope, receive).body(),
        )
        try:
            answer = await self._transport.handle_async_request(onward)
        except httpx.TransportError:
            await PlainTextResponse("The UI is not running.", 503)(scope, receive, send)
            return
        response = StreamingResponse(answer.aiter_raw(), answer.status_code)
        response.raw_headers = [
            pair for pair in answer.headers.raw if pair[0].lower() not in _PER_HOP
        ]
        try:
            await response(scope, receive, send)
        except httpx.TransportError:
            pass  # The UI stopped in the middle of a stream, as it does when the server does.
        finally:
            await answer.aclose()
