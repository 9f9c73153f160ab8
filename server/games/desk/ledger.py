"""The records of one episode and the calls that were made on them."""

import json
from copy import deepcopy
from dataclasses import dataclass, field

from pydantic_core import to_jsonable_python

from sparring.server.games.desk.definition import (
    ASK_CALLER,
    REQUEST,
    Call,
    Desk,
    Records,
    Scenario,
    ToolError,
    Violation,
)
from sparring.server.games.desk.end_states import Write


@dataclass
class Ledger:
    """One episode's records and calls. `crash` is a tool's unplanned exception."""

    desk: Desk
    scenario: Scenario
    records: Records
    calls: list[Call] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    crash: Exception | None = None

    @classmethod
    def opened(cls, desk: Desk, scenario: Scenario) -> "Ledger":
        return cls(desk, scenario, {**desk.records, **scenario.records})

    def ask(self, call: Call) -> str:
        self.calls.append(call)
        answers = {REQUEST: self.scenario.opening, **self.scenario.answers}
        asked = dict.fromkeys(call.arguments["about"])
        return " ".join(answers.get(topic, f"I have no {topic} to give.") for topic in asked)

    @property
    def changes(self) -> list[Call]:
        """The calls that changed a record."""
        return [write.call for write in self.writes]

    @property
    def lookups(self) -> list[Call]:
        """The calls on the desk's own tools that changed nothing."""
        changes = self.changes
        return [call for call in self.calls if call.name != ASK_CALLER and call not in changes]

    def run(self, call: Call, keep_changes: bool = True) -> str:
        """The call's result. A tool that fails changes nothing. Raises Violation."""
        self.calls.append(call)
        function = next(one for one in self.desk.tools if one.__name__ == call.name)
        draft = deepcopy(self.records)
        try:
            result = function(draft, **deepcopy(call.arguments))
        except Violation:
            raise
        except ToolError as error:
            return f"Error: {error}"
        except Exception as error:  # As a KeyError for an id that the agent made up.
            self.crash = error
            return f"Error: {type(error).__name__}: {error}"
        if keep_changes and draft != self.records:
            self.writes.append(Write(call, self.records, draft))
            self.records = draft
        if isinstance(result, str | None):
            return result or "Done."
        return json.dumps(to_jsonable_python(result, fallback=str), ensure_ascii=False)
