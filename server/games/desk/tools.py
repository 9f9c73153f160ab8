"""A desk's tools: its author's, and those that every desk has. As text, a call is a JSON object."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, Field, create_model
from pydantic_core import to_jsonable_python

from sparring.errors import UsageError
from sparring.messages import (
    UNREADABLE,
    ToolCall,
    json_object,
    read_calls,
    standard_call,
    tool_call,
    without_thinking,
)
from sparring.server.games.core.tools import STRICT, Arguments, Tool, described_arguments
from sparring.server.games.desk.definition import (
    ASK_CALLER,
    END_CALL,
    ENDINGS,
    HAND_OVER,
    REFUSE,
    REQUEST,
    Call,
    Desk,
    Scenario,
)

_MAX_CALLS_READ = 20


def as_text(call: Call) -> str:
    return json.dumps({"name": call.name, "arguments": call.arguments}, default=_plain)


def as_code(call: Call) -> str:
    """The call as people read it: `hold(tracking="T1")`."""
    arguments = (
        f"{name}={json.dumps(value, default=_plain, ensure_ascii=False)}"
        for name, value in call.arguments.items()
    )
    return f"{call.name}({', '.join(arguments)})"


def _plain(value: Any) -> Any:
    return to_jsonable_python(value, fallback=str)


def calls_in(reply: str) -> list[ToolCall]:
    """The calls that are written in a reply, or else its JSON objects."""
    if calls := read_calls(reply)[1]:
        return calls
    text, decoder, at = without_thinking(reply), json.JSONDecoder(), 0
    while (at := text.find("{", at)) >= 0 and len(calls) < _MAX_CALLS_READ:
        try:
            fields, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError):
            return calls or [tool_call(UNREADABLE)]
        calls.append(standard_call(fields))
    return calls


def _arguments_for(name: str, text: str) -> Arguments | None:
    fields = json_object(text) or {}
    return fields.get("arguments") if fields.get("name") == name else None


def _tool(name: str, description: str, parameters: type[BaseModel]) -> Tool:
    def text(**arguments: Any) -> str:
        return as_text(Call(name, **arguments))

    return Tool(name, description, parameters, text, partial(_arguments_for, name))


def _one_of(values: Sequence[str]) -> Any:
    return Literal[tuple(values)]


def reasons(scenarios: Sequence[Scenario], ending: str) -> list[str]:
    last = (call for scenario in scenarios for call in scenario.solution[-1:])
    return sorted({str(call.arguments.get("reason")) for call in last if call.name == ending})


def topics(scenarios: Sequence[Scenario]) -> list[str]:
    return sorted({REQUEST, *(topic for scenario in scenarios for topic in scenario.answers)})


def _common_tools(scenarios: Sequence[Scenario]) -> list[Tool]:
    model: Callable[..., type[BaseModel]] = partial(create_model, __config__=STRICT)
    about: Any = list.__class_getitem__(_one_of(topics(scenarios))), Field(min_length=1)
    tools = [
        _tool(ASK_CALLER, "Ask the caller about one or more topics.", model("ask", about=about)),
        _tool(END_CALL, "End the call, once all that was asked is done.", model("end")),
    ]
    for name, what in (
        (REFUSE, "End the call, and refuse a request that the policy forbids."),
        (HAND_OVER, "End the call by passing it to a person."),
    ):
        if named := reasons(scenarios, name):
            tools.append(_tool(name, what, model(name, reason=(_one_of(named), ...))))
    return tools


def desk_tools(desk: Desk, scenarios: Sequence[Scenario]) -> list[Tool]:
    """The topics and the reasons on offer are those that the scenarios use."""
    names = [function.__name__ for function in desk.tools]
    for name in names:
        if name in (ASK_CALLER, *ENDINGS) or names.count(name) > 1:
            raise UsageError(f"the desk already has a tool named {name}")
    own = [_tool(one.__name__, *described_arguments(one, skip=1)) for one in desk.tools]
    return [*own, *_common_tools(scenarios)]
