"""A chat endpoint on loopback, for the real `openai` client."""

import json
from contextlib import suppress

import loopback


class Handler(loopback.Handler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        self.server.paths.append(self.path)
        self.server.keys.append(self.headers["authorization"])
        answer = self.server.answer(request)
        if isinstance(answer, int):
            status, body = answer, {"error": {"message": f"refused {self.server.keys[-1]}"}}
        elif isinstance(answer, tuple):
            status, body = answer
        else:
            status, body = 200, {"choices": [{"message": {"role": "assistant", "content": answer}}]}
        if request.get("stream"):  # As one chunk.
            choices = [{"delta": choice.pop("message"), **choice} for choice in body["choices"]]
            chunk = json.dumps(body | {"object": "chat.completion.chunk", "choices": choices})
            events = f"data: {chunk}\n\ndata: [DONE]\n\n".encode()
            self.answer(status, events, content_type="text/event-stream")
            return
        with suppress(ConnectionError):  # A test may have killed the client.
            self.answer(status, body, content_type="application/json", **self.server.headers)


def completion(content, finish_reason="stop", usage=None, **fields):
    choice = {"message": {"role": "assistant", "content": content, **fields}}
    return 200, {"choices": [choice | {"finish_reason": finish_reason}], "usage": usage}


def running():
    """Set `answer` to a function from a request to a reply, a status, or a status and a body."""
    return loopback.running(
        Handler, "/v1", keys=[], requests=[], paths=[], headers={"retry_after_ms": 1}
    )
