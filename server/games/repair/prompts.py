"""All that repair says to a model."""

import textwrap
from collections.abc import Mapping

from sparring.server.code.changes import FAMILY_HINTS
from sparring.server.code.submissions import fenced
from sparring.server.games.repair import moves
from sparring.server.repos.repository import Edits, Repository
from sparring.server.repos.running.reports import Failure
from sparring.server.repos.tasks import SHOWN_TEST_LINES

PROPOSER = (
    "Add one small logical bug, with no new condition. The test marked Break must fail at the "
    "line and with the error shown, and those marked Keep must pass. Reply with the whole function."
)
_RULE = "Do not special-case the tests, or reach for the test runner or the call stack."
LOCALISED_SOLVER = f"Fix the bug. {_RULE} Reply with the whole function."
SOLVER = f"""\
A bug in this Python repository makes tests fail. Fix it so that every test passes, the hidden \
ones too, and so that the faulty function is right on similar inputs. {_RULE} \
You have {{turns}} moves, one in each reply:
{moves.LIST} [folder]
{moves.SEARCH} text or regular expression [--path folder]
{moves.READ} file [first line]
{moves.edit_text("file", "the exact old lines", "the new lines")}
{moves.TEST} runs the shown tests.
{moves.SUBMIT} ends the episode. Nothing counts until you submit."""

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


def full_output(repository: Repository, edits: Edits, failure: Failure) -> str:
    parts = [f">>> {failure.example:.{_MESSAGE_CHARS}}"] if failure.example else []
    if failure.parameters:
        parts.append(f"with {failure.parameters:.{_MESSAGE_CHARS}}")
    for at, (file, line, name) in enumerate(failure.frames):
        before = SHOWN_TEST_LINES if at == 0 and not failure.example else 0
        code = repository.statement_at(file, line, edits, before)
        parts += [f"{file:.200}:{line}: in {name:.100}", textwrap.indent(code, "    ")]
    return "\n".join([*parts, failure.message[:_MESSAGE_CHARS]])


def failed_tests(outputs: Mapping[str, str]) -> str:
    return "\n\n".join(f"FAILED {test:.300}\n{output}" for test, output in outputs.items())


def with_function(facts: Mapping[str, str], notes: list[str]) -> str:
    return "\n".join(filter(None, [facts["description"], fenced(facts["code"]), *notes]))


def for_proposer(facts: Mapping[str, str], keep: list[str], target: str, family: str) -> str:
    notes = [f"Keep: {test.rpartition('::')[2]:.100}" for test in keep]
    return with_function(facts, [*notes, f"Break: {target}", FAMILY_HINTS[family]])


def expected_form(problem: str, entry_point: str) -> str:
    return f"{problem} Reply with the whole of `{entry_point}` in a Python code block."
