"""Errors whose message is written for the user, and is shown with no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from pydantic import ValidationError


class SparringError(Exception):
    """Something failed for a reason that the message gives. Commands exit with status 1."""


class UsageError(SparringError):
    """The user asked for something wrong. Commands exit with status 2."""


class NeedsAnswerKey(UsageError):
    """The request would show the answer of a validation or test task."""

    @classmethod
    def to(cls, action: str) -> "NeedsAnswerKey":
        return cls(
            f"the answer key is needed to {action} on a validation or test task: set "
            "SPARRING_ANSWER_KEY to the same secret here and on the server, or use the train split"
        )


def describe_invalid(error: ValidationError, noun: str) -> str:
    """Name each bad field in one line. `noun` is what a field is called, such as "option"."""
    problems = []
    for problem in error.errors():
        name = str(problem["loc"][0])[:60] if problem["loc"] else ""
        if problem["type"] == "extra_forbidden":
            problems.append(f"unknown {noun} {name!r}")
        elif problem["type"] == "missing":
            problems.append(f"missing {noun} {name!r}")
        else:
            problems.append(f"bad {noun} {name!r} ({problem['input']!r:.60}): {problem['msg']}")
    return "; ".join(problems[:5])


@contextmanager
def checking(noun: str) -> Iterator[None]:
    """What pydantic refuses in the block is the user's mistake."""
    try:
        yield
    except ValidationError as error:
        raise UsageError(describe_invalid(error, noun)) from None


def require_training_extra(advice: str | None = None) -> None:
    if not all(map(find_spec, ("torch", "peft", "trl"))):
        raise UsageError(
            "this needs the extra `train`: run `make install`, or pip install '.[train]'"
            + (f". {advice}" if advice else "")
        )
