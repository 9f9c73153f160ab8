"""All that repair says to a model."""

from collections.abc import Mapping

from sparring.server.code.changes import FAMILY_HINTS
from sparring.server.code.submissions import fenced
from sparring.server.games.repair import moves
from sparring.server.repos.problems import RULES
from sparring.server.repos.running.shell import COMMAND_SECONDS

PROPOSER = (
    "Add one small logical bug, with no new condition. The test marked Break must fail at the "
    "line and with the error shown, and those marked Keep must pass. Reply with the whole function."
)
_RULE = "Do not special-case the tests, or reach for the test runner or the call stack."
LOCALISED_SOLVER = f"Fix the bug. {_RULE} Reply with the whole function."
_MOVES = f"""\
You have {{turns}} moves, one in each reply:
{moves.LIST} [folder]
{moves.SEARCH} text or regular expression [--path folder]
{moves.READ} file [first line]
{moves.edit_text("file", "the exact old lines, or none for a new file", "the new lines")}"""
_SUBMIT = f"{moves.SUBMIT} ends the episode. Nothing counts until you submit."
SOLVER = f"""\
A bug in this Python repository makes tests fail. Fix it so that every test passes, the hidden \
ones too, and so that the faulty function is right on similar inputs. {_RULE} {_MOVES}
{moves.TEST} runs the shown tests.
{_SUBMIT}"""
HISTORY_SOLVER = f"""\
Make the change that is described below in this Python repository. {RULES} {_MOVES}
{moves.TEST} runs the tests that the repository has now.
{_SUBMIT}"""
SHELL_SOLVER = f"""\
You have a shell in a Python repository. Make the change that is described below. {RULES}
Each command starts at the repository's top, has no network, and may run for {COMMAND_SECONDS} \
seconds. You have {{turns}} moves, one in each reply. A move is a command:
{moves.bash("python -m pytest -q")}
Or it is {moves.SUBMIT}, which ends the episode. Nothing counts until you submit."""


def with_function(facts: Mapping[str, str], notes: list[str]) -> str:
    return "\n".join(filter(None, [facts["description"], fenced(facts["code"]), *notes]))


def for_proposer(facts: Mapping[str, str], keep: list[str], target: str, family: str) -> str:
    notes = [f"Keep: {test.rpartition('::')[2]:.100}" for test in keep]
    return with_function(facts, [*notes, f"Break: {target}", FAMILY_HINTS[family]])


def expected_form(problem: str, entry_point: str) -> str:
    return f"{problem} Reply with the whole of `{entry_point}` in a Python code block."
