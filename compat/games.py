"""The games' released names whose work is now done otherwise."""

from typing import Any

from sparring.server.games.migrate import proxy
from sparring.server.games.submissions import edited_program

program_from = edited_program


def run_patch(
    patch: str, entry_point: str, arguments: list[Any], errors: dict[str, str], replies: list[Any]
) -> dict[str, Any]:
    """Answers a patch's calls from `replies`, and stops it at the first call that has none."""
    calls: list[Any] = []

    def answer(request: Any) -> Any:
        if len(calls) <= len(replies):
            calls.append(request[1:])
        return replies[len(calls) - 1] if len(calls) <= len(replies) else ("stop", None)

    proxy.ask_server = answer
    return {"calls": calls, **proxy.run_test(0, patch, entry_point, arguments, errors)}
