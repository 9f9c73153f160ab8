"""Debug's moves, as tools."""

from sparring.server.code.submissions import fenced
from sparring.server.games.core.tools import tool


@tool
def submit_fix(code: str) -> str:
    """Submit the fixed function. It is run on hidden inputs.

    Args:
        code: The whole function, in Python.
    """
    return fenced(code)
