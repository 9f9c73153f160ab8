"""The proposer's brief: some results to keep, and one to change.

They are chosen so that few edits meet the brief, and no edit that is made blindly often does. To
find one takes working out what it does to each of the calls.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from random import Random

from more_itertools import interleave_longest, map_reduce

from sparring.server.code.changes import InvalidBug, check_adds_no_condition, check_form
from sparring.server.code.mutations import Edit, argument_edits, edits_of
from sparring.server.functions.calls import REFERENCE_STEPS, run_version
from sparring.server.functions.compare import literal, show
from sparring.server.functions.task import Case, Function
from sparring.server.games.debug.bugs import Bug, judge_bug
from sparring.server.sandbox import Limits, Sandbox

KEPT_EXAMPLES = 3

_MAX_EDITS_TRIED, _MAX_RIVALS, _CHOICES = 120, 40, 24
_RIVAL_LIMITS = Limits(steps=REFERENCE_STEPS)
_SHORT_EXAMPLE_CHARS = 48
# These matter only to negative, large or long values, for a function whose other edits break all.
_LIMITERS = ("abs({})", "min({}, 9)", "max({}, 3)", "{}[:3]", "{}[-3:]", "{} % 10", "{} % 100")


@dataclass(frozen=True)
class Brief:
    """`keep` and `change` are positions among the hidden cases. `bug` proves that it can be met."""

    keep: list[int]
    change: int
    bug: Bug


def check_reads_no_examples(function: Function, code: str) -> None:
    check_adds_no_condition(function.code, check_form(function.code, code)[0])


def check_brief(function: Function, cases: list[Case], brief: Brief, bug: Bug) -> None:
    """Raises InvalidBug."""
    for at in set(brief.keep).intersection(bug.exposing):
        call, got = function.call_text(cases[at].arguments), show(bug.results[at])
        raise InvalidBug(f"{call} must stay as it is, and now gives {got}")
    if brief.change not in bug.exposing:
        raise InvalidBug(f"{function.call_text(cases[brief.change].arguments)} is still right")


def candidate_edits(code: str, rng: Random, family: str | None) -> Iterator[Edit]:
    edits = chain(edits_of(code, rng)[:_MAX_EDITS_TRIED], argument_edits(code, _LIMITERS, rng))
    return (edit for edit in edits if family in (None, edit.change.family))


def _showable(cases: list[Case], positions: list[int], rng: Random) -> list[int]:
    """Short ones with varied results, in a random order, and then the long ones."""
    sizes = {at: len(literal(cases[at].arguments) + show(cases[at].expected)) for at in positions}
    short = [at for at in positions if sizes[at] <= _SHORT_EXAMPLE_CHARS]
    by_result = map_reduce(rng.sample(short, len(short)), lambda at: show(cases[at].expected))
    longer = sorted(set(positions) - set(short), key=lambda at: (sizes[at], at))
    return [*interleave_longest(*by_result.values()), *longer]


def _broken_by_other_edits(
    function: Function, cases: list[Case], positions: list[int], sandbox: Sandbox, rng: Random
) -> list[set[int]]:
    """For each of many edits, which of these cases it gets wrong."""
    inputs, broken = [cases[at].arguments for at in positions], []
    for edit in islice(candidate_edits(function.code, rng, None), _MAX_RIVALS):
        run = run_version(function, edit.apply(), inputs, sandbox, _RIVAL_LIMITS)
        pairs = zip(positions, run.results, strict=False)
        broken.append({at for at, got in pairs if not function.agrees(cases[at].expected, got)})
    return broken


def _strictest(
    keepable: list[int], change: int, rivals: list[set[int]]
) -> tuple[int, list[int], int]:
    """The results to keep that leave the fewest edits standing, after the number that do."""
    standing, keep = [broken for broken in rivals if change in broken], list[int]()
    while len(keep) < min(KEPT_EXAMPLES, len(keepable)):
        felled = {at: sum(at in broken for broken in standing) for at in keepable if at not in keep}
        keep.append(max(felled, key=felled.__getitem__))
        standing = [broken for broken in standing if keep[-1] not in broken]
    return len(standing), keep, change


def draw_brief(
    function: Function, cases: list[Case], sandbox: Sandbox, rng: Random, family: str | None
) -> Brief | None:
    """None if no edit is a valid bug. Where none keeps three results, the brief keeps fewer."""
    best: Bug | None = None
    for edit in candidate_edits(function.code, rng, family):
        with suppress(InvalidBug, SyntaxError):
            check_reads_no_examples(function, code := edit.apply())
            bug = judge_bug(function, cases, code, sandbox)
            if family in (None, bug.family) and not (
                best and len(best.exposing) <= len(bug.exposing)
            ):
                best = bug
                if len(cases) - len(bug.exposing) >= KEPT_EXAMPLES:
                    break
    if best is None:
        return None
    right = sorted(set(range(len(cases))) - set(best.exposing))
    keepable = _showable(cases, right, rng)[:_CHOICES]
    breakable = _showable(cases, best.exposing, rng)[: _CHOICES // 2]
    rivals = _broken_by_other_edits(function, cases, keepable + breakable, sandbox, rng)
    briefs = [_strictest(keepable, change, rivals) for change in breakable]
    _, keep, change = min(briefs, key=lambda brief: brief[0])
    return Brief(keep, change, best)
