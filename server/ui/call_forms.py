"""A form for each of a desk's tools, made from its JSON schema, and the call that a form makes."""

import json
from dataclasses import dataclass
from typing import Any

from sparring.errors import UsageError
from sparring.messages import written
from sparring.server.ui.widget import MOVE_FIELDS, Event

CALL_FIELDS = f"{MOVE_FIELDS}call/"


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
        """None if it was left empty."""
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


def call_from(event: Event, tools: list[dict[str, Any]]) -> str:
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
