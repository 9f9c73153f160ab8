"""Plays a scenario's own solution: it gives the records to aim for, and shows if it is sound."""

import json
from collections.abc import Iterator, Mapping, Sequence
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
from sparring.server.games.desk.tools import as_text, calls_in
from sparring.server.splits import SPLITS

MAX_CALLS = 12


class BadScenario(Exception):
    """The message says why it is refused."""


@dataclass(frozen=True)
class Solution:
    """`calls` have their arguments' types and defaults, as an agent's do."""

    calls: list[Call]
    ledger: Ledger


def texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_in(part)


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
    """Raises BadScenario."""
    _check_form(desk, scenario)
    calls = [_checked(tools, call) for call in scenario.solution]
    ledger = Ledger.opened(desk, scenario)
    shown = [desk.policy, json.dumps([tool.schema for tool in tools]), scenario.opening]
    for call in calls[:-1]:
        known = "\n".join(shown).lower()
        if unseen := [text for text in texts_in(call.arguments) if text.lower() not in known]:
            raise BadScenario(f"its solution gives {call.name} {unseen[0]!r} before it is shown")
        try:
            shown.append(ledger.ask(call) if call.name == ASK_CALLER else ledger.run(call))
        except Violation as violation:
            raise BadScenario(
                f"its solution breaks the policy in {call.name}: {violation}"
            ) from None
        if ledger.crash:
            line = extract_tb(ledger.crash.__traceback__)[-1].lineno
            raise BadScenario(f"its solution crashes {call.name}, at line {line}: {ledger.crash!r}")
        if shown[-1].startswith("Error: ") and calls[-1].name == END_CALL:
            raise BadScenario(f"its solution fails in {call.name}. {shown[-1]}")
    if calls[-1].name == END_CALL and ledger.records == Ledger.opened(desk, scenario).records:
        raise BadScenario("its solution changes no record, so doing nothing would win")
    return Solution(calls, ledger)
