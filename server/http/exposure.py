"""Says what a server would put at risk by taking code from strangers on this system."""

from collections.abc import Sequence

from sparring.locations import is_pack
from sparring.server.sandbox import Sandbox, jail


def isolation_risk(sandbox: Sandbox, sources: Sequence[str]) -> str | None:
    if not sandbox.isolated:
        return "this system has no seccomp, so submitted code can reach its files and network"
    if any(map(is_pack, sources)) and not jail.is_available():
        return f"a repository's tests run submitted code, and {jail.MISSING}"
    return None
