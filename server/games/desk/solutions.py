"""Plays a scenario's own solution: it gives the records to aim for, and shows if it is sound."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from traceback import extract_tb

from sparring.server.functions.sources.near_misses import gives_a_split, near_miss
from sparring.server.games.core.tools import BadCall, Tool, chosen
from sparring.server.games.desk.definition import (
    ASK_CALLER,
    END_CALL,
    ENDINGS,
    Call,
    Desk,
    Scenario,
    Violation,
)
from sparring.server.games.desk.ledger import Ledger
from sparring.server.games.desk.shown import Shown, values_in
from sparring.server.games.desk.tools import as_text, calls_in
from sparring.server.splits import SPLITS

MAX_CALLS = 12


class BadScenario(Exception):
    """The message says why it is refused."""


@dataclass(frozen=True)
class Solution:
    """A solution as it was played. `calls` have their arguments' types and defaults."""

    calls: list[Call]
    results: list[str]
    ledger: Ledger


def _checked(tools: Sequence[Tool], call: Call) -> Call:
    try:
        called, arguments = chosen(tools, calls_in(as_text(call)))
    except BadCall as error:
        raise BadScenario(f"its solution makes a bad call. {error}") from None
    return Call(called.name, **arguments)


def _check_form(desk: Desk, scenario: Scenario) -> None:
    names = [call.name for call in scenario.solution]
    if scenario.split not in (None, *SPLITS):
        raise BadScenario(f"its split, {scenario.split!r}, is none of {', '.join(SPLITS)}")
    tags = scenario.tags
    if not (isinstance(tags, Mapping) and all(isinstance(tag, str) for tag in tags.values())):
        raise BadScenario("its tags must be a dict of strings")
    for key, value in tags.items():
        name = str(key).lower()
        if scenario.split is None and (near_miss(name, ("split",)) or gives_a_split(name, value)):
            raise BadScenario(f"its tag {key!r} gives it no split: pass split={value!r}")
    kept_tables = tuple(str(name) for name in desk.records if name not in scenario.records)
    for table in scenario.records:
        if table not in desk.records and (meant := near_miss(str(table), kept_tables)):
            raise BadScenario(
                f"the desk has no table {table!r}: is it {meant!r}? If not, add it to the desk"
            )
    if not names or names[-1] not in ENDINGS or set(names[:-1]) & set(ENDINGS):
        raise BadScenario(f"its solution must have one of {', '.join(ENDINGS)}, as its last call")
    if len(names) > MAX_CALLS:
        raise BadScenario(f"its solution has more than {MAX_CALLS} calls")
    reason = str(scenario.solution[-1].arguments.get("reason", ""))
    if reason not in desk.policy:
        raise BadScenario(f"the policy does not name its reason, {reason!r}")


def solve(desk: Desk, tools: Sequence[Tool], scenario: Scenario) -> Solution:
    """Play the scenario's solution. Raises BadScenario."""
    _check_form(desk, scenario)
    calls = [_checked(tools, call) for call in scenario.solution]
    ledger = Ledger.opened(desk, scenario)
    results: list[str] = []
    for call in calls[:-1]:
        try:
            results.append(ledger.ask(call) if call.name == ASK_CALLER else ledger.run(call))
        except Violation as violation:
            raise BadScenario(
                f"its solution breaks the policy in {call.name}: {violation}"
            ) from None
        if ledger.crash:
            line = extract_tb(ledger.crash.__traceback__)[-1].lineno
            raise BadScenario(f"its solution crashes {call.name}, at line {line}: {ledger.crash!r}")
        if results[-1].startswith("Error: ") and calls[-1].name == END_CALL:
            raise BadScenario(f"its solution fails in {call.name}. {results[-1]}")
    if calls[-1].name == END_CALL and ledger.records == Ledger.opened(desk, scenario).records:
        raise BadScenario("its solution changes no record, so doing nothing would win")
    return Solution(calls, results, ledger)


def check_values_are_shown(solution: Solution, tools: Sequence[Tool]) -> None:
    """Raises BadScenario if the solution passes a value that no agent could know."""
    desk, scenario = solution.ledger.desk, solution.ledger.scenario
    shown = Shown(json.dumps([tool.schema for tool in tools]), scenario.derived)
    shown.add(desk.policy)
    shown.add(scenario.opening)
    for call, result in zip(solution.calls[:-1], solution.results, strict=True):
        for value in values_in(call.arguments):
            if not shown.gives(value):
                raise BadScenario(
                    f"its solution gives {call.name} {value!r:.60} before it is shown. If an "
                    "agent can work that out, list it in the scenario's `derived`"
                )
        shown.add(result)


@dataclass(frozen=True)
class Approach:
    """The tools that a solution reads with, those that it changes records with, and its ending."""

    reads: frozenset[str]
    writes: frozenset[str]
    ending: str

    @classmethod
    def of(cls, solution: Solution) -> "Approach":
        reads = frozenset(call.name for call in solution.ledger.lookups)
        writes = frozenset(call.name for call in solution.ledger.changes)
        return cls(reads, writes, as_text(solution.calls[-1]))


def sufficient_lookups(solution: Solution, approaches: Iterable[Approach]) -> list[list[Call]]:
    """Sets of the solution's lookups, any one of which justifies its refusal or handover.

    Where a scenario with less to do reaches the same ending without some lookup, that lookup served
    the other work, and not the decision.
    """
    own = Approach.of(solution)
    simpler = [
        other
        for other in approaches
        if other.ending == own.ending and other.reads < own.reads and other.writes < own.writes
    ]
    lookups = solution.ledger.lookups
    return [[call for call in lookups if call.name in one.reads] for one in (*simpler, own)]
