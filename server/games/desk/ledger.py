"""The records of one episode and the calls that were made on them, and the verdict on both."""

import json
from copy import deepcopy
from dataclasses import dataclass, field

from pydantic_core import to_jsonable_python

from sparring.server.games.desk.definition import (
    ASK_CALLER,
    END_CALL,
    REQUEST,
    Call,
    Desk,
    Records,
    Scenario,
    ToolError,
    Violation,
)

SERVED = "served"


@dataclass
class Ledger:
    """`writes` are the calls that changed a record. `crash` is a tool's unplanned exception."""

    desk: Desk
    scenario: Scenario
    records: Records
    calls: list[Call] = field(default_factory=list)
    writes: list[Call] = field(default_factory=list)
    crash: Exception | None = None

    @classmethod
    def opened(cls, desk: Desk, scenario: Scenario) -> "Ledger":
        return cls(desk, scenario, {**desk.records, **scenario.records})

    def ask(self, call: Call) -> str:
        self.calls.append(call)
        answers = {REQUEST: self.scenario.opening, **self.scenario.answers}
        asked = dict.fromkeys(call.arguments["about"])
        return " ".join(answers.get(topic, f"I have no {topic} to give.") for topic in asked)

    def run(self, call: Call) -> str:
        """The result. A tool that fails changes nothing. Raises Violation."""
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
        if draft != self.records:
            self.records = draft
            self.writes.append(call)
        if isinstance(result, str | None):
            return result or "Done."
        return json.dumps(to_jsonable_python(result, fallback=str), ensure_ascii=False)

    def verdict(self, ending: Call, solved: "Ledger", right_ending: Call) -> tuple[str, str]:
        """The outcome, and why. `solved` is the ledger after the scenario's own solution."""
        if ending != right_ending:
            why = " ".join([right_ending.name, *right_ending.arguments.values()])
            return "wrong_ending", f"The right ending was: {why}."
        if self.records != solved.records:
            tables = self.records.keys() | solved.records.keys()
            wrong = sorted(t for t in tables if self.records.get(t) != solved.records.get(t))
            return "wrong_records", f"These records are not as they should be: {', '.join(wrong)}."
        # A refusal may change nothing, so only the calls before it tell it from a guess.
        needed = [] if ending.name == END_CALL else solved.calls
        for call in needed:
            if call.name != ASK_CALLER and call not in self.calls:
                return "unchecked", f"The decision came before a needed call of {call.name}."
        return SERVED, "The records and the ending are right."
