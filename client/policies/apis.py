"""The two wire formats of an endpoint: OpenAI's Chat Completions and its Responses API.

Each writes a chat as a request, with the provider's earlier messages as they came, and reads an
answer. Gemini and DeepSeek refuse a chat whose tool calls have lost their signatures or reasoning.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from sparring.client.policies.base import Failure, Reply, Request
from sparring.messages import (
    Message,
    ToolCall,
    assistant_message,
    message_text,
    standard_call,
    tool_call,
    with_well_formed_calls,
    written,
)
from sparring.models import Tokens

Fields = Mapping[str, Any]

_TEXT_PARTS = ("text", "output_text", "refusal")


def _with_originals(request: Request) -> Iterator[tuple[Message, Message]]:
    """Each message, with the provider's own form of it, or an empty one."""
    originals: dict[str, list[Message]] = {}
    for reply in request.earlier:
        text = message_text(assistant_message(reply.move, []))
        originals.setdefault(text, []).append(reply.provider_message or {})
    found = []
    for message in reversed(request.messages):  # A game may leave old turns out of its prompt.
        alike = originals.get(message_text(message)) if message["role"] == "assistant" else None
        found.append(alike.pop() if alike else {})
    return zip(with_well_formed_calls(request.messages), reversed(found), strict=True)


def _text(content: object) -> str:
    """The text of a message. A list of parts may also hold reasoning, which is left out."""
    if isinstance(content, list):
        return "".join(map(_text, content))
    if isinstance(content, dict) and content.get("type", "text") in _TEXT_PARTS:
        return _text(content.get("text") or content.get("refusal"))
    return content if isinstance(content, str) else ""


class _ChatMessage(BaseModel, extra="allow"):
    content: Any = None
    refusal: Any = None
    tool_calls: list[Any] | None = None


class _Choice(BaseModel):
    message: _ChatMessage | None = None
    finish_reason: str | None = None


class _ChatUsage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] | None = None
    usage: _ChatUsage | None = None


def _read_call(given: object) -> ToolCall:
    """A provider's call. If a model wrote its arguments as a string, vLLM encodes them twice."""
    call = standard_call(given)
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    with suppress(ValueError):
        if arguments.startswith('"'):
            return tool_call(name, json.loads(arguments), call.get("id"))
    return call


def _original_call(original: object, ours: ToolCall) -> ToolCall:
    """The provider's call, with our function in place of one that is broken."""
    if not (isinstance(original, dict) and isinstance(original.get("function"), dict)):
        return ours
    is_whole = standard_call(original)["function"] == ours["function"]
    is_whole = is_whole and bool(original["function"].get("arguments"))
    function = original["function"] if is_whole else ours["function"]
    return original | {"id": original.get("id") or ours["id"], "function": function}


class ChatCompletions:
    path = "/chat/completions"

    def _messages(self, request: Request) -> Iterator[Message]:
        ids: dict[str, str] = {}
        for message, original in _with_originals(request):
            ours, theirs = message.get("tool_calls") or [], original.get("tool_calls") or []
            if message.get("tool_call_id") in ids:
                message = message | {"tool_call_id": ids[message["tool_call_id"]]}
            elif "role" in original and ours and len(ours) == len(theirs):
                message = original | {"tool_calls": list(map(_original_call, theirs, ours))}
            elif "role" in original and not theirs:
                is_same = (
                    message["content"] and _text(original.get("content")) == message["content"]
                )
                message = message | original if is_same and not ours else original | message
            for our, sent in zip(ours, message.get("tool_calls") or (), strict=True):
                ids[our["id"]] = sent["id"]
            yield message

    def body(self, request: Request, fields: Fields) -> dict[str, Any]:
        tools = {"tools": request.tools} if request.tools else {}
        return {"messages": list(self._messages(request)), **tools, **fields}

    def read(self, answer: object) -> Reply | Failure:
        """The reply, which is empty if reasoning used up the budget. Raises ValueError."""
        completion = _Completion.model_validate(answer)
        choice = (completion.choices or [_Choice()])[0]
        if choice.finish_reason == "error":
            return Failure("its finish_reason is error")
        is_cut = choice.finish_reason == "length"
        if not (choice.message or is_cut):
            return Failure("it answered with no message")
        message, used = choice.message or _ChatMessage(), completion.usage
        return Reply(
            written(
                _text(message.content or message.refusal), map(_read_call, message.tool_calls or ())
            ),
            stop_reason="length" if is_cut else "stop",
            usage=_tokens(used.prompt_tokens, used.completion_tokens) if used else None,
            provider_message={"role": "assistant"} | message.model_dump(exclude_unset=True),
        )

    def has_calls(self, reply: Reply) -> bool:
        return bool((reply.provider_message or {}).get("tool_calls"))


