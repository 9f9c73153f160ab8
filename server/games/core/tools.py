"""Tools, declared once as typed functions, and a role's side of an episode played with them.

A tool turns a call into the text of a move. A game judges only text, so a move earns the same in
either form.
"""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, get_type_hints

from docstring_parser import DocstringStyle, ParseError, parse
from more_itertools import split_at
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from sparring.errors import UsageError, describe_invalid
from sparring.messages import (
    UNREADABLE,
    Message,
    ToolCall,
    ToolSchema,
    arguments_of,
    assistant_message,
    tool_call,
)
from sparring.server.code.submissions import fenced

Arguments = dict[str, Any]

STRICT = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, protected_namespaces=())
# MCP and TRL give these names a meaning of their own. HANDLE is an argument's.
RESET, READ_TASK, HANDLE = "reset", "read_task", "episode_handle"
_RESERVED = (RESET, READ_TASK, "get_reward")
# Added to a game's `rules_version` under `tools=true`. It rises when some call's reward changes.
TOOL_RULES_REVISION = 1


class BadCall(Exception):
    """The message tells the player what was wrong."""


def _without_titles(schema: dict[str, Any]) -> dict[str, Any]:
    properties = {
        name: {key: value for key, value in spec.items() if key != "title"}
        for name, spec in schema["properties"].items()
    }
    return {key: value for key, value in schema.items() if key != "title"} | {
        "properties": properties
    }


def described_arguments(function: Callable[..., Any], skip: int = 0) -> tuple[str, type[BaseModel]]:
    """A function's description, and a model of its parameters after the first `skip`."""
    name = function.__name__
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name) or name in _RESERVED:
        raise UsageError(f"a tool cannot be named {name!r}")
    description, heading, listed = (inspect.getdoc(function) or "").partition("Args:")
    if not description.strip():
        raise UsageError(f"the tool {name} needs a docstring, which tells a model what it does")
    try:
        parameters = parse(f"{name}\n\n{heading}{listed}", DocstringStyle.GOOGLE).params
    except ParseError as error:
        raise UsageError(f"the docstring of the tool {name} cannot be read: {error}") from None
    notes = {one.arg_name: " ".join((one.description or "").split()) for one in parameters}
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    for one in list(inspect.signature(function).parameters.values())[skip:]:
        if one.name not in hints or one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            raise UsageError(f"the tool {name} needs a type for {one.name!r}, and takes no * or **")
        note: dict[str, Any] = {"description": notes[one.name]} if one.name in notes else {}
        default = ... if one.default is one.empty else one.default
        fields[one.name] = hints[one.name], Field(default, **note)
    return " ".join(description.split()), create_model(name, __config__=STRICT, **fields)


@dataclass(frozen=True)
class Tool:
    """`as_text` takes the arguments by name. `from_text` finds them in a player's reply."""

    name: str
    description: str
    parameters: type[BaseModel]
    as_text: Callable[..., str]
    from_text: Callable[[str], Arguments | None]

    @cached_property
    def schema(self) -> ToolSchema:
        parameters = _without_titles(self.parameters.model_json_schema())
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}

    def checked(self, arguments: Arguments) -> Arguments:
        """With their types and defaults. Raises BadCall."""
        try:
            return dict(self.parameters.model_validate_json(json.dumps(arguments)))
        except ValidationError as error:
            raise BadCall(f"{self.name}: {describe_invalid(error, 'argument')}.") from None


def _inverse(
    as_text: Callable[..., str], names: Sequence[str]
) -> Callable[[str], Arguments | None]:
    """For a function that only puts its arguments into a fixed text. Any other reads nothing."""

    def from_text(text: str) -> Arguments | None:
        with suppress(Exception):
            pattern = re.escape(as_text(**{name: f"\0{name}\0" for name in names}))
            found = re.fullmatch(re.sub(r"\0(\w+)\0", r"(?P<\1>.*)", pattern), text, re.DOTALL)
            if found and as_text(**found.groupdict()) == text:
                return found.groupdict()
        return None

    return from_text


