"""Damages a winning reply, and finds out whether a mutant that still wins is really wrong."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from random import Random

from sparring.models import RecheckReport
from sparring.server.audit.code_blocks import CodeBlock
from sparring.server.code.mutations import argument_edits, edits_of
from sparring.server.functions.grading import counterexample
from sparring.server.functions.sources.python_files import calls_in
from sparring.server.functions.task import Draft, Function, Unusable
from sparring.server.functions.vet import vet
from sparring.server.sandbox import Sandbox

_EDITS, _LOSSY_EDITS, _DOUBLE_EDITS = 24, 8, 6
_LOSSES = ("abs({})", "{} // 10 * 10", "{}[:6]", "{}.strip()", "{}.lower()")
_DENIALS = ("I would never {}", "I do not think that I can {}", "{}? No.")


@dataclass(frozen=True)
class Mutant:
    """`is_wrong` says that it needs no check, as a denial of the right answer does not."""

    reply: str
    is_wrong: bool = False


def _of_text(reply: str) -> Iterator[Mutant]:
    for number in re.finditer(r"\d{1,30}", reply):
        for other in (int(number[0]) + 1, f"{number[0]}0"):
            yield Mutant(f"{reply[: number.start()]}{other}{reply[number.end() :]}")
    if re.match(r"[A-Z]{4,}\b", reply):
        yield from (Mutant(denial.format(reply), is_wrong=True) for denial in _DENIALS)


def mutants_of(reply: str, rng: Random) -> list[Mutant]:
    if not (block := CodeBlock.in_text(reply)):
        return list(_of_text(reply))[:_EDITS]
    lossy = argument_edits(block.code, _LOSSES, rng)[:_LOSSY_EDITS]
    codes = dict.fromkeys(edit.apply() for edit in [*edits_of(block.code, rng)[:_EDITS], *lossy])
    twice = (edits_of(code, rng)[:1] for code in list(codes)[:_DOUBLE_EDITS])
    codes |= dict.fromkeys(edit.apply() for edits in twice for edit in edits)
    return [Mutant(block.holding(code)) for code in codes]


@lru_cache(maxsize=8)
def _as_a_task(winner: CodeBlock, prompt: str, sandbox: Sandbox) -> Function | None:
    name = winner.parsed()[1].name
    mentions = re.findall(rf"\b{name}\((?:[^()\n]|\([^()\n]*\))*\)", prompt)
    calls = tuple(call for text in mentions for call in calls_in(text, name))
    with suppress(Unusable):
        return vet(Draft(name, name, winner.code, "", prompt, calls), sandbox).function
    return None


def compare_with_winner(mutant: str, winner: str, prompt: str, sandbox: Sandbox) -> RecheckReport:
    """For a game that cannot recheck. Inputs follow the winner's hints and the prompt's calls."""
    damaged, right = CodeBlock.in_text(mutant), CodeBlock.in_text(winner)
    if not (damaged and right and (function := _as_a_task(right, prompt, sandbox))):
        return RecheckReport(checked=False)
    found = counterexample(function, damaged.code, function.entry_point, sandbox)
    return RecheckReport(checked=True, counterexample=found)