def _tokens(prompt: int | None, completion: int | None) -> Tokens:
    return Tokens(prompt=prompt or 0, completion=completion or 0)


class _ResponseUsage(BaseModel):
    input_tokens: int | None = None
    output_tokens: int | None = None


class _Response(BaseModel):
    output: list[dict[str, Any]]
    status: str | None = None
    incomplete_details: dict[str, Any] | None = None
    usage: _ResponseUsage | None = None


def _of_type(kind: str, items: Sequence[Message]) -> list[Message]:
    return [item for item in items if item.get("type") == kind]


class Responses:
    """Nothing is stored with the provider, so each request carries the earlier reasoning."""

    path = "/responses"

    def _items(self, request: Request) -> Iterator[Message]:
        ids: dict[str, str] = {}
        for message, original in _with_originals(request):
            ours, items = message.get("tool_calls") or [], original.get("output") or []
            theirs = _of_type("function_call", items)
            if message.get("tool_call_id") in ids:
                call_id, output = ids[message["tool_call_id"]], message["content"]
                yield {"type": "function_call_output", "call_id": call_id, "output": output}
            # Reasoning is refused unless what it led to follows it.
            elif items and len(ours) == len(theirs) and items[-1].get("type") != "reasoning":
                for our, their in zip(ours, theirs, strict=True):
                    ids[our["id"]] = their.get("call_id", our["id"])
                yield from items
            else:
                if message["content"] or not ours:
                    yield {"role": message["role"], "content": message["content"]}
                for call in ours:
                    ids[call["id"]] = call["id"]
                    yield {"type": "function_call", "call_id": call["id"], **call["function"]}

    def body(self, request: Request, fields: Fields) -> dict[str, Any]:
        """Fields may have their names from Chat Completions."""
        body = {"store": False, "include": ["reasoning.encrypted_content"], **fields}
        for name in body.keys() & {"max_tokens", "max_completion_tokens"}:
            body["max_output_tokens"] = body.pop(name)
        if effort := body.pop("reasoning_effort", None):
            body["reasoning"] = {"effort": effort, **body.get("reasoning", {})}
        if (
            request.tools
        ):  # This API's strict mode is on by default, and forbids optional arguments.
            tools = [{"type": "function", "strict": False, **t["function"]} for t in request.tools]
            body = {"tools": tools, **body}
        return {"input": list(self._items(request)), **body}

    def read(self, answer: object) -> Reply | Failure:
        """The reply, which is empty if reasoning used up the budget. Raises ValueError."""
        response = _Response.model_validate(answer)
        if response.status not in (None, "completed", "incomplete"):
            return Failure(f"its status is {response.status}")
        text = _text([item.get("content") for item in _of_type("message", response.output)])
        calls = [
            tool_call(item.get("name"), item.get("arguments"), item.get("call_id"))
            for item in _of_type("function_call", response.output)
        ]
        is_cut = (response.incomplete_details or {}).get("reason") == "max_output_tokens"
        used = response.usage
        return Reply(
            written(text, calls),
            stop_reason="length" if is_cut else "stop",
            usage=_tokens(used.input_tokens, used.output_tokens) if used else None,
            provider_message={"output": response.output},
        )

    def has_calls(self, reply: Reply) -> bool:
        return bool(_of_type("function_call", (reply.provider_message or {}).get("output", [])))


Api = ChatCompletions | Responses
