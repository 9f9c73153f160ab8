"""A model behind any OpenAI-compatible chat endpoint."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai

from sparring.client.policies.base import Failure, Reply, Request
from sparring.errors import UsageError

_PARALLEL_CALLS = 16


class EndpointPolicy:
    """The `openai` client retries rate limits, server errors and lost connections, with back-off.

    With no `max_tokens` the endpoint's own limit holds, which leaves a reasoning model its room.
    """

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        temperature: float = 0.0,
        max_tokens: int | None = None,
        retries: int = 4,
        api_key: str | None = None,
    ) -> None:
        base_url = base_url or os.environ.get("OPENAI_BASE_URL")
        key = os.environ.get("OPENAI_API_KEY") if api_key is None else api_key
        if not (key or base_url):
            raise UsageError(
                f"openai:{model} needs OPENAI_API_KEY, or --base-url for your own server"
            )
        self._client = openai.OpenAI(
            base_url=base_url, api_key=key or "no-key-needed", max_retries=retries, timeout=300
        )
        self._settings: dict[str, Any] = {"model": model, "temperature": temperature}
        if max_tokens:
            self._settings["max_tokens"] = max_tokens

    def _complete(self, request: Request) -> Reply | Failure:
        messages: Any = request.messages
        try:
            answer = self._client.chat.completions.create(messages=messages, **self._settings)
        except (openai.OpenAIError, ValueError) as error:
            # An endpoint may quote the key that it refuses, and this reason is stored.
            reason = str(error).replace(self._client.api_key, "[key]")
            status = getattr(error, "status_code", None)
            return Failure(f"the call to {self._client.base_url} failed: {reason:.300}", status)
        choices = getattr(answer, "choices", None)
        if not choices or choices[0].message is None or choices[0].message.content is None:
            return Failure(f"{self._client.base_url} answered with no message")
        return Reply(choices[0].message.content)

    def generate(self, requests: Sequence[Request]) -> list[Reply | Failure]:
        with ThreadPoolExecutor(_PARALLEL_CALLS) as pool:
            return list(pool.map(self._complete, requests))
