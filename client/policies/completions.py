"""Reads a chat endpoint's answer, and tells a model that failed from a call that did."""

import json
from typing import Any

from pydantic import BaseModel

from sparring.client.policies.base import Failure, Reply
from sparring.models import Tokens
from sparring.tool_calls import written


class _Message(BaseModel):
    content: Any = None
    refusal: Any = None
    tool_calls: list[Any] | None = None

    def text(self) -> str:
        """A list of parts may also hold reasoning, which is no part of the reply."""
        parts = self.content if isinstance(self.content, list) else [self.content or self.refusal]
        texts = (
            part.get("text") if isinstance(part, dict) and _is_text(part) else part
            for part in parts
        )
        return "".join(text for text in texts if isinstance(text, str))


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


def _is_text(part: dict[str, Any]) -> bool:
    return part.get("type", "text") in ("text", "output_text")


def _failure(error: Any) -> Failure:
    fields = error if isinstance(error, dict) else {"message": error}
    code = str(fields.get("code") or fields.get("status"))
    return Failure(str(fields.get("message", error)), int(code) if code.isdecimal() else None)


def read_completion(body: bytes) -> Reply | Failure:
    """A model that wrote nothing, as when its reasoning took all its room, gives an empty reply."""
    try:
        # Not pydantic's own parser, which refuses half of a surrogate pair.
        completion = _Completion.model_validate(json.loads(body))
    except (ValueError, RecursionError):
        return Failure(f"its answer is not a chat completion: {body[:100]!r}")
    choice = (completion.choices or [_Choice()])[0]
    if completion.error or choice.error or choice.finish_reason == "error":
        return _failure(completion.error or choice.error or "its finish_reason is error")
    is_cut = choice.finish_reason == "length"
    if not (choice.message or is_cut):
        return Failure("it answered with no message")
    usage = None
    if counts := completion.usage:
        usage = Tokens(prompt=counts.prompt_tokens or 0, completion=counts.completion_tokens or 0)
    text = written(choice.message.text(), choice.message.tool_calls or ()) if choice.message else ""
    return Reply(text, stop_reason="length" if is_cut else "stop", usage=usage)
