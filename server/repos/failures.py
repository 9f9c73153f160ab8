"""A test's failure, as a solver is shown it."""

import textwrap
from collections.abc import Mapping

from sparring.server.repos.repository import Edits, Repository
from sparring.server.repos.running.reports import Failure
from sparring.server.repos.tasks import SHOWN_TEST_LINES

_MESSAGE_CHARS, _BRIEF_CHARS, _BRIEF_LINE_CHARS = 1_200, 160, 240


def failing_line(repository: Repository, edits: Edits, failure: Failure) -> str:
    """The test's whole failing statement, on one line."""
    if failure.example or not failure.frames:
        return failure.example[:_BRIEF_CHARS]
    file, line, _ = failure.frames[0]
    lines = repository.statement_at(file, line, edits).split("\n")
    return " ".join(map(str.strip, lines))[:_BRIEF_LINE_CHARS]


def brief_output(repository: Repository, edits: Edits, failure: Failure) -> str:
    """The test's statement and the error's start. It is short, since each rollout repeats it."""
    parts = [failing_line(repository, edits, failure)]
    if failure.parameters:
        parts.append(f"with {failure.parameters:.{_BRIEF_CHARS}}")
    parts.append(textwrap.shorten(failure.message, _BRIEF_CHARS, placeholder=" ..."))
    return "\n".join(filter(None, parts))


def full_output(
    repository: Repository, edits: Edits, failure: Failure, test_lines: int = SHOWN_TEST_LINES
) -> str:
    parts = [f">>> {failure.example:.{_MESSAGE_CHARS}}"] if failure.example else []
    if failure.parameters:
        parts.append(f"with {failure.parameters:.{_MESSAGE_CHARS}}")
    for at, (file, line, name) in enumerate(failure.frames):
        before = test_lines if at == 0 and not failure.example else 0
        code = repository.statement_at(file, line, edits, before)
        parts += [f"{file:.200}:{line}: in {name:.100}", textwrap.indent(code, "    ")]
    return "\n".join([*parts, failure.message[:_MESSAGE_CHARS]])


def failed_tests(outputs: Mapping[str, str]) -> str:
    return "\n\n".join(f"FAILED {test:.300}\n{output}" for test, output in outputs.items())
