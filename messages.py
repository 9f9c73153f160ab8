"""A model's reply: its text, made safe to print and store, and its tool calls.

A move is always stored and replayed as text. A call is written as many models write it:
`<tool_call>{"name": ..., "arguments": {...}}</tool_call>`.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

MAX_REPLY_CHARS = 100_000

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def inert(text: str) -> str:
    """With no terminal code, and nothing that UTF-8 cannot hold."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """Half of a surrogate pair is valid in JSON, but not in UTF-8. It becomes a question mark."""
    return text.encode(errors="replace").decode()


Message = dict[str, Any]
ToolCall = dict[str, Any]
ToolSchema = dict[str, Any]

# The name of a call that was written so badly that it has none.
UNREADABLE = "unreadable_call"

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_OPENING = re.compile(rf"{_OPEN}|<think>")
_MAX_CALLS_READ, _MAX_NAME_CHARS = 64, 64
_VALID_NAME = re.compile(r"[A-Za-z0-9_-]+")


def json_object(text: str) -> dict[str, Any] | None:
    """None unless the text is one."""
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _as_json(value: object) -> str:
    return encodable(json.dumps(value, ensure_ascii=False))


def tool_call(name: object, arguments: object = None, call_id: object = None) -> ToolCall:
    """`arguments` is an object or its JSON text. Text that is no object is kept as it is."""
    if (
        isinstance(arguments, str)
        and (parsed := json_object(arguments.strip() or "{}")) is not None
    ):
        arguments = parsed
    if not isinstance(arguments, str):
        arguments = _as_json({} if arguments is None else arguments)
    name = encodable(str(name or UNREADABLE)[:_MAX_NAME_CHARS])
    call = {"type": "function", "function": {"name": name, "arguments": encodable(arguments)}}
    return {"id": encodable(str(call_id)[:_MAX_NAME_CHARS]), **call} if call_id else call


def standard_call(given: object) -> ToolCall:
    """From OpenAI's form, or from the short one that has no `function` around the name."""
    outer = given if isinstance(given, Mapping) else {}
    inner = outer["function"] if isinstance(outer.get("function"), Mapping) else outer
    arguments = inner.get("arguments", inner.get("parameters"))
    return tool_call(inner.get("name"), arguments, outer.get("id"))


def arguments_of(call: ToolCall) -> dict[str, Any] | None:
    """None if they are not a JSON object."""
    return json_object(call["function"]["arguments"])


def _written_call(call: ToolCall) -> str:
    parsed = arguments_of(call)
    fields = call["function"] | ({} if parsed is None else {"arguments": parsed})
    text = _as_json(fields | ({"id": call["id"]} if "id" in call else {}))
    return f"{_OPEN}\n" + text.replace(_CLOSE, r"<\/tool_call>") + f"\n{_CLOSE}"


def _pieces(reply: str) -> Iterator[tuple[bool, str]]:
    """Whether each piece is a call, and its text. A call inside a think block is only a thought."""
    at = 0
    for _ in range(_MAX_CALLS_READ):
        if not (opening := _OPENING.search(reply, at)):
            break
        is_call = opening[0] == _OPEN
        closing = _CLOSE if is_call else "</think>"
        end = reply.find(closing, opening.end())
        end = len(reply) if end < 0 else end
        yield False, reply[at : opening.start() if is_call else end + len(closing)]
        if is_call:
            yield True, reply[opening.end() : end]
        at = end + len(closing)
    yield False, reply[at:]


def read_calls(reply: str) -> tuple[str, list[ToolCall]]:
    """The reply's prose, and the calls that are written in it."""
    prose, calls = [], []
    for is_call, text in _pieces(reply):
        if not is_call:
            prose.append(text)
        elif (fields := json_object(text)) is None:
            calls.append(tool_call(UNREADABLE, text.strip() or "nothing"))
        else:
            calls.append(standard_call(fields))
    return "".join(prose).strip() if calls else reply, calls


def written(content: str, calls: Iterable[object]) -> str:
    """The reply that makes these calls. They replace any that `content` has written."""
    texts = [_written_call(standard_call(call)) for call in calls]
    if not texts:
        return content
    prose = read_calls(content)[0]
    prose += "</think>" * (prose.rfind("<think>") > prose.rfind("</think>"))
    return "\n".join(filter(None, [prose, *texts]))


def assistant_message(reply: str, earlier: Sequence[Message]) -> Message:
    """The reply as the next message of a chat. A call that has no id is given one."""
    content, calls = read_calls(reply)
    if not calls:
        return {"role": "assistant", "content": reply}
    turn = sum(message["role"] == "assistant" for message in earlier)
    # Mistral's template wants nine letters and digits.
    calls = [{"id": f"call{turn:03}{at:02}"} | call for at, call in enumerate(calls)]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def message_text(message: Message) -> str:
    """A message for people, or for a model that has no tool calls of its own."""
    calls = message.get("tool_calls") or ()
    return written(message["content"], (call["function"] for call in calls))


def news(messages: Sequence[Message]) -> str:
    """What a seat has been told since it last moved."""
    moves = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    return "\n\n".join(message["content"] for message in messages[max(moves, default=-1) + 1 :])


def _well_formed(call: ToolCall) -> ToolCall:
    name = call["function"]["name"]
    name = name if _VALID_NAME.fullmatch(name) else UNREADABLE
    return tool_call(name, arguments_of(call), call.get("id"))


def with_well_formed_calls(messages: Iterable[Message]) -> list[Message]:
    """Servers and templates refuse a chat that holds a broken call, and so would hide a loss."""
    return [
        message | {"tool_calls": list(map(_well_formed, message["tool_calls"]))}
        if message.get("tool_calls")
        else message
        for message in messages
    ]
