"""The honest players. Each works from its seat's view, and runs code only in the sandbox."""

from contextlib import suppress

from sparring.server.code.mutations import edits_of
from sparring.server.code.submissions import fenced
from sparring.server.functions.calls import REFERENCE_STEPS, run_version
from sparring.server.functions.compare import show
from sparring.server.functions.contracts.inference import with_contract
from sparring.server.functions.inputs.cases import hidden_cases
from sparring.server.functions.task import Draft, Function, Unusable
from sparring.server.functions.vet import prepare
from sparring.server.games.core.base import Seat
from sparring.server.games.debug.bugs import InvalidBug, judge_bug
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


def random_edit(seat: Seat) -> str:
    edits = edits_of(seat.view["code"], seat.rng)
    return fenced(seat.rng.choice(edits).apply() if edits else seat.view["code"])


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
