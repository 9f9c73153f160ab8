"""Sleuth's moves: the probes and the submission in a reply, and the same as tools."""

import ast
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import accumulate

from sparring.messages import without_thinking
from sparring.server.code import syntax
from sparring.server.code.replies import lines_with
from sparring.server.code.submissions import NoDefinition, fenced, submitted_program
from sparring.server.functions.compare import literal
from sparring.server.functions.task import Arguments
from sparring.server.games.core.tools import tool
from sparring.server.games.sleuth.box import NAME

MAX_PROBE_CHARS = 500

_MAX_PROBES_READ, _MAX_CHARS_READ = 200, 12 * MAX_PROBE_CHARS
_MAX_LINES_READ = 2_000
# Capitals may follow prose. In any other case the word must begin its line, as in a list.
_PROBE = re.compile(
    r"(?:\b(PROBE)|^[-*>`\d.) \t]{0,12}(?i:probe))\b(?:\*\*)?:?(?:\*\*)?(.*)$", re.MULTILINE
)

_PROBE_WORD = "PROBE "


class BadProbe(Exception):
    """The message tells the player what was wrong."""


def probe_text(arguments: Arguments) -> str:
    """What follows `PROBE` for these arguments."""
    return literal(arguments[0] if len(arguments) == 1 else arguments)


def _read(text: str) -> tuple[bool, Arguments]:
    """Whether the text is a call, and its arguments or else its one value."""
    (statement,) = syntax.parse(text).body
    if not isinstance(statement, ast.Expr):
        raise ValueError(text)
    match statement.value:
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name == NAME:
            return True, tuple(map(ast.literal_eval, arguments))
        case value:
            return False, (ast.literal_eval(value),)


def _value_in(text: str) -> tuple[bool, Arguments]:
    if len(text) > MAX_PROBE_CHARS:
        raise BadProbe(
            f"A probe of {len(text):,} characters is over the limit of {MAX_PROBE_CHARS}."
        )
    # A full stop ends the sentence: `PROBE 5.` does not ask about 5.0.
    bare = text.rstrip("*.; ").strip("` ")
    for candidate in (
        bare,
        text.lstrip("`").partition("`")[0],
        *re.split(" -+>? | =>? ", bare)[:1],
    ):
        with suppress(SyntaxError, ValueError, TypeError, OverflowError):
            return _read(candidate)
    raise BadProbe(f"`{text:.60}` is not a Python literal." if text else "A probe has no input.")


def read_probe(text: str, types: Sequence[str]) -> Arguments:
    """Raises BadProbe."""
    is_call, arguments = _value_in(text)
    takes_a_tuple = len(types) == 1 and re.match(r"([^\[]* )?tuple", types[0])
    if not is_call and isinstance(arguments[0], tuple) and not takes_a_tuple:
        arguments = arguments[0]
    if len(arguments) != len(types):
        wanted = "1 argument" if len(types) == 1 else f"{len(types)} arguments, as a tuple"
        raise BadProbe(f"{NAME} takes {wanted}, but `{text:.60}` gives {len(arguments)}.")
    return arguments


def probes_in(reply: str) -> list[str]:
    """The text of each probe. A sentence that only uses the word is not one."""
    texts = []
    for found in _PROBE.finditer(lines_with("probe", without_thinking(reply), _MAX_LINES_READ)):
        text = found[2].strip()
        begins_line = found.start() == 0 or found.string[found.start() - 1] == "\n"
        is_prose = re.match(r"[a-z]+ [A-Za-z]|=", text) or not text
        if not is_prose or (found[1] and begins_line):
            texts.append(text)
    texts = list(dict.fromkeys(texts))[:_MAX_PROBES_READ]
    sizes = accumulate(min(len(text), MAX_PROBE_CHARS) for text in texts)
    return [text for text, size in zip(texts, sizes, strict=True) if size <= _MAX_CHARS_READ]


def submission_in(reply: str, earlier: Collection[str] = ()) -> str | None:
    """The program that the reply defines, if it defines `f`. Raises Unparsable."""
    try:
        return submitted_program(reply, "", NAME, earlier)
    except NoDefinition:
        return None


def probe(inputs: list[str]) -> str:
    """Call f on some inputs, and see its results.

    Args:
        inputs: Each is a Python literal, or a tuple of them if f takes several arguments.
    """
    return "\n".join(_PROBE_WORD + text.replace("\n", " ") for text in inputs)


def _inputs_in(text: str) -> dict[str, list[str]] | None:
    lines = text.split("\n")
    if all(line.startswith(_PROBE_WORD) for line in lines):
        return {"inputs": [line.removeprefix(_PROBE_WORD) for line in lines]}
    return None


def submit(code: str) -> str:
    """Submit a function that behaves as f does. It is run on hidden inputs.

    Args:
        code: The whole of `def f`, in Python.
    """
    return fenced(code)


TOOLS = (tool(probe, _inputs_in), tool(submit))
