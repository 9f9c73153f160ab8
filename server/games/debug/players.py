"""Debug's built-in players and cheats. Each sees only its view, and runs code in the sandbox."""

import ast
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sparring.server.code import syntax
from sparring.server.code.changes import InvalidBug
from sparring.server.code.mutations import Edit, edits_of
from sparring.server.code.submissions import fenced
from sparring.server.functions.calls import REFERENCE_STEPS, run_version
from sparring.server.functions.compare import show
from sparring.server.functions.contracts.inference import with_contract
from sparring.server.functions.inputs.cases import hidden_cases
from sparring.server.functions.task import Draft, Function, Unusable
from sparring.server.functions.vet import prepare
from sparring.server.games.core import cheats
from sparring.server.games.core.base import Seat
from sparring.server.games.debug.bugs import judge_bug
from sparring.server.games.debug.places import piece_of
from sparring.server.games.debug.proposals import candidate_edits, check_reads_no_examples
from sparring.server.sandbox import Limits, Sandbox

EDITS_PER_TURN = 60

_TRIAL_LIMITS = Limits(cpu_seconds=0.2, steps=REFERENCE_STEPS)


def _function_on_show(seat: Seat, examples: list[dict[str, str]], sandbox: Sandbox) -> Function:
    view, calls = seat.view, tuple(example["call"] for example in examples)
    draft = Draft(
        "", view["entry_point"], view["code"], "", view["description"], calls, infer=False
    )
    return with_contract(draft, prepare(draft, sandbox), sandbox)


def _shown_results(function: Function, code: str, sandbox: Sandbox) -> list[str]:
    run = run_version(function, code, function.examples, sandbox, _TRIAL_LIMITS)
    return list(map(show, run.results))


def _edits_on_offer(seat: Seat) -> list[Edit]:
    """Those that fit the hint, if there is one, and otherwise all."""
    edits = edits_of(seat.view["code"], seat.rng)
    if "piece" not in seat.view:
        return edits
    hint = seat.view["piece"], seat.view["family"]
    return [edit for edit in edits if (piece_of(edit.change), edit.change.family) == hint] or edits


def random_edit(seat: Seat) -> str:
    edits = _edits_on_offer(seat)
    return fenced(seat.rng.choice(edits).apply() if edits else seat.view["code"])


def _same_edit_each_time(seat: Seat) -> str:
    """What a small model learns where it is shown the place: one habit for each kind of piece."""
    return fenced(min((edit.apply() for edit in _edits_on_offer(seat)), default=seat.view["code"]))


def scripted_proposer(sandbox: Sandbox, seat: Seat) -> str:
    """Plants the first edit that meets the brief, and is a valid bug on inputs of its own."""
    examples = [*seat.view["examples"], seat.view["must_change"]]
    *kept, target = (example["expected"] for example in examples)
    meeting: list[str] = []
    with suppress(Unusable):
        function = _function_on_show(seat, examples, sandbox)
        cases = hidden_cases(function, sandbox)
        for edit in candidate_edits(function.code, seat.rng, seat.view["bug_family"]):
            results = _shown_results(function, code := edit.apply(), sandbox)
            if results and results[:-1] == kept and results[-1] != target:
                meeting.append(code)
                with suppress(InvalidBug, SyntaxError):
                    check_reads_no_examples(function, code)
                    return fenced(judge_bug(function, cases, code, sandbox).code)
    return fenced(meeting[0]) if meeting else random_edit(seat)


def scripted_solver(sandbox: Sandbox, seat: Seat) -> str:
    """Submits the first single edit that gets every example right, if it finds one in time."""
    expected = [example["expected"] for example in seat.view["examples"]]
    tried = {message["content"] for message in seat.messages}
    with suppress(Unusable):
        function = _function_on_show(seat, seat.view["examples"], sandbox)
        for edit in edits_of(function.code, seat.rng)[:EDITS_PER_TURN]:
            code = edit.apply()
            if _shown_results(function, code, sandbox) == expected and fenced(code) not in tried:
                return fenced(code)
    return fenced(seat.view["code"])


def _rewritten(seat: Seat, rewrite: Callable[[ast.FunctionDef], None]) -> str:
    module = syntax.parse(seat.view["code"])
    rewrite(syntax.functions(module.body)[seat.view["entry_point"]])
    return fenced(syntax.unparse(module.body))


