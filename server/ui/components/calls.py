"""A desk's calls in the page: a form for each tool, and the syntax `name(argument=value)`."""

import ast
import json
import re
from dataclasses import dataclass
from typing import Any

from sparring.errors import UsageError
from sparring.messages import arguments_of, json_object, read_calls, written
from sparring.server.ui.components.widget import MOVE_FIELDS, Event

CALL_FIELDS = f"{MOVE_FIELDS}call/"
_JSON_WORDS = {"true": True, "false": False, "null": None}


@dataclass(frozen=True)
class Parameter:
    """`field` names it in the page. A list of `choices` has a field for each one."""

    name: str
    field: str
    types: list[str]
    choices: list[str]
    is_required: bool

    @property
    def is_list(self) -> bool:
        return "array" in self.types

    def read(self, event: Event) -> Any:
        """Its value, or None if it was left empty."""
        if self.choices and self.is_list:
            return [one for one in self.choices if event.field(f"{self.field}/{one}")] or None
        text = event.field(self.field).strip()
        if not text or "string" in self.types:
            return text or None
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            kind = " or ".join(self.types) or "value"
            raise UsageError(f"Write `{self.name}` as a JSON {kind}.") from None


def parameters(tool: dict[str, Any]) -> list[Parameter]:
    schema, found = tool["parameters"], []

    def resolved(part: dict[str, Any]) -> dict[str, Any]:
        return dict(schema.get("$defs", {}).get(part.get("$ref", "").split("/")[-1], part))

    for name, declared in schema.get("properties", {}).items():
        forms = [resolved(form) for form in declared.get("anyOf", [declared])]
        types = [form["type"] for form in forms if form.get("type") not in (None, "null")]
        values = resolved(forms[0].get("items") or forms[0])
        listed = values.get("enum") or [values.get("const")]
        choices = [one for one in listed if isinstance(one, str)]
        choices = ["true", "false"] if types == ["boolean"] else choices
        field = f"{CALL_FIELDS}{tool['name']}/{name}"
        found.append(Parameter(name, field, types, choices, name in schema.get("required", ())))
    return found


def call_from_form(event: Event, tools: list[dict[str, Any]]) -> str:
    """The move that calls the tool whose button was pressed. An unfinished form costs no turn."""
    tool = next((tool for tool in tools if tool["name"] == event.value), None)
    if tool is None:
        raise UsageError("This desk has no such tool: reload the page.")
    arguments = {}
    for parameter in parameters(tool):
        if (value := parameter.read(event)) is not None:
            arguments[parameter.name] = value
        elif parameter.is_required:
            raise UsageError(f"Fill in `{parameter.name}` to call {tool['name']}.")
    return written("", [{"name": tool["name"], "arguments": arguments}])


def as_call_syntax(text: str) -> str:
    """A tool call, in either of its written forms, as `name(argument=value)`. Other text stays."""
    calls, fields = read_calls(text)[1], json_object(text) or {}
    if len(calls) == 1:
        fields = {"name": calls[0]["function"]["name"], "arguments": arguments_of(calls[0])}
    if not (fields.get("name") and isinstance(arguments := fields.get("arguments"), dict)):
        return text
    listed = (f"{name}={json.dumps(v, ensure_ascii=False)}" for name, v in arguments.items())
    return f"{fields['name']}({', '.join(listed)})"


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def from_call_syntax(text: str, view: dict[str, Any]) -> str:
    """The move for `name(argument=value)`, where `view` has that tool. Other text stays."""
    named = re.fullmatch(r"\s*(\w+)\(.*\)\s*", text, re.DOTALL)
    tools = {tool["name"]: tool for tool in view.get("tools", ())}
    if not (named and named[1] in tools):
        return text
    names = list(tools[named[1]]["parameters"].get("properties", ()))
    try:
        call = _JsonWords().visit(ast.parse(text.strip(), mode="eval")).body
        given = [*zip(names[: len(call.args)], call.args, strict=True)]
        given += [(keyword.arg, keyword.value) for keyword in call.keywords]
        arguments = json.loads(json.dumps({name: ast.literal_eval(v) for name, v in given}))
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError):
        form = f"{named[1]}({', '.join(f'{name}=...' for name in names)})"
        raise UsageError(f"Write it as {form}, with any text in quotes.") from None
    return written("", [{"name": named[1], "arguments": arguments}])
