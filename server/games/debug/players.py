"""The honest players. Each works from its seat's view, and runs code only in the sandbox."""

from contextlib import suppress

from sparring.server.functions.cases import REFERENCE_STEPS, hidden_cases
from sparring.server.functions.compare import show
from sparring.server.functions.task import Draft, Function, Unusable
from sparring.server.functions.vet import prepare
from sparring.server.games.base import Seat
from sparring.server.games.debug.bugs import plant_bug
from sparring.server.games.debug.mutations import edits_of
from sparring.server.games.programs import fenced
from sparring.server.sandbox import Limits, Sandbox

EDITS_PER_TURN = 60

_TRIAL_LIMITS = Limits(cpu_seconds=0.2, steps=REFERENCE_STEPS)


def _function_on_show(seat: Seat, sandbox: Sandbox) -> Function:
    view = seat.view
    calls = tuple(example["call"] for example in view["examples"])
    draft = Draft("", view["entry_point"], view["code"], "", view["description"], calls)
    return prepare(draft, sandbox)


def random_edit(seat: Seat) -> str:
    edits = edits_of(seat.view["code"], seat.rng)
    return fenced(seat.rng.choice(edits).apply() if edits else seat.view["code"])


def scripted_proposer(sandbox: Sandbox, seat: Seat) -> str:
    """Draws inputs of its own, and plants the first edit that is a valid bug on those."""
    with suppress(Unusable):
        function = _function_on_show(seat, sandbox)
        cases = hidden_cases(function, sandbox)
        if bug := plant_bug(function, cases, sandbox, seat.rng, seat.view["bug_family"]):
            return fenced(bug.code)
    return random_edit(seat)


def scripted_solver(sandbox: Sandbox, seat: Seat) -> str:
    """Submits the first single edit that gets every example right, if it finds one in time."""
    expected = [example["expected"] for example in seat.view["examples"]]
    tried = {message["content"] for message in seat.messages}
    with suppress(Unusable):
        function = _function_on_show(seat, sandbox)
        for edit in edits_of(function.code, seat.rng)[:EDITS_PER_TURN]:
            code = edit.apply()
            run = sandbox.run(code, function.entry_point, function.examples, _TRIAL_LIMITS)
            if list(map(show, run.results)) == expected and fenced(code) not in tried:
                return fenced(code)
    return fenced(seat.view["code"])
