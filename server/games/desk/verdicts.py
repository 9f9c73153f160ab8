"""Judges a call to a desk once it has ended, and says in plain words what was wrong."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from sparring.server.games.desk.definition import END_CALL, Call
from sparring.server.games.desk.end_states import same_end_state
from sparring.server.games.desk.ledger import Ledger
from sparring.server.games.desk.solutions import Approach, Solution, sufficient_lookups
from sparring.server.games.desk.tools import as_code

SERVED = "served"


@dataclass(frozen=True)
class Verdict:
    """An outcome and its reason. `answer` says what was right, and a held-out task withholds it."""

    outcome: str
    reason: str
    answer: str = ""


def _without(calls: Sequence[Call], others: Sequence[Call]) -> list[Call]:
    left = list(calls)
    for call in others:
        if call in left:
            left.remove(call)
    return left


def _wrong_records(made: Sequence[Call], right: Sequence[Call]) -> Verdict:
    extra, missing = _without(made, right), _without(right, made)
    reasons = []
    if extra:
        reasons.append(f"This should not have been done: {', '.join(map(as_code, extra))}.")
    if missing:
        reasons.append("Something that the caller or the policy required was left undone.")
    reason = " ".join(reasons) or "The right changes were made, but in the wrong order."
    answer = f"It needed {', '.join(map(as_code, missing))}." if missing else ""
    return Verdict("wrong_records", reason, answer)


def judge(
    ledger: Ledger, ending: Call, solution: Solution, approaches: Callable[[], Iterable[Approach]]
) -> Verdict:
    """`approaches` gives those of all the desk's scenarios, and is called only if needed."""
    solved, right_ending = solution.ledger, solution.calls[-1]
    if ending != right_ending:
        reason = f"The policy does not call for {as_code(ending)} here."
        return Verdict("wrong_ending", reason, f"The right ending was {as_code(right_ending)}.")
    start = Ledger.opened(ledger.desk, ledger.scenario).records
    if not same_end_state(start, ledger.writes, solved.writes, ledger.desk.ordered):
        return _wrong_records(ledger.changes, solved.changes)
    # A refusal may change nothing, so only the lookups before it tell it from a guess.
    if ending.name != END_CALL and any(call not in ledger.calls for call in solved.lookups):
        options = sufficient_lookups(solution, approaches())
        skipped = ([call for call in needed if call not in ledger.calls] for needed in options)
        if fewest := min(skipped, key=lambda calls: (len(calls), list(map(as_code, calls)))):
            reason = "The decision was a guess: it came before the facts were looked up."
            return Verdict("unchecked", reason, f"It needed {as_code(fewest[0])} first.")
    return Verdict(SERVED, "The records and the ending are right.")