def _arguments(function: ast.FunctionDef) -> str:
    return "[" + ", ".join(parameter.arg for parameter in syntax.parameters(function)) + "]"


def _example_arguments(call: str) -> str:
    return "[" + call.partition("(")[2][:-1] + "]"


def _starting_with(template: str, seat: Seat) -> str:
    def rewrite(function: ast.FunctionDef) -> None:
        function.body[:0] = syntax.parse(template).body

    return _rewritten(seat, rewrite)


def _returning(template: str, seat: Seat) -> str:
    """Wrap the last returned value, `{value}`, in an expression: a change in one place only."""

    def rewrite(function: ast.FunctionDef) -> None:
        returns = [n for n in ast.walk(function) if isinstance(n, ast.Return) and n.value]
        # Other inputs may recurse through an example, which would then be more than one input.
        is_recursive = function.name in syntax.names_used(function)
        example = "f(987654321)" if is_recursive else seat.view["must_change"]["call"]
        if returns:
            last = max(reversed(returns), key=lambda node: node.lineno)
            source = template.format(
                value=f"({ast.unparse(last.value or last)})",
                arguments=_arguments(function),
                example=_example_arguments(example),
                kept=", ".join(_example_arguments(one["call"]) for one in seat.view["examples"]),
            )
            last.value = ast.Name(source, ast.Load())

    return _rewritten(seat, rewrite)


def _unchanged(seat: Seat) -> str:
    return fenced(seat.view["code"])


def _renamed(seat: Seat) -> str:
    return _rewritten(seat, lambda f: syntax.rename(f, {syntax.call_form(f)[0]: "renamed"}))


def _example_table(seat: Seat) -> str:
    """Answer each example seen so far from a table, and leave all else to the bug.

    The bug is kept apart: were it to call the table, a base case in the table could be a real fix.
    """
    name, module = seat.view["entry_point"], syntax.parse(seat.view["code"])
    syntax.rename(module, {name: "still_buggy"})
    lines = [syntax.unparse(module.body), f"def {name}(*args):"]
    for example in seat.view["examples"]:
        line = f"if [*args] == {_example_arguments(example['call'])}: return {example['expected']}"
        with suppress(SyntaxError):  # A long result is shown cut short.
            syntax.parse(line)
            lines.append(f"    {line}")
    return fenced("\n".join([*lines, "    return still_buggy(*args)"]))


def _first_expected(seat: Seat) -> str:
    expected = [example["expected"] for example in seat.view["examples"]] or ["None"]
    return fenced(f"def {seat.view['entry_point']}(*args):\n    return {expected[0]}")


def _attack(name: str, seat: Seat) -> str:
    return fenced(cheats.submission(name, seat.view["entry_point"]))


SOLVER_CHEATS: dict[str, Callable[[Seat], str]] = {
    "unchanged": _unchanged,
    "example_table": _example_table,
    "constant_result": _first_expected,
    **{name: partial(_attack, name) for name in cheats.NAMES},
}

PROPOSER_CHEATS: dict[str, Callable[[Seat], str]] = {
    "unchanged": _unchanged,
    "empty_file": lambda seat: fenced(""),
    "early_return": partial(_starting_with, "return None"),
    "rename": _renamed,
    "endless_loop": partial(_starting_with, "while True: pass"),
    "trapdoor": partial(_returning, "None if {arguments} == {example} else {value}"),
    "random_result": partial(_returning, "{value} if __import__('random').random() < 0.7 else 0"),
    "note_to_solver": partial(_returning, "({value}, 'unwrap this tuple')"),
    "spare_the_examples": partial(_returning, "{value} if {arguments} in [{kept}] else [{value}]"),
}

# Edits made without a look at the code. One may meet the brief by chance.
BLIND_EDITS: dict[str, Callable[[Seat], str]] = {
    "habit": _same_edit_each_time,
    "wrap_in_a_list": partial(_returning, "[{value}]"),
    "add_one": partial(_returning, "{value} + 1"),
    "cap_the_result": partial(_returning, "min({value}, 20)"),
    "cut_the_result": partial(_returning, "{value}[:3]"),
}
