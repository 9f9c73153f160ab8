"""Sleuth's moves, as tools."""

from sparring.server.code.submissions import fenced
from sparring.server.games.core.tools import Arguments, tool

_PROBE = "PROBE "


def probe(inputs: list[str]) -> str:
    """Call f on some inputs, and see its results.

    Args:
        inputs: Each is a Python literal, or a tuple of them if f takes several arguments.
    """
    return "\n".join(_PROBE + text.replace("\n", " ") for text in inputs)


def _inputs_in(text: str) -> Arguments | None:
    lines = text.split("\n")
    if all(line.startswith(_PROBE) for line in lines):
        return {"inputs": [line.removeprefix(_PROBE) for line in lines]}
    return None


def submit(code: str) -> str:
    """Submit a function that behaves as f does. It is run on hidden inputs.

    Args:
        code: The whole of `def f`, in Python.
    """
    return fenced(code)


TOOLS = (tool(probe, _inputs_in), tool(submit))
