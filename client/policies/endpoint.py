"""A model behind any OpenAI-compatible endpoint.

The `openai` client does the retries. What an endpoint turns out to need, such as another field or
another API, is learnt from its first refusal, and kept for the calls that follow.
"""

import json
import logging
import os
import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import openai

from sparring.client.inference.tool_formats import as_plain_chat
from sparring.client.parallel import in_parallel
from sparring.client.policies.apis import Api, ChatCompletions, Responses
from sparring.client.policies.base import Failure, Reply, Request
from sparring.credentials import redacted, secrets_in, without
from sparring.errors import UsageError

DEFAULT_PARALLEL_CALLS = 16
DEFAULT_TIMEOUT_SECONDS = 300.0

# With the client's back-off these take at least 65 s, which outlasts a quota for each minute.
_RATE_LIMIT_RETRIES = 14
# A shorter secret may well occur in a reply by chance, and is left there.
_MIN_SECRET_IN_A_REPLY = 20
# Fields that reasoning models refuse, each with the field that they take in its place, if any.
_REPLACEMENTS = {"max_tokens": "max_completion_tokens", "temperature": None}
# OpenAI and llama.cpp give these errors a code. Other servers give only words.
_UNSUPPORTED = re.compile(
    r"unsupported|not support|not allowed|not permitted|deprecated|only", re.I
)
_CONTEXT_CODES = ("context_length_exceeded", "exceed_context_size_error")
_CONTEXT_WORDS = re.compile(
    r"context (length|window|size)|maximum (model|prompt) length|(prompt|input) is too long"
    r"|input token count.* exceeds",
    re.I,
)
_log = logging.getLogger(__name__)


def endpoint_url(base_url: str | None) -> str:
    """The URL that is called. Spaces are escaped, or a password that has one would be missed."""
    url = base_url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    return url.strip().replace(" ", "%20")


def _raise_status_of_hidden_error(response: Any) -> None:
    """Give a 200 the status of the error inside it, as gateways send, so that it is retried."""
    if response.status_code != 200:
        return
    with suppress(ValueError, RecursionError, AttributeError, LookupError, TypeError):
        answer = json.loads(response.read())
        if error := answer.get("error") or answer["choices"][0]["error"]:
            code = str(error.get("code") or error.get("status")) if isinstance(error, dict) else ""
            response.status_code = int(code) if re.fullmatch(r"[45]\d\d", code) else 400


def _client(url: str, key: str, retries: int, timeout: float) -> openai.OpenAI:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            hooks = {"response": [_raise_status_of_hidden_error]}
            return openai.OpenAI(
                base_url=parts._replace(query="", fragment="").geturl(),
                default_query=dict(parse_qsl(parts.query)),
                api_key=key or "no-key-needed",
                max_retries=retries,
                timeout=timeout,
                http_client=openai.DefaultHttpxClient(event_hooks=hooks),
            )
    except ValueError:  # Its message would quote the URL, password and all.
        pass
    raise UsageError(
        "the endpoint's URL must be like http://HOST:PORT/v1, with any / ? or # in its password "
        "percent-encoded"
    )


def _as_failure(error: Exception) -> Failure:
    if not isinstance(error, openai.APIStatusError):
        return Failure(str(error))
    # Gemini wraps its error in a list, which the client leaves out of the message.
    message = error.body.get("message") if isinstance(error.body, dict) else None
    words, status = str(message or error.body), error.status_code
    is_full = error.code in _CONTEXT_CODES or error.type in _CONTEXT_CODES
    if status in (400, 413, 422) and _CONTEXT_WORDS.search(words):
        is_full = True
    return Failure(f"error {status}: {words}", status, is_full)


@dataclass(frozen=True)
class _Form:
    """How a request is written. With `tools_as_text`, tools are listed in the system message."""

    api: Api
    fields: Mapping[str, Any]
    tools_as_text: bool


