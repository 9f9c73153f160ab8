"""One call to a desk."""

import json
import re
from collections.abc import Sequence
from random import Random
from typing import Any

from sparring.messages import spoken_part
from sparring.server.games.core.base import Match, Payments, Recheck
from sparring.server.games.core.rewards import move_parts, nonzero
from sparring.server.games.core.tools import BadCall, Tool, chosen
from sparring.server.games.desk.definition import ASK_CALLER, ENDINGS, Call, Violation
from sparring.server.games.desk.ledger import SERVED, Ledger
from sparring.server.games.desk.solutions import Solution, texts_in
from sparring.server.games.desk.tools import as_text, calls_in

AGENT, CUSTOMER = "agent", "customer"
# For success, extra turns and a bad call, and for breaking the policy.
WEIGHTS, VIOLATION = (1.0, -0.1, -0.1), -0.9

_MAX_LINE_CHARS = 2_000
_FOR_CUSTOMER = "You are calling a support desk. Reword each line. Keep its numbers and names."
_NO_CALL = "No call was made. Each move is one call, and the caller hears nothing else."
_WITHOUT_THE_ANSWER = {
    "wrong_ending": "That is not the ending that the policy calls for.",
    "wrong_records": "The records are not as they should be.",
    "unchecked": "The decision came before a call that it needs.",
}


def text_form(tools: Sequence[Tool]) -> str:
    """For an agent that is not given the tools as such."""
    listed = (json.dumps(tool.schema["function"]) for tool in tools)
    form = 'Each reply is one JSON call: {"name": ..., "arguments": {...}}. The tools:'
    return "\n".join([form, *listed])


class DeskMatch(Match):
    """The scenario decides each of the caller's lines, and the customer's role only words it."""

    def __init__(
        self,
        solution: Solution,
        tools: Sequence[Tool],
        instructions: str,
        max_turns: int,
        held_out: bool,
    ) -> None:
        super().__init__(success={AGENT: False})
        self.solution, self.tools, self.scenario = solution, tools, solution.ledger.scenario
        self._ledger = Ledger.opened(solution.ledger.desk, self.scenario)
        self._instructions, self._max_turns = instructions, max_turns
        self._conversation: list[dict[str, str]] = []
        self._held_out, self._feedback = held_out, ""
        self.metrics = {f"{AGENT}/unparsable": 0, f"{AGENT}/syntax_errors": 0}
        self._cue(self.scenario.opening)

    def _cue(self, line: str) -> None:
        self._line = line
        self.ask(CUSTOMER, line, _FOR_CUSTOMER)

    def _note(self, speaker: str, text: str) -> None:
        self._conversation.append({"speaker": speaker, "text": text})

    def view(self, role: str) -> dict[str, Any]:
        if role == CUSTOMER:
            return {"line": self._line}
        return {
            "policy": self._ledger.desk.policy,
            "tools": [tool.schema["function"] for tool in self.tools],
            "conversation": list(self._conversation),
            "feedback": self._public_feedback(),
        }

    def _public_feedback(self) -> str:
        """An episode can be played again, so a held-out one must not end by giving its answer."""
        if self._held_out and self.outcome in _WITHOUT_THE_ANSWER:
            return _WITHOUT_THE_ANSWER[self.outcome]
        return self._feedback

    def secret_view(self, role: str) -> dict[str, Any]:
        return {"feedback": self._feedback} if role == AGENT else {}

    def teach(self, rng: Random) -> str:
        if self.role == CUSTOMER:
            return self._line
        *steps, ending = self.solution.calls
        for made in self._ledger.calls:
            if made in steps:
                steps.remove(made)
        return as_text([*steps, ending][0])

    def respond(self, reply: str) -> Payments:
        if self.role == CUSTOMER:
            self._caller_says(spoken_part(reply).strip())
            return {}
        turn, is_bad = self.moves_made(AGENT), False
        try:
            if not (calls := calls_in(reply)):
                raise BadCall(_NO_CALL)
            called, arguments = chosen(self.tools, calls)
            self._carry_out(Call(called.name, **arguments))
        except BadCall as problem:
            is_bad = True
            self.count(f"{AGENT}/unparsable")
            self._note(AGENT, spoken_part(reply).strip()[:_MAX_LINE_CHARS])
            self._tell_agent("result", str(problem))
        except Violation as violation:
            self._end("violation", f"That call breaks the policy: {violation}")
            return {AGENT: {"violation": VIOLATION}}
        parts = move_parts(WEIGHTS, turn, self._max_turns, self.success[AGENT], is_bad)
        return {AGENT: nonzero(parts)}

    def _caller_says(self, text: str) -> None:
        """The agent must not lose because a rewording dropped what it needs."""
        used = (text for call in self.solution.calls[:-1] for text in texts_in(call.arguments))
        needed = [*re.findall(r"\d+", self._line), *(word for word in used if word in self._line)]
        is_whole = 0 < len(text) <= _MAX_LINE_CHARS and all(word in text for word in needed)
        if not is_whole and text != self._line.strip():
            text = self._line
            self.count(f"{CUSTOMER}/unparsable")
        self._tell_agent(CUSTOMER, text)

    def _tell_agent(self, speaker: str, text: str) -> None:
        self._note(speaker, text)
        if self.moves_made(AGENT) < self._max_turns:
            self.ask(AGENT, text, self._instructions)
        else:
            self._end("out_of_turns", "The call was not ended in time.")

    def _carry_out(self, call: Call) -> None:
        self._note(AGENT, as_text(call))
        if call.name in ENDINGS:
            self._end(*self._ledger.verdict(call, self.solution.ledger, self.solution.calls[-1]))
        elif call.name != ASK_CALLER:
            self._tell_agent("result", self._ledger.run(call))
        elif self.moves_made(AGENT) < self._max_turns:
            self._cue(self._ledger.ask(call))
        else:
            self._tell_agent(CUSTOMER, self._ledger.ask(call))

    def _end(self, outcome: str, why: str) -> None:
        self.success[AGENT], self._feedback = outcome == SERVED, why
        self.metrics |= {"violated": float(outcome == "violation"), "turns": self.moves_made(AGENT)}
        self.finish(outcome)

    def recheck(self) -> Recheck | None:
        """Grading compares records. This compares calls, and so finds a tool that drops a value."""
        for call in self._ledger.writes:
            if call not in self.solution.calls:
                return Recheck(f"{as_text(call)} leaves the same records as the solution does")
        return Recheck(None)
