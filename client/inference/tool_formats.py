"""Puts tools to a model and reads its calls: in its chat template's own form, or else as text."""

import ast
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sparring.errors import UsageError
from sparring.messages import (
    UNREADABLE,
    Message,
    ToolCall,
    ToolSchema,
    arguments_of,
    message_text,
    read_calls,
    standard_call,
    tool_call,
    without_thinking,
)

# Takes a reply and the tools. Gives the reply's prose and its calls.
CallReader = Callable[[str, Sequence[ToolSchema]], tuple[str, list[ToolCall]]]

_HOW_TO_CALL = 'Call a tool with <tool_call>{"name": ..., "arguments": {...}}</tool_call>. Tools:'

_NAME, _ID, _ABOUT, _RESULT = "probe_tool", "probe0001", "probe-description", "probe-result"
_ARGUMENTS = {"a_text": 'say "7"\nor 8', "b_number": 7}
_TYPES = {"a_text": "string", "b_number": "integer"}
_TOOL = {
    "type": "function",
    "function": {
        "name": _NAME,
        "description": _ABOUT,
        "parameters": {
            "type": "object",
            "properties": {
                name: {"type": kind, "description": name} for name, kind in _TYPES.items()
            },
            "required": list(_TYPES),
        },
    },
}
_CHAT: list[Message] = [
    {"role": "user", "content": "Question"},
    {"role": "assistant", "content": "", "tool_calls": [tool_call(_NAME, _ARGUMENTS, _ID)]},
    {"role": "tool", "tool_call_id": _ID, "content": _RESULT},
]
_KEYWORD = re.compile(r"[\s,]*(\w+)\s*=\s*")
_END_OF_VALUE = re.compile(r",\s*\w+\s*=|\)")
_DECODER = json.JSONDecoder(strict=False)


def _kind(schema: Any) -> str:
    if not isinstance(schema, dict):
        return json.dumps(schema)
    if "enum" in schema:
        return "|".join(map(str, schema["enum"]))
    if schema.get("type") == "array":
        return f"[{_kind(schema.get('items', {}))}]"
    is_plain = "type" in schema and not schema.keys() & {"const", "properties"}
    return str(schema["type"]) if is_plain else json.dumps(schema)


def _signature(tool: ToolSchema) -> str:
    """A tool in one line. It is far shorter than the schema, since such models are small."""
    function = tool["function"]
    fields = (function.get("parameters") or {}).get("properties") or {}
    listed = ", ".join(f"{name}: {_kind(field)}" for name, field in fields.items())
    notes = [
        f"{name}: {field['description']}"
        for name, field in fields.items()
        if isinstance(field, dict) and "description" in field
    ]
    return " ".join([f"{function['name']}({listed}): {function.get('description', '')}", *notes])


def _with_calls_as_text(messages: Sequence[Message]) -> list[Message]:
    chat: list[Message] = []
    for message in messages:
        role, text = message["role"].replace("tool", "user"), message_text(message)
        if chat and role == chat[-1]["role"] != "assistant":
            chat[-1]["content"] += f"\n{text}"
        else:
            chat.append({"role": role, "content": text})
    return chat


def as_plain_chat(messages: Sequence[Message], tools: Sequence[ToolSchema]) -> list[Message]:
    """The chat with its tools in the system message, and its calls and results as text."""
    chat = _with_calls_as_text(messages)
    if not tools:
        return chat
    system = [chat.pop(0)["content"]] if chat and chat[0]["role"] == "system" else []
    offer = "\n".join([*system, _HOW_TO_CALL, *map(_signature, tools)])
    return [{"role": "system", "content": offer}, *chat]


def _mended(call: ToolCall, parse_arguments: bool) -> ToolCall:
    arguments = arguments_of(call) or {}
    given = arguments if parse_arguments else json.dumps(arguments, ensure_ascii=False)
    return call | {"function": call["function"] | {"arguments": given}}


def _for_a_template(messages: Sequence[Message], parse_arguments: bool) -> list[Message]:
    """Most templates take arguments as objects, and some need the tool's name on its result."""
    chat, names = [], dict[object, str]()
    for message in messages:
        if calls := message.get("tool_calls"):
            names |= {call.get("id"): call["function"]["name"] for call in calls}
            message = message | {"tool_calls": [_mended(call, parse_arguments) for call in calls]}
        elif message["role"] == "tool" and message.get("tool_call_id") in names:
            message = message | {"name": names[message.get("tool_call_id")]}
        chat.append(message)
    return chat


def _read_tags(text: str, tools: Sequence[ToolSchema]) -> tuple[str, list[ToolCall]]:
    return read_calls(text)


def _read_by_library(
    tokenizer: Any, schema: Any, text: str, tools: Sequence[ToolSchema]
) -> tuple[str, list[ToolCall]]:
    with suppress(ValueError, TypeError, KeyError):
        parsed = tokenizer.parse_response(without_thinking(text), schema, prefix="", tools=tools)
        return parsed.get("content") or "", list(map(standard_call, parsed.get("tool_calls") or ()))
    return text, []


def _value_at(text: str, at: int) -> tuple[Any, int]:
    """A value in JSON or in Python, and where it ends. Raises ValueError."""
    with suppress(ValueError):
        return _DECODER.raw_decode(text, at)
    for end in _END_OF_VALUE.finditer(text, at):
        with suppress(SyntaxError, TypeError):
            # Through JSON, which refuses what a call cannot hold, such as a set.
            return json.loads(json.dumps(ast.literal_eval(text[at : end.start()]))), end.start()
    raise ValueError("not a value")


