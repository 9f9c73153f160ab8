"""All that repair says to a model."""

import textwrap
from collections.abc import Mapping

from sparring.server.code.changes import FAMILY_HINTS
from sparring.server.code.submissions import fenced
from sparring.server.games.repair import moves
from sparring.server.repos.repository import Edits, Repository
from sparring.server.repos.running.reports import Failure
from sparring.server.repos.sources import lines_of

PROPOSER = (
    "Add one small logical bug, with no new condition. The test marked Break must fail at the "
    "line and with the error shown, and those marked Keep must pass. Reply with the whole function."
)
LOCALISED_SOLVER = "Fix the bug. Reply with the whole function."
SOLVER = f"""\
A bug in this Python repository makes tests fail. Fix it so that every test passes, the hidden \
ones too. You have {{turns}} moves, one in each reply:
{moves.LIST} [folder]
{moves.SEARCH} text
{moves.READ} file [first line]
{moves.edit_text("file", "the exact old lines", "the new lines")}
{moves.TEST} runs the shown tests.
{moves.SUBMIT} ends the episode. Nothing counts until you submit."""

_TEST_LINES, _MESSAGE_CHARS, _BRIEF_MESSAGE_CHARS, _LINE_CHARS = 12, 1_200, 160, 160


def _source_lines(repository: Repository, edits: Edits, file: str, line: int, most: int) -> str:
    """Up to that line, and from no further back than its function's `def`."""
    lines = (
        lines_of(repository.text(file, edits))[:line][-most:] if file in repository.names else []
    )
    starts = [
        at for at, text in enumerate(lines) if text.lstrip().startswith(("def ", "async def "))
    ]
    own = "\n".join(text.rstrip()[:_LINE_CHARS] for text in lines[max(starts, default=0) :])
    return textwrap.dedent(own)


def failing_line(repository: Repository, edits: Edits, failure: Failure) -> str:
    if failure.example or not failure.frames:
        return failure.example[:_LINE_CHARS]
    file, line, _ = failure.frames[0]
    return _source_lines(repository, edits, file, line, 1)


def brief_output(repository: Repository, edits: Edits, failure: Failure) -> str:
    """The test's line and the error's start. It is short, since each rollout repeats it."""
    message = textwrap.shorten(failure.message, _BRIEF_MESSAGE_CHARS, placeholder=" ...")
    return "\n".join(filter(None, [failing_line(repository, edits, failure), message]))


def full_output(repository: Repository, edits: Edits, failure: Failure) -> str:
    parts = [f">>> {failure.example:.{_MESSAGE_CHARS}}"] if failure.example else []
    for at, (file, line, name) in enumerate(failure.frames):
        most = _TEST_LINES if at == 0 and not failure.example else 1
        code = _source_lines(repository, edits, file, line, most)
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