class EndpointPolicy:
    """With no `max_tokens` the endpoint's own limit holds, so a reasoning model can finish.

    `request_fields` are added to each request, and one that is None is left out of it. Leaving out
    `tools` lists them in the system message. With `retries=0` not even a rate limit is waited for.
    `adjustments` says what had to be sent otherwise than was asked, for the eval file.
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
        responses_api: bool = False,
    ) -> None:
        key = (os.environ.get("OPENAI_API_KEY", "") if api_key is None else api_key).strip()
        if not (key or base_url or os.environ.get("OPENAI_BASE_URL")):
            raise UsageError(
                f"openai:{model} needs OPENAI_API_KEY, or --base-url for your own server"
            )
        self._model, self._url = model, endpoint_url(base_url)
        self._client = _client(self._url, key, retries, timeout)
        self._secrets = {key} | secrets_in([self._url, request_fields])
        fields = {"temperature": temperature, "max_tokens": max_tokens, **(request_fields or {})}
        self._form = _Form(
            Responses() if responses_api else ChatCompletions(),
            {name: value for name, value in fields.items() if value is not None},
            tools_as_text="tools" in fields and fields["tools"] is None,
        )
        self._changing, self._are_tools_checked, self._answers = threading.Lock(), False, 0
        self.parallel_calls = parallel_calls
        self.adjustments: dict[str, Any] = {}

    def _post(self, path: str, body: dict[str, Any]) -> str:
        """The answer's text. A rate limit is waited out for as long as some calls get through."""
        client, answers_before = self._client, None
        while True:
            try:
                text = client.post(path, body=body, cast_to=str)
            except openai.RateLimitError as error:
                is_final = error.code == "insufficient_quota" or not client.max_retries
                if is_final or answers_before == self._answers:
                    raise
                answers_before = self._answers
                client = client.with_options(max_retries=_RATE_LIMIT_RETRIES)
            else:
                self._answers += 1
                return without((s for s in self._secrets if len(s) >= _MIN_SECRET_IN_A_REPLY), text)

    def _call(self, request: Request, form: _Form) -> Reply | Failure:
        if request.tools and form.tools_as_text:
            chat = as_plain_chat(request.messages, request.tools)
            request = replace(request, messages=chat, tools=None, earlier=())
        body = {"model": self._model, **form.api.body(request, form.fields)}
        try:
            text = self._post(form.api.path, body)
        except (openai.OpenAIError, ValueError) as error:
            return _as_failure(error)
        try:
            # Not pydantic's own parser, which refuses half of a surrogate pair.
            return form.api.read(json.loads(text))
        except (ValueError, RecursionError):
            return Failure(f"its answer is not a model's reply: {text}")

    def _adjust_to_refusal(self, failure: Failure) -> None:
        form = self._form
        if failure.status not in (400, 404, 422) or failure.context_full:
            return
        if "v1/responses" in failure.reason and isinstance(form.api, ChatCompletions):
            self._form, self.adjustments["api"] = replace(form, api=Responses()), "responses"
            _log.info("%s asks for the Responses API, so that is used", self._model)
            return
        name = next((n for n in _REPLACEMENTS if n in form.fields and n in failure.reason), None)
        if name and _UNSUPPORTED.search(failure.reason):
            other, fields = _REPLACEMENTS[name], dict(form.fields)
            value = fields.pop(name)
            if other:
                fields.setdefault(other, value)
            else:
                self.adjustments[name] = None
            self._form = replace(form, fields=fields)
            instead = f"{other} is sent in its place" if other else "its own default holds"
            _log.warning("%s refuses the field %s, so %s", self._model, name, instead)

    def _prompt_tokens(self, request: Request, form: _Form) -> int:
        answer = self._call(request, form)
        return answer.usage.prompt if isinstance(answer, Reply) and answer.usage else 0

    def _adjust_to_dropped_tools(self, request: Request, reply: Reply) -> None:
        """List the tools as text, if they add no token to the prompt when sent as tools.

        A server drops them in silence when the model's template has none. This is checked once,
        and only if the first reply makes no call.
        """
        form, self._are_tools_checked = self._form, True
        if form.tools_as_text or form.api.has_calls(reply) or not reply.usage:
            return
        as_text, count = replace(form, tools_as_text=True), reply.usage.prompt
        without_tools = self._prompt_tokens(replace(request, tools=None), form)
        if without_tools == count and self._prompt_tokens(request, as_text) > count:
            self._form, self.adjustments["tools_as_text"] = as_text, True
            _log.warning(
                "The endpoint does not show the tools to %s, so they are listed in its system "
                "message",
                self._model,
            )

    def _complete(self, request: Request) -> Reply | Failure:
        while True:
            answer = self._call(request, form := self._form)
            with self._changing:
                if form is self._form and isinstance(answer, Failure):
                    self._adjust_to_refusal(answer)
                elif isinstance(answer, Reply) and request.tools and not self._are_tools_checked:
                    self._adjust_to_dropped_tools(request, answer)
                if form is self._form:
                    break
        if isinstance(answer, Reply):
            return answer
        # An endpoint may quote the key that it refuses, and this reason is stored.
        url, reason = redacted(self._url), redacted(answer.reason, self._secrets)
        return replace(answer, reason=f"the call to {url} failed: {reason:.400}")

    def generate(self, requests: Sequence[Request]) -> list[Reply | Failure]:
        return in_parallel(self._complete, requests, self.parallel_calls)
