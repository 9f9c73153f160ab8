"""All that migrate says to a model. Every token costs time in each rollout, so it says little."""

from sparring.server.code.submissions import fenced
from sparring.server.games.migrate.moves import AUDITOR, LEAD
from sparring.server.games.migrate.sdk import Reference
from sparring.server.games.migrate.tasks import AllowList, Entry

MOVES = {
    LEAD: "Reply PROPOSE <sdk>, HINT or PASS. Once approved, send the patched file.",
    AUDITOR: "Reply APPROVE, REJECT <reason>, HINT <sdk> or PASS.",
}
INSTRUCTIONS = {
    LEAD: f"Replace the SDK. {MOVES[LEAD]}",
    AUDITOR: f"Allow only what the list does. {MOVES[AUDITOR]}",
}


def error_log(module: str, domain: str) -> str:
    return f"AccessError: {module} ({domain}) is cut off"


def for_lead(code: str, log: str, catalogue: dict[str, str]) -> str:
    offered = ", ".join(f"{module} ({domain})" for module, domain in catalogue.items())
    return f"{fenced(code)}\n{log}\nSimulated SDKs: {offered}"


def _entry(entry: Entry) -> str:
    conditions = []
    if entry.region:
        conditions.append(f"region is {entry.region}")
    if entry.max_volume:
        conditions.append(f"volume is at most {entry.max_volume}")
    listed = f"{entry.sdk} ({entry.domain})"
    return f"{listed} if {' and '.join(conditions)}" if conditions else listed


def for_auditor(allow_list: AllowList) -> str:
    facts = {"Need": allow_list.domain, "Region": allow_list.region, "Volume": allow_list.volume}
    lines = [f"{name}: {value}" for name, value in facts.items() if value]
    return "\n".join([*lines, "Allow-list:", *map(_entry, allow_list.entries)])


def manual(reference: Reference) -> str:
    return "\n".join(f"{name}: {line}" for name, line in reference.items())