def _arguments_at(text: str, at: int) -> tuple[Any, int]:
    """A JSON value, or `name=value` pairs after a bracket, and where they end."""
    if not text[:at].rstrip().endswith("("):
        return _DECODER.raw_decode(text, at)
    arguments = {}
    while keyword := _KEYWORD.match(text, at):
        arguments[keyword[1]], at = _value_at(text, keyword.end())
    return arguments, at


def _loosely(text: str) -> str:
    """A pattern for the text, with any spacing and any call id."""
    return r"\s*".join(map(re.escape, text.split())).replace(_ID, r"[\w-]*") + r"\s*"


def _read_like(sample: str, text: str, tools: Sequence[ToolSchema]) -> tuple[str, list[ToolCall]]:
    """Read calls that have the marks of `sample` before their name and before their arguments."""
    lead, _, rest = sample.partition(_NAME)
    middle = re.split(r'\{\s*"a_text|a_text', rest)[0]
    text = without_thinking(text)
    if not (lead.strip() and (opening := re.search(_loosely(lead), text))):
        return text, []
    call, at = re.compile(rf"([\w.-]+)\s*{_loosely(middle)}"), opening.end()
    calls: list[ToolCall] = []
    while found := call.search(text, at):
        try:
            arguments, at = _arguments_at(text, found.end())
        except (ValueError, RecursionError):
            return text[: opening.start()], [*calls, tool_call(UNREADABLE, text[found.start() :])]
        calls.append(tool_call(found[1], arguments))
    return text[: opening.start()], calls


def _read_by_any(
    readers: Sequence[CallReader], text: str, tools: Sequence[ToolSchema]
) -> tuple[str, list[ToolCall]]:
    return next((found for read in readers if (found := read(text, tools))[1]), (text, []))


def _in_system_message(messages: list[Message], tools: Sequence[ToolSchema]) -> list[Message]:
    """Phi's template takes the tools as JSON text, in a field of the system message."""
    has_one = messages[0]["role"] == "system"
    system, *later = messages if has_one else [{"role": "system", "content": ""}, *messages]
    return [system | {"tools": json.dumps([tool["function"] for tool in tools])}, *later]


class TemplateTools:
    """What a chat template does with tools, found by rendering a sample call.

    `render` takes messages, whether to open a reply, and tools. It raises UsageError.
    """

    def __init__(self, tokenizer: Any, render: Callable[..., str]) -> None:
        def rendered(messages: Sequence[Message]) -> str:
            try:
                return render(messages, True, [_TOOL])
            except UsageError:
                return ""

        self._tokenizer = tokenizer
        self._lists_tools = _ABOUT in rendered(_CHAT[:1])
        self._lists_system_tools = _ABOUT in rendered(_in_system_message(_CHAT[:1], [_TOOL]))
        self._parses_arguments = bool(rendered(_for_a_template(_CHAT, True)))
        whole = rendered(_for_a_template(_CHAT, self._parses_arguments))
        self._writes_calls = _RESULT in whole and "or 8" in whole

    def are_used(self, tools: Sequence[ToolSchema] | None) -> bool:
        """Whether calls take the template's form. A chat file may have calls and list no tools."""
        return self._writes_calls and (self._lists_tools or not tools)

    def chat(
        self, messages: Sequence[Message], tools: list[ToolSchema] | None
    ) -> tuple[list[Message], list[ToolSchema] | None]:
        """The messages and the tools to give the template."""
        if self.are_used(tools):
            return _for_a_template(messages, self._parses_arguments), tools
        if self._lists_tools:
            return _with_calls_as_text(messages), tools
        if self._lists_system_tools and tools:
            return _in_system_message(_with_calls_as_text(messages), tools), None
        return as_plain_chat(messages, tools or ()), None

    def _own_schema(self) -> Any:
        """The tokenizer's description of its replies, or TRL's for this very template."""
        from trl.chat_template_utils import add_response_schema

        if not getattr(self._tokenizer, "response_template", None):
            with suppress(ValueError):
                add_response_schema(self._tokenizer)
        return getattr(self._tokenizer, "response_template", None)

    def _library_readers(self) -> list[CallReader]:
        """TRL knows a template only by its exact text, but one of its parsers may fit another."""
        from trl import chat_template_utils

        known = vars(chat_template_utils).values()
        schemas = [one for one in known if isinstance(one, dict) and "fields" in one]
        return [partial(_read_by_library, self._tokenizer, schema) for schema in schemas]

    def reader(self, write: Callable[[Message, list[ToolSchema]], str]) -> CallReader:
        """What reads this model's calls. `write` gives an answer as the template writes it."""
        if not (self._lists_tools or self._lists_system_tools):
            return _read_tags
        if not self.are_used([_TOOL]):  # The template does not show what form a call takes.
            as_json = partial(_read_like, json.dumps({"name": _NAME, "arguments": _ARGUMENTS}))
            return partial(_read_by_any, [_read_tags, *self._library_readers(), as_json])
        sample = write(_CHAT[1], [_TOOL])

        def fits(read: CallReader) -> bool:
            calls = read(sample, [_TOOL])[1]
            return [(c["function"]["name"], arguments_of(c)) for c in calls] == [
                (_NAME, _ARGUMENTS)
            ]

        if fits(_read_tags):
            return _read_tags
        schema = self._own_schema()
        own = partial(_read_by_library, self._tokenizer, schema)
        if schema and fits(own):
            return own
        others: list[CallReader] = [partial(_read_like, sample), *self._library_readers()]
        for read in others:
            if fits(read):
                return read
        if schema:  # Some templates do not escape quotes, so that no reader gets the sample back.
            return own
        raise UsageError(
            "the model's chat template writes tool calls in a form that Sparring cannot read: "
            "serve it with its own parser and use openai:MODEL, or play without tools"
        )
