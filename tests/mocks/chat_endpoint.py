"""A chat endpoint on loopback, for the real `openai` client."""

import json

import loopback


class Handler(loopback.Handler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        self.server.keys.append(self.headers["authorization"])
        answer = self.server.answer(request)
        if isinstance(answer, int):
            status, body = answer, {"error": {"message": f"refused {self.server.keys[-1]}"}}
        else:
            status, body = 200, {"choices": [{"message": {"role": "assistant", "content": answer}}]}
        self.answer(status, body, content_type="application/json", retry_after_ms=1)


def running():
    """Set `answer` to a function from a request to a reply or a status."""
    return loopback.running(Handler, "/v1", keys=[], requests=[])
