"""A failure as plain data. pytest's own report parses each file in the traceback, which is slow."""

import doctest
import traceback
from typing import Any

from sparring.server.repos.inside.tracing import in_workspace

_MAX_FRAMES, _MAX_MESSAGE_CHARS = 6, 2_000


def _of_a_doctest(failure: doctest.DocTestFailure | doctest.UnexpectedException) -> dict[str, Any]:
    example = failure.example
    if isinstance(failure, doctest.UnexpectedException):
        found = describe(failure.exc_info[1])
    else:
        message = f"Expected:\n{example.want}Got:\n{failure.got}".rstrip()[:_MAX_MESSAGE_CHARS]
        found = {"error": "DocTestFailure", "message": message, "frames": []}
    return found | {"example": example.source.strip()}


def describe(error: BaseException) -> dict[str, Any]:
    if type(error).__name__ == "MultipleDoctestFailures":
        error = error.failures[0]  # type: ignore[attr-defined]
    if isinstance(error, doctest.DocTestFailure | doctest.UnexpectedException):
        return _of_a_doctest(error)
    frames = [
        (file, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if line and (file := in_workspace(frame.f_code.co_filename))
    ]
    return {
        "error": type(error).__name__,
        "message": "".join(traceback.format_exception_only(error)).rstrip()[:_MAX_MESSAGE_CHARS],
        "frames": frames[:1] + frames[1:][1 - _MAX_FRAMES :],
    }
