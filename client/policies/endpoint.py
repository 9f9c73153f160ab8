"""A model behind any OpenAI-compatible chat endpoint."""

import json
import logging
import os
import re
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import openai
from pydantic import BaseModel

from sparring.client.parallel import in_parallel
from sparring.client.policies.base import Failure, Reply, Request
from sparring.errors import UsageError
from sparring.messages import with_well_formed_calls, written
from sparring.models import Tokens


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


DEFAULT_PARALLEL_CALLS = 16
DEFAULT_TIMEOUT_SECONDS = 300.0

# Fields that reasoning models refuse, each with the field that they take in its place, if any.
_REPLACEMENTS = {"max_tokens": "max_completion_tokens", "temperature": None}
_REFUSAL = re.compile(r"unsupported|not support|not allowed|not permitted|deprecated|only", re.I)
_FIRST_RETRY_SECONDS = 0.25
_log = logging.getLogger(__name__)


def endpoint_url(base_url: str | None) -> str:
    return (base_url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1").strip()


class EndpointPolicy:
    """The `openai` client retries rate limits, server errors and lost connections, with back-off.

    With no `max_tokens` the endpoint's own limit holds, which leaves a reasoning model its room.
    `request_fields` are added to each request, and one that is None is left out of it.
    """

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        temperature: float | None = 0.0,
        max_tokens: int | None = None,
        retries: int = 4,
        api_key: str | None = None,
        *,
        parallel_calls: int = DEFAULT_PARALLEL_CALLS,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        request_fields: Mapping[str, Any] | None = None,
    ) -> None:
        base_url = base_url or os.environ.get("OPENAI_BASE_URL")
        key = os.environ.get("OPENAI_API_KEY") if api_key is None else api_key
        if not (key or base_url):
            raise UsageError(
                f"openai:{model} needs OPENAI_API_KEY, or --base-url for your own server"
            )
        self._client = openai.OpenAI(
            base_url=base_url, api_key=key or "no-key-needed", max_retries=retries, timeout=timeout
        )
        fields = {"temperature": temperature, "max_tokens": max_tokens, **(request_fields or {})}
        self._fields = {name: value for name, value in fields.items() if value is not None}
        self._model, self._retries, self._lock = model, retries, threading.Lock()
        self.parallel_calls = parallel_calls
        self.refused_fields: list[str] = []

    def _drops_a_refused_field(self, sent: Mapping[str, Any], failure: Failure) -> bool:
        if failure.status not in (400, 422) or not _REFUSAL.search(failure.reason):
            return False
        name = next((n for n in _REPLACEMENTS if n in sent and n in failure.reason), None)
        with self._lock:
            if name and name in self._fields:  # Another call may have dropped it meanwhile.
                other, fields = _REPLACEMENTS[name], dict(self._fields)
                value = fields.pop(name)
                self._fields = {other: value, **fields} if other else fields
                self.refused_fields.append(name)
                instead = f"{other} is sent in its place" if other else "its own default holds"
                _log.warning("%s refuses the field %s, so %s", self._model, name, instead)
        return name is not None

    def _failure(self, reason: str, status: int | None) -> Failure:
        # An endpoint may quote the key that it refuses, and this reason is stored.
        reason = reason.replace(self._client.api_key, "[key]")
        return Failure(f"the call to {self._client.base_url} failed: {reason:.300}", status)

    def _call(self, request: Request, fields: Mapping[str, Any]) -> Reply | Failure:
        """A gateway may put its upstream's error in a 200, which the client does not retry."""
        messages: Any = with_well_formed_calls(request.messages)
        fields = {"tools": request.tools, **fields} if request.tools else fields
        for attempt in range(self._retries + 1):
            time.sleep(attempt and _FIRST_RETRY_SECONDS * 2 ** (attempt - 1))
            try:
                response = self._client.chat.completions.with_raw_response.create(
                    model=self._model, messages=messages, extra_body=fields
                )
            except (openai.OpenAIError, ValueError) as error:
                return self._failure(str(error), getattr(error, "status_code", None))
            answer = read_completion(response.content)
            if isinstance(answer, Reply):
                return answer
            failure = self._failure(answer.reason, answer.status)
            if not answer.status or (answer.status < 500 and answer.status != 429):
                break
        return failure

    def _complete(self, request: Request) -> Reply | Failure:
        while True:
            answer = self._call(request, sent := self._fields)
            if isinstance(answer, Reply) or not self._drops_a_refused_field(sent, answer):
                return answer

    def generate(self, requests: Sequence[Request]) -> list[Reply | Failure]:
        return in_parallel(self._complete, requests, self.parallel_calls)