def tool(
    as_text: Callable[..., str], from_text: Callable[[str], Arguments | None] | None = None
) -> Tool:
    """`as_text` returns the reply that a call stands for. Its docstring is shown to the model."""
    description, parameters = described_arguments(as_text)
    reader = from_text or _inverse(as_text, list(parameters.model_fields))
    return Tool(as_text.__name__, description, parameters, as_text, reader)


@tool
def reply(text: str) -> str:
    """Make your move.

    Args:
        text: Your whole reply.
    """
    return text


@tool
def submit_bug(code: str) -> str:
    """Submit the function with your bug in it.

    Args:
        code: The whole function, in Python.
    """
    return fenced(code)


def chosen(tools: Sequence[Tool], calls: Sequence[ToolCall]) -> tuple[Tool, Arguments]:
    """The one tool that is called, and its checked arguments. Raises BadCall."""
    if len(calls) > 1:
        raise BadCall(f"{len(calls)} calls came at once, and none was made. Make one at a time.")
    name, arguments = calls[0]["function"]["name"], arguments_of(calls[0])
    if name == UNREADABLE:
        raise BadCall('The call is not valid JSON of the form {"name": ..., "arguments": {...}}.')
    called = next((one for one in tools if one.name == name), None)
    if called is None:
        raise BadCall(f"Unknown tool {name!r}. The tools are {', '.join(t.name for t in tools)}.")
    if arguments is None:
        raise BadCall(f"{name}: the arguments are not a valid JSON object.")
    return called, called.checked(arguments)


def as_call(tools: Sequence[Tool], text: str) -> ToolCall | None:
    """The call that stands for a built-in player's reply. A cheat's reply may have none."""
    for one in tools:
        if (arguments := one.from_text(text)) is not None:
            with suppress(BadCall):
                one.checked(arguments)
                return tool_call(one.name, arguments)
    return None


INSTRUCTION = "Make each move by calling one tool."
_NOT_MADE = "This call was not made: your turn had ended."


@dataclass
class _Reply:
    """An assistant message, and what was wrong with each move that was made of it."""

    message: Message
    problems: list[str] = field(default_factory=list)


class ToolChat:
    """The match keeps its transcript as text. What it says after a call is that call's result."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self.tools = tools
        self._replies: list[_Reply] = []

    @property
    def last_problem(self) -> str:
        """What was wrong with the last call, if anything."""
        problems = self._replies[-1].problems if self._replies else []
        return problems[-1] if problems else ""

    def moves_in(self, text: str) -> Iterator[str]:
        """The text to play for each call. One that is not asked for is a call that was not made.

        A bad call wastes its move, as an empty reply does.
        """
        reply = _Reply(assistant_message(text, [one.message for one in self._replies]))
        self._replies.append(reply)
        if "tool_calls" not in reply.message:
            reply.problems.append("")
            yield text
        for call in reply.message.get("tool_calls", ()):
            try:
                called, arguments = chosen(self.tools, [call])
                move, problem = called.as_text(**arguments), ""
            except BadCall as error:
                move, problem = "", f"Error: {error}"
            reply.problems.append(problem)
            yield move

    def messages(self, transcript: Sequence[Message], ending: str) -> list[Message]:
        """`ending` is the result of a call that the match has not answered, since it is over."""
        opening, *later = split_at(transcript, lambda message: message["role"] == "assistant")
        chat = [
            m | {"content": f"{m['content']}\n{INSTRUCTION}"} if m["role"] == "system" else m
            for m in opening
        ]
        answers = iter(later)
        for reply in self._replies:
            chat.append(reply.message)
            calls = reply.message.get("tool_calls", ())
            if not calls:
                chat += next(answers, [])
            for call, problem in zip(calls, reply.problems, strict=False):
                said = [message["content"] for message in next(answers, [])] or [ending]
                chat.append(_result(call, "\n".join(filter(None, [problem, *said]))))
            chat += [_result(call, _NOT_MADE) for call in calls[len(reply.problems) :]]
        return chat


def _result(call: Message, content: str) -> Message:
    return {"role": "tool", "tool_call_id": call["id"], "content": content}
