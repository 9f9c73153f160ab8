"""A failure as plain data. pytest's own report parses each file in the traceback, which is slow."""

import doctest
import re
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any

from _pytest._io.saferepr import saferepr

from sparring.server.repos.inside.tracing import in_workspace

_MAX_FRAMES, _MAX_MESSAGE_CHARS, _MAX_PARAMETERS, _MAX_VALUE_CHARS = 6, 2_000, 8, 200
# Advice on pytest's flags, which a solver cannot pass.
_ADVICE = re.compile(r"\n *Use -v to get more diff|, use '?-vv?'? to show")
_REFUSALS = ("Operation not permitted", "Permission denied", "Read-only file system")


def _of_a_doctest(failure: doctest.DocTestFailure | doctest.UnexpectedException) -> dict[str, Any]:
    example = failure.example
    if isinstance(failure, doctest.UnexpectedException):
        found = describe(failure.exc_info[1], {})
    else:
        message = f"Expected:\n{example.want}Got:\n{failure.got}".rstrip()[:_MAX_MESSAGE_CHARS]
        found = {"error": "DocTestFailure", "message": message, "frames": []}
    return found | {"example": example.source.strip()}


def _own_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """Without those that lead to the test, which may be the repository's if pytest uses it."""
    frames = list(traceback.walk_tb(error.__traceback__))
    callers = ("pytest_pyfunc_call", "call_fixture_func", "runtest")
    starts = [
        at
        for at, (frame, _) in enumerate(frames)
        if frame.f_code.co_name in callers
        and str(frame.f_globals.get("__name__")).startswith("_pytest.")
    ]
    return frames[max(starts, default=0) :]


def describe(error: BaseException, parameters: dict[str, object]) -> dict[str, Any]:
    if type(error).__name__ == "MultipleDoctestFailures":
        error = error.failures[0]  # type: ignore[attr-defined]
    if isinstance(error, doctest.DocTestFailure | doctest.UnexpectedException):
        return _of_a_doctest(error)
    frames = [
        (file, line, frame.f_code.co_name)
        for frame, line in _own_frames(error)
        if line and (file := in_workspace(frame.f_code.co_filename))
    ]
    message = _ADVICE.sub("", "".join(traceback.format_exception_only(error)))
    named = list(parameters.items())[:_MAX_PARAMETERS]
    return {
        "error": type(error).__name__,
        "message": message.rstrip()[:_MAX_MESSAGE_CHARS],
        "frames": frames[:1] + frames[1:][1 - _MAX_FRAMES :],
        "parameters": ", ".join(f"{name}={saferepr(v, _MAX_VALUE_CHARS)}" for name, v in named),
    }


def is_a_refusal(error: BaseException | None) -> bool:
    """Whether the system refused something, in this error or in one that led to it."""
    for _ in range(_MAX_FRAMES):
        if error is None:
            break
        with suppress(Exception):
            if any(words in str(error) for words in _REFUSALS):
                return True
        error = error.__cause__ or error.__context__
    return False
