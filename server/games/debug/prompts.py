"""All that debug says to a model. Every token costs time in each rollout, so it says little."""

import ast

from sparring.server.code import syntax
from sparring.server.code.changes import FAMILY_HINTS
from sparring.server.code.submissions import fenced
from sparring.server.functions.compare import show
from sparring.server.functions.task import Case, Function
from sparring.server.sandbox import Raised, Stopped

PROPOSER = (
    "Add one small logical bug, in one place, with no new condition, statement, name or text, and "
    "at most one new constant. It must change 1 result in 20 or more, and not make most of them "
    "errors, None or alike. The results marked Keep must stay, and the one marked Break must "
    "change. An invalid bug ends the episode. Reply with the whole function."
)
SOLVER = "Fix the bug. Reply with the whole function."
WRITER = "Write the function. Reply with only a code block."

Example = dict[str, str]


def _behaviour(result: object) -> str:
    if isinstance(result, Stopped):
        return result.reason
    return f"{'raises' if isinstance(result, Raised) else 'returns'} {show(result)}"


def example(function: Function, case: Case, result: object) -> Example:
    return {
        "call": function.call_text(case.arguments),
        "got": _behaviour(result),
        "expected": show(case.expected),
    }


def failing_line(example: Example) -> str:
    return f"{example['call']} {example['got']}, expected {example['expected']}"


def expected_line(example: Example) -> str:
    return f"{example['call']} should return {example['expected']}"


def signature_of(code: str, entry_point: str) -> str:
    function = syntax.functions(syntax.parse(code).body)[entry_point]
    function.body, function.decorator_list = [ast.Expr(ast.Constant(...))], []
    return syntax.unparse([function])


def opening(description: str, code: str, notes: list[str]) -> str:
    return "\n".join(filter(None, [description, fenced(code), *notes]))


def for_proposer(
    function: Function, examples: list[Example], family: str | None, target: Example | None = None
) -> str:
    notes = [f"Keep: {example['call']} {example['got']}" for example in examples]
    notes += [f"Break: {target['call']} {target['got']}"] if target else []
    return opening(
        function.description, function.code, [*notes, FAMILY_HINTS.get(family or "", "")]
    )


def still_wrong(examples: list[Example]) -> str:
    if not examples:
        return "Still wrong, on inputs that stay hidden."
    return "\n".join(["Still wrong:", *map(failing_line, examples)])


def expected_form(problem: str, entry_point: str) -> str:
    return f"{problem} Reply with the whole of `{entry_point}` in a Python code block."
