"""What makes a row of chat JSONL fit to train on, and the plain form that it is read into."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sparring.training.chat.dialects import messages_of, plain_role
from sparring.training.chat.lines import BadRow, parse_object

CHAT_FORMAT_VERSION = 1

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_OLDER_NAMES = {"developer": "system", "function": "tool"}
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")

ChatMessage = dict[str, Any]


@dataclass(frozen=True)
class Chat:
    """Each message's `content` is a string. `row` is the whole row, as it was written."""

    line: int
    messages: list[ChatMessage]
    row: dict[str, Any]

    @property
    def tools(self) -> list[Any] | None:
        return _tools(self.row) or None

    @property
    def is_collected(self) -> bool:
        """Whether `sparring collect` wrote it."""
        return self.row.keys() >= {"format_version", "game", "task_id"}

    @property
    def is_bad_example(self) -> bool:
        """In KTO's files, `label` is false on a reply that the model should not give."""
        return self.row.get("label") is False

    @property
    def reasoning(self) -> list[str]:
        """What the replies that are trained on hold beside their content."""
        given = (m.get(key) for m in self.messages if teaches(m) for key in _REASONING_KEYS)
        return [text.strip() for text in given if isinstance(text, str) and text.strip()]


def _tools(row: dict[str, Any]) -> list[Any]:
    """A Parquet column cannot hold varied schemas, so many datasets keep them as JSON text."""
    tools = row.get("tools") or []
    with suppress(ValueError, RecursionError):
        tools = json.loads(tools) if isinstance(tools, str) else tools
    if not isinstance(tools, list):
        raise BadRow("tools must be a list, or the JSON text of one")
    return tools


def _text(content: object) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise BadRow("its content must be a string, or a list of parts")
    for part in content:
        if not (isinstance(part, dict) and isinstance(part.get("type"), str)):
            raise BadRow('each part of its content must be like {"type": "text", "text": "..."}')
        if part["type"] != "text":
            raise BadRow(f"it has a part of type {part['type']!r:.40}, and only text is trained on")
        if not isinstance(part.get("text"), str):
            raise BadRow("a text part of its content has no text")
    return "".join(part["text"] for part in content)


def _tool_call(call: object) -> dict[str, Any]:
    """Chat templates take the arguments as an object, and OpenAI's files hold them as a string."""
    function = call.get("function") if isinstance(call, dict) else None
    if not (isinstance(call, dict) and isinstance(function, dict)):
        raise BadRow('a tool call must be like {"function": {"name": ..., "arguments": ...}}')
    if not (isinstance(name := function.get("name"), str) and name):
        raise BadRow("a tool call has no name")
    arguments = function.get("arguments") or {}
    try:
        arguments = parse_object(arguments) if isinstance(arguments, str) else arguments
    except BadRow:
        arguments = None
    if not isinstance(arguments, dict):
        raise BadRow(f"the arguments of its call to {name!r:.40} are not a JSON object")
    return {**call, "type": "function", "function": {"name": name, "arguments": arguments}}


def _message(message: object) -> ChatMessage:
    if not isinstance(message, dict):
        raise BadRow("it must be an object with a role and content")
    if (role := plain_role(message.get("role"))) not in _ROLES:
        raise BadRow(f"its role is {role!r:.40}: use system, user, assistant or tool")
    calls, content = message.get("tool_calls"), message.get("content")
    if not calls and message.get("function_call"):
        calls = [{"function": message["function_call"]}]
    if calls and (role != "assistant" or not isinstance(calls, list)):
        raise BadRow("tool_calls must be a list, in an assistant's message")
    if content is None and not calls:
        raise BadRow("it has no content")
    if message.get("weight") not in (None, 0, 1):
        raise BadRow("its weight must be 0 or 1")
    plain = {key: value for key, value in message.items() if value not in (None, [])}
    plain["role"] = _OLDER_NAMES.get(str(role), role)
    plain["content"] = "" if content is None else _text(content)
    return plain | {"tool_calls": list(map(_tool_call, calls))} if calls else plain


def plain_messages(row: dict[str, Any]) -> list[ChatMessage]:
    messages = messages_of(row)
    if not (isinstance(messages, list) and messages):
        found = "" if "messages" in row else f" (it has {', '.join(row) or 'no field':.80})"
        raise BadRow(f'the row needs "messages", a list that is not empty{found}')
    plain = []
    for number, message in enumerate(messages, 1):
        try:
            plain.append(_message(message))
        except BadRow as error:
            raise BadRow(f"message {number}: {error}") from None
    return plain


def teaches(message: ChatMessage) -> bool:
    """`weight` 0 marks a reply that is context only, as it does in OpenAI's files."""
    is_wanted = message["role"] == "assistant" and message.get("weight") != 0
    return is_wanted and bool(message["content"].strip() or message.get("tool_calls"))


def as_text(message: ChatMessage) -> str:
    """The content, and then each tool call as a line of JSON."""
    calls = (json.dumps(c["function"], ensure_ascii=False) for c in message.get("tool_calls", ()))
    return "\n".join(filter(None, [message["content"], *calls]))


def parse_chat(line: int, text: str) -> Chat:
    row = parse_object(text)
    messages = plain_messages(row)
    _tools(row)
    if not any(map(teaches, messages)):
        raise BadRow("nothing to learn from: no assistant message has text or a tool call")
    if messages[0]["role"] == "assistant" and not any(map(teaches, messages[1:])):
        raise BadRow("nothing to learn from: no message comes before the assistant's")
    return Chat(line, messages, row)
