"""What makes a row of a chat file fit to train on, and the plain form that it is read into."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sparring.files import BadRow
from sparring.messages import (
    MAX_NAME_CHARS,
    Message,
    ToolCall,
    ToolSchema,
    arguments_of,
    tool_call,
)
from sparring.training.chat.dialects import Row, messages_of, openai_message, preferred_key

CHAT_FORMAT_VERSION = 1

_MEDIA_KEYS = ("images", "image", "videos", "video", "audios", "audio")


@dataclass(frozen=True)
class Chat:
    """`messages` and `tools` are in OpenAI's form, with text as each content. `row` is as given."""

    line: int
    messages: list[Message]
    tools: list[ToolSchema] | None
    row: Row

    @property
    def is_bad_example(self) -> bool:
        """In KTO's files, a label is false on a reply that the model should not give."""
        return any(self.row.get(key) is False for key in ("label", "kto_tag"))

    @property
    def is_preference(self) -> bool:
        return preferred_key(self.row) is not None


def as_row(value: object) -> Row:
    """What `json_rows` gave, as a row. Raises BadRow."""
    if isinstance(value, BadRow):
        raise value
    if not isinstance(value, dict):
        raise BadRow('a row must be one object, such as {"messages": [...]}')
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise BadRow("the text holds half of a surrogate pair, which no tokenizer reads") from None
    except RecursionError:
        raise BadRow("it is nested too deeply") from None
    return value


def _tool(given: object) -> ToolSchema:
    function = given.get("function", given) if isinstance(given, dict) else None
    if isinstance(function, dict) and isinstance(function.get("name"), str):
        parameters = function.get("parameters") or {}
        if isinstance(parameters, dict) and isinstance(parameters.get("properties") or {}, dict):
            return {"type": "function", "function": function}
    raise BadRow('each tool must be like {"name": ..., "description": ..., "parameters": {...}}')


def _tools(row: Row) -> list[ToolSchema]:
    """The row's tools. Many datasets keep them as JSON text, since Parquet needs one schema."""
    holder = row["input"] if isinstance(row.get("input"), dict) else row
    tools = holder.get("tools") or holder.get("functions") or []
    with suppress(ValueError, RecursionError):
        tools = json.loads(tools) if isinstance(tools, str) else tools
    if not isinstance(tools, list):
        raise BadRow("tools must be a list, or the JSON text of one")
    return list(map(_tool, tools))


def _tool_call(call: object) -> ToolCall:
    function = call.get("function") if isinstance(call, dict) else None
    if not (isinstance(call, dict) and isinstance(function, dict)):
        raise BadRow('a tool call must be like {"function": {"name": ..., "arguments": ...}}')
    if not (isinstance(name := function.get("name"), str) and name):
        raise BadRow("a tool call has no name")
    if len(name) > MAX_NAME_CHARS:
        raise BadRow(f"a tool's name is over {MAX_NAME_CHARS} characters")
    plain = tool_call(name, function.get("arguments", function.get("parameters")), call.get("id"))
    if arguments_of(plain) is None:
        raise BadRow(f"the arguments of its call to {name!r:.40} are not a JSON object")
    return plain


def _message(given: object) -> Message:
    if not isinstance(given, dict):
        raise BadRow("it must be an object with a role and content")
    message = openai_message(given)
    role, calls = message.get("role"), message.get("tool_calls")
    if role not in ("system", "user", "assistant", "tool"):
        raise BadRow(f"its role is {role!r:.40}: use system, user, assistant or tool")
    if calls and (role != "assistant" or not isinstance(calls, list)):
        raise BadRow("tool_calls must be a list, in an assistant's message")
    if "content" not in message and not calls:
        raise BadRow("it has no content")
    if not isinstance(message.setdefault("content", ""), str):
        raise BadRow("its content must be a string, or a list of parts")
    if message.get("weight") not in (None, 0, 1):
        raise BadRow("its weight must be 0 or 1")
    return message | {"tool_calls": list(map(_tool_call, calls))} if calls else message


def _link_results(messages: list[Message]) -> None:
    """Give each call an id, and each result that of its call, since some templates need both."""
    unanswered: list[str] = []
    for number, message in enumerate(messages):
        if calls := message.get("tool_calls"):
            unanswered = [
                c.setdefault("id", f"call{number:03}{at:02}") for at, c in enumerate(calls)
            ]
        elif message["role"] == "tool" and unanswered:
            message["tool_call_id"] = str(message.get("tool_call_id") or unanswered.pop(0))


def plain_messages(row: Row) -> list[Message]:
    """The row's messages, in OpenAI's form. Raises BadRow."""
    if key := next((key for key in _MEDIA_KEYS if row.get(key)), None):
        raise BadRow(f'it has "{key}", and only text is trained on')
    if not (messages := messages_of(row)):
        found = "" if "messages" in row else f" (it has {', '.join(row) or 'no field':.80})"
        raise BadRow(f'the row needs "messages", a list that is not empty{found}')
    plain = []
    for number, message in enumerate(messages, 1):
        try:
            plain.append(_message(message))
        except BadRow as error:
            raise BadRow(f"message {number}: {error}") from None
    _link_results(plain)
    return plain


def teaches(message: Message) -> bool:
    """Whether a message is trained on. `weight` 0 marks a reply that is context only."""
    is_wanted = message["role"] == "assistant" and message.get("weight") != 0
    return is_wanted and bool(message["content"].strip() or message.get("tool_calls"))


def as_text(message: Message) -> str:
    """The content, and then each tool call as a line of JSON."""
    calls = (
        c["function"] | {"arguments": arguments_of(c)} for c in message.get("tool_calls") or ()
    )
    lines = [message["content"], *(json.dumps(call, ensure_ascii=False) for call in calls)]
    return "\n".join(filter(None, lines))


def parse_chat(line: int, value: Any) -> Chat:
    """A chat, from what `json_rows` gave. Raises BadRow."""
    row = as_row(value)
    messages = plain_messages(row)
    if not any(map(teaches, messages)):
        raise BadRow("nothing to learn from: no assistant message has text or a tool call")
    if not any(map(teaches, messages[1:])):
        raise BadRow("nothing to learn from: no message comes before the assistant's")
    return Chat(line, messages, _tools(row) or None, row)
