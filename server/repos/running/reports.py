"""A run of tests, and what it gives. That comes from untrusted code, so its form is checked."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict

# A file of the repository, and a line in it.
Place = tuple[str, int]
# An error may quote half of a surrogate pair, which no pack or reply can hold. It is spelled out.
Quoted = Annotated[str, AfterValidator(lambda s: s.encode(errors="backslashreplace").decode())]

_ADDRESS = re.compile(
    r"(?<= at )0x[0-9A-F]{6,}\b|\b0x[0-9a-f]{6,}|(?<=\.\.\.)[0-9a-fx]{1,14}(?=>)|(?<=id=')\d{9,}"
)
_SCRATCH = re.compile(r"pytest-of-\w+/pytest-\d+|(?<=/tmp)\w{8}\b")


def repeatable(text: str, home: str) -> str:
    """Without what differs from one run to the next: addresses and temporary names."""
    text = text.replace(f"{home}/repo/", "").replace(home, "")
    return _SCRATCH.sub("...", _ADDRESS.sub("0x...", text))


@dataclass(frozen=True)
class Job:
    """`tests` gives the time limit of each test, in the order to run them.

    The calls that tests make of the functions in `records_calls` can be given to a later job as
    `repeats_calls`, where each may compute for `call_seconds`. `on_result` is told of each test.
    Without `ends_session`, the session's fixtures are not torn down, which can take seconds.
    With `keeps_process`, the worker's next job runs in the same process. `hollows` has the place of
    each function that ran at import, and so kept its body, but is to take another now.
    """

    tests: Mapping[str, float] = field(default_factory=dict)
    max_failures: int | None = None
    seed: int = 0
    traces: bool = False
    records_reads: bool = False
    compiles: bool = False
    ends_session: bool = True
    keeps_process: bool = False
    hollows: Mapping[str, Place] = field(default_factory=dict)
    records_calls: Sequence[Place] = ()
    repeats_calls: Sequence[tuple[Place, str]] = ()
    call_seconds: float = 0.0
    on_result: "Callable[[str, Result], None] | None" = None


class Failure(BaseModel):
    """`frames` are the traceback's files, lines and functions. `example` is a doctest's call.

    `parameters` has the values of a parametrised test's case.
    """

    model_config = ConfigDict(frozen=True)

    error: str
    message: Quoted
    frames: tuple[tuple[str, int, str], ...] = ()
    example: Quoted = ""
    parameters: Quoted = ""


class Result(BaseModel):
    """`stopped` means that its process ended, or was ended, before the test did.

    `was_refused` says that the system refused it something, and `is_random` that it used `random`.
    `called` has a line of each function that it reached: its first, or with probes, each block's.
    `forkable` has the seconds of each of the session's fixtures that it set up, if that ran none of
    the repository's source and left no thread, process or open file.
    """

    outcome: Literal["passed", "failed", "skipped", "missing", "stopped"]
    seconds: float = 0.0
    failure: Failure | None = None
    reads: list[str] = []
    called: list[Place] = []
    calls: list[tuple[int, str]] = []
    fixture_seconds: float = 0.0
    forkable: dict[str, float] = {}
    was_refused: bool = False
    is_random: bool = False


class Ending(BaseModel):
    """A job's last message."""

    model_config = ConfigDict(extra="forbid")

    problem: Quoted | None = None
    replaced: list[str] = []
    comparisons: list[Place] = []
    compiled: dict[str, str] = {}
    answers: list[list[str]] = []


class Collected(BaseModel):
    """`called` are the blocks that ran meanwhile, if the worker has probes."""

    tests: list[str]
    test_files: list[str | None]
    errors: dict[str, Quoted]
    leftovers: dict[str, str] = {}
    called: list[Place]


@dataclass
class Report:
    """`ending.problem` completes the sentence "The code ..."."""

    results: dict[str, Result] = field(default_factory=dict)
    ending: Ending = field(default_factory=Ending)

    @property
    def failing(self) -> list[str]:
        return [test for test, result in self.results.items() if result.outcome != "passed"]
