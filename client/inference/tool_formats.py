"""Puts tools and calls to a local model: through its chat template if it has them, or as text."""

import json
from collections.abc import Sequence
from typing import Any

from sparring.messages import (
    Message,
    ToolSchema,
    arguments_of,
    message_text,
    with_well_formed_calls,
    written,
)

_HOW_TO_CALL = 'Call a tool with <tool_call>{"name": ..., "arguments": {...}}</tool_call>. Tools:'


def has_own_calls(tokenizer: Any) -> bool:
    """Whether the template writes calls, and the library can parse them. It is given its parser."""
    from trl.chat_template_utils import add_response_schema, supports_tool_calling

    if not supports_tool_calling(tokenizer):
        return False
    if not any(getattr(tokenizer, name, None) for name in ("response_template", "response_schema")):
        try:
            add_response_schema(tokenizer)
        except ValueError:
            return False
    return True


def for_a_template(messages: Sequence[Message]) -> list[Message]:
    """Templates take arguments as objects, and some need the tool's name on its result."""
    chat, names = [], dict[str, str]()
    for message in with_well_formed_calls(messages):
        if calls := message.get("tool_calls"):
            names |= {call["id"]: call["function"]["name"] for call in calls}
            functions = [call["function"] | {"arguments": arguments_of(call)} for call in calls]
            parsed = [call | {"function": f} for call, f in zip(calls, functions, strict=True)]
            message = message | {"tool_calls": parsed}
        elif message["role"] == "tool":
            message = message | {"name": names[message["tool_call_id"]]}
        chat.append(message)
    return chat


def parsed_calls(
    tokenizer: Any, prompt: Sequence[int], tokens: Sequence[int], tools: list[Any]
) -> str | None:
    """The reply with its calls written in it, if the library's parser finds any."""
    from trl.chat_template_utils import parse_response

    parsed = parse_response(tokenizer, list(tokens), list(prompt), tools)
    calls = parsed.get("tool_calls")
    return written(parsed["content"], calls) if calls else None


def _kind(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return "|".join(map(str, schema["enum"]))
    if schema.get("type") == "array":
        return f"[{_kind(schema.get('items', {}))}]"
    is_plain = "type" in schema and not schema.keys() & {"const", "properties"}
    return str(schema["type"]) if is_plain else json.dumps(schema)


def _signature(tool: ToolSchema) -> str:
    """Far shorter than its schema, since a model with no calls of its own is a small one."""
    function = tool["function"]
    fields = function["parameters"]["properties"]
    listed = ", ".join(f"{name}: {_kind(field)}" for name, field in fields.items())
    notes = [f"{name}: {f['description']}" for name, f in fields.items() if "description" in f]
    return " ".join([f"{function['name']}({listed}): {function['description']}", *notes])


def as_plain_chat(messages: Sequence[Message], tools: Sequence[ToolSchema]) -> list[Message]:
    """With the tools in the system message, calls written out, and results as the user's words."""
    offer = "\n".join([_HOW_TO_CALL, *map(_signature, tools)])
    chat = [{"role": "system", "content": offer}]
    for message in messages:
        role, text = message["role"].replace("tool", "user"), message_text(message)
        if role == "system":
            chat[0]["content"] = f"{text}\n{offer}"
        elif role == chat[-1]["role"]:
            chat[-1]["content"] += f"\n{text}"
        else:
            chat.append({"role": role, "content": text})
    return chat
