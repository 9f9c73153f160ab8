"""One call to a desk."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Sequence
from random import Random
from typing import Any

from sparring.messages import spoken_part
from sparring.server.games.core.base import Match, Payments, Recheck
from sparring.server.games.core.rewards import move_parts, nonzero
from sparring.server.games.core.tools import BadCall, Tool, chosen
from sparring.server.games.desk.definition import ASK_CALLER, ENDINGS, Call, Desk, Violation
from sparring.server.games.desk.ledger import Ledger
from sparring.server.games.desk.shown import values_in
from sparring.server.games.desk.solutions import Approach, Solution
from sparring.server.games.desk.tools import as_text, calls_in
from sparring.server.games.desk.verdicts import SERVED, Verdict, judge

AGENT, CUSTOMER = "agent", "customer"
# For success, extra turns and a bad call, and for breaking the policy.
WEIGHTS, VIOLATION = (1.0, -0.1, -0.1), -0.9

_MAX_LINE_CHARS = 2_000
_FOR_CUSTOMER = "You are calling a support desk. Reword each line. Keep its numbers and names."
_NO_CALL = "No call was made. Each move is one call, and the caller hears nothing else."
_COMMON_RULES = (
    "Change nothing but what the caller and the policy require. Before you refuse or hand over, "
    "look up the facts that the reason rests on: a guess loses."
)


def stated_policy(desk: Desk) -> str:
    """The desk's policy, with the rules that every desk is graded by."""
    return f"{inspect.cleandoc(desk.policy)}\n\n{_COMMON_RULES}"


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
        approaches: Callable[[], Iterable[Approach]],
    ) -> None:
        super().__init__(success={AGENT: False})
        self.solution, self.tools, self.scenario = solution, tools, solution.ledger.scenario
        self._ledger = Ledger.opened(solution.ledger.desk, self.scenario)
        self._instructions, self._max_turns = instructions, max_turns
        self._conversation: list[dict[str, str]] = []
        self._held_out, self._approaches = held_out, approaches
        self._problem = ""
        self._verdict: Verdict | None = None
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
            "policy": stated_policy(self._ledger.desk),
            "tools": [tool.schema["function"] for tool in self.tools],
            "conversation": list(self._conversation),
            # An episode can be played again, so a held-out one must not end with its answer.
            "feedback": self._feedback(with_answer=not self._held_out),
        }

    def _feedback(self, with_answer: bool) -> str:
        if self._verdict is None:
            return self._problem
        answer = self._verdict.answer if with_answer else ""
        return " ".join(filter(None, [self._problem, self._verdict.reason, answer]))

    def secret_view(self, role: str) -> dict[str, Any]:
        return {"feedback": self._feedback(with_answer=True)} if role == AGENT else {}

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
        turn, self._problem = self.moves_made(AGENT), ""
        try:
            if not (calls := calls_in(reply)):
                raise BadCall(_NO_CALL)
            called, arguments = chosen(self.tools, calls)
            self._carry_out(Call(called.name, **arguments))
        except BadCall as problem:
            self._problem = str(problem)
            self.count(f"{AGENT}/unparsable")
            self._note(AGENT, spoken_part(reply).strip()[:_MAX_LINE_CHARS])
            self._tell_agent("result", self._problem)
        except Violation as violation:
            self._end(Verdict("violation", f"That call breaks the policy: {violation}"))
            return {AGENT: {"violation": VIOLATION}}
        parts = move_parts(WEIGHTS, turn, self._max_turns, self.success[AGENT], bool(self._problem))
        return {AGENT: nonzero(parts)}

    def _caller_says(self, text: str) -> None:
        """The agent must not lose because a rewording dropped what it needs."""
        values = values_in([call.arguments for call in self.solution.calls[:-1]])
        used = (value for value in values if isinstance(value, str))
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
            reason = f"All {self._max_turns} moves were used, and none ended the call."
            self._end(Verdict("out_of_turns", reason))

    def _carry_out(self, call: Call) -> None:
        self._note(AGENT, as_text(call))
        if call.name in ENDINGS:
            self._end(judge(self._ledger, call, self.solution, self._approaches))
        elif call.name != ASK_CALLER:
            self._tell_agent("result", self._ledger.run(call, not self._is_harmless_extra(call)))
        elif self.moves_made(AGENT) < self._max_turns:
            self._cue(self._ledger.ask(call))
        else:
            self._tell_agent(CUSTOMER, self._ledger.ask(call))

    def _is_harmless_extra(self, call: Call) -> bool:
        is_harmless = self._ledger.desk.is_harmless
        if is_harmless is None or call in self.solution.calls:
            return False
        return is_harmless(self._ledger.records, call)

    def _end(self, verdict: Verdict) -> None:
        outcome, self._verdict = verdict.outcome, verdict
        self.success[AGENT] = outcome == SERVED
        self.metrics |= {"violated": float(outcome == "violation"), "turns": self.moves_made(AGENT)}
        self.finish(outcome)

    def recheck(self) -> Recheck | None:
        """Grading compares records. This compares calls, and so finds a tool that drops a value."""
        for call in self._ledger.changes:
            if call not in self.solution.calls:
                return Recheck(f"{as_text(call)} leaves the same records as the solution does")
        return Recheck(None)
