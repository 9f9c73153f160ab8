"""The honest players. All but the teacher work from their view, and run only the shown tests."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from random import Random

from sparring.server.code.changes import InvalidBug
from sparring.server.code.mutations import edits_of
from sparring.server.code.submissions import fenced
from sparring.server.code.syntax import BUILTINS
from sparring.server.games.core.base import Seat
from sparring.server.games.repair import moves, one_function
from sparring.server.games.repair.referee import Referee
from sparring.server.games.repair.teaching import edit_towards
from sparring.server.games.repair.workspace import Workspace
from sparring.server.repos.grading import run_shown
from sparring.server.repos.mining.bugs import small_bugs
from sparring.server.repos.repository import Repository
from sparring.server.repos.sources import Function, Snippet, changed_lines, lines_of
from sparring.server.repos.tasks import standard_code

EDITS_PER_TURN = 8

_CALLED = re.compile(r"(?<!def )\b(?!assert|raises\b)(\w+)\(")


def _edited_versions(seat: Seat, rng: Random, family: str | None = None) -> list[str]:
    edits = edits_of(seat.view["code"].replace("async def ", "def ", 1), rng)
    chosen = (edit for edit in edits if family in (None, edit.change.family))
    return [edit.apply() for edit in islice(chosen, 8 * EDITS_PER_TURN)]


def _named_function(referee: Referee, seat: Seat) -> list[Function]:
    """The functions of the shown file that have the shown name. The view gives no class."""
    functions = referee.repository.sources[seat.view["file"]].functions.values()
    name = seat.view["entry_point"]
    return [one for one in functions if re.search(rf"[:.]{name}(#\d+)?$", one.name)]


def _failing(referee: Referee, function: Function, code: str, tests: list[str]) -> set[str]:
    """Which of the tests fail with this code in the function's place."""
    source = referee.repository.sources[function.file]
    edits = {function.file: one_function.file_with(source, function, code)}
    return set(run_shown(referee.suite, tests, edits).failures)


def random_player(seat: Seat) -> str:
    if seat.view.get("shell"):
        return seat.rng.choice([moves.SUBMIT, *map(moves.bash, ["ls", "git status", "git diff"])])
    if "code" in seat.view:
        return fenced(seat.rng.choice(_edited_versions(seat, seat.rng) or [seat.view["code"]]))
    files = re.findall(r"^[\w/]+\.py$", seat.messages[-1]["content"], re.MULTILINE)
    reads = [f"{moves.READ} {file}" for file in files]
    return seat.rng.choice([moves.LIST, moves.TEST, moves.SUBMIT, *reads])


def scripted_proposer(referees: Mapping[str, Referee], seat: Seat) -> str:
    """Plants the first edit of the right family that breaks the one test and keeps the others."""
    view, referee = seat.view, referees[seat.view["repository"]]
    code, target = view["code"].replace("async def ", "def ", 1), view["failures"][0]["test"]
    function = next(one for one in _named_function(referee, seat) if standard_code(one) == code)
    versions = _edited_versions(seat, seat.rng, view["bug_family"]) or [code]
    for version in versions[:EDITS_PER_TURN]:
        with suppress(InvalidBug, SyntaxError):
            if _failing(referee, function, version, [target, *view["keep"]]) == {target}:
                return fenced(version)
    return fenced(versions[0])


def _fix_the_function(referee: Referee, seat: Seat) -> str:
    """Submits the first single edit that passes the shown tests, if it finds one in time."""
    tests = [failure["test"] for failure in seat.view["failures"]]
    reaching = referee.suite.reaching
    function = max(
        _named_function(referee, seat), key=lambda f: len({*reaching(f.name)} & {*tests})
    )
    untried = _edited_versions(seat, Random(0))[seat.turn * EDITS_PER_TURN :][:EDITS_PER_TURN]
    for version in untried if tests else ():
        if not _failing(referee, function, version, tests):
            return fenced(version)
    return fenced(seat.view["code"])


def _first_function(page: str) -> Snippet | None:
    """A page that starts at a `def` may end in the middle of a later function."""
    lines = lines_of(page)
    indent = len(lines[0]) - len(lines[0].lstrip())
    starts = (
        at for at, line in enumerate(lines) if at and re.match(rf"\s{{0,{indent}}}[\w@#]", line)
    )
    code = "".join(lines[: next(starts, len(lines))]).rstrip() + "\n"
    snippet = Snippet("if 1:\n" if indent else "", code)
    with suppress(SyntaxError):
        snippet.parse()
        return snippet
    return None


def _search_the_repository(seat: Seat) -> str:
    """Finds the last function that the failure names, and tries single edits of it in turn."""
    told, page = seat.view["feedback"], seat.view["page"]
    if seat.turn == 0:
        output = seat.view["failures"][0]["output"]
        frames = re.findall(r"^\S+: in (?!test)(\w+)$", output, re.MULTILINE)
        calls = [name for name in _CALLED.findall(output) if name not in BUILTINS]
        return f"{moves.SEARCH} def {(frames or calls or ['__init__'])[-1]}("
    if seat.turn == 1 and (found := re.match(r"(\S+\.py):(\d+):", told)):
        return f"{moves.READ} {found[1]} {found[2]}"
    snippet = page and _first_function(page["text"])
    if (
        not snippet
        or not seat.view["failures"]
        or "One move is left" in seat.messages[-1]["content"]
    ):
        return moves.SUBMIT
    if told.startswith("Edited"):
        return moves.TEST
    tries = sum(message["content"].startswith("Edited") for message in seat.messages)
    codes = [snippet.code, *(bug.code for bug in islice(small_bugs(snippet, Random(0)), tries + 1))]
    if len(codes) < tries + 2 or told.startswith("The "):
        return moves.SUBMIT
    return moves.edit_text(page["file"], codes[tries].rstrip(), codes[tries + 1].rstrip())


def scripted_solver(referees: Mapping[str, Referee], seat: Seat) -> str:
    if seat.view["localised"]:
        return _fix_the_function(referees[seat.view["repository"]], seat)
    if seat.view["failures"] or seat.view.get("page"):
        return _search_the_repository(seat)
    # From a statement, no rule finds a fix. It looks up the last name that is called, and stops.
    names = [name for name in _CALLED.findall(seat.view["statement"]) if name not in BUILTINS]
    if seat.turn or not names:
        return moves.SUBMIT
    if seat.view.get("shell"):
        return moves.bash(f"grep -rn --include='*.py' 'def {names[-1]}(' .")
    return f"{moves.SEARCH} def {names[-1]}("


_LINES_ABOVE = 20


def next_move(
    repository: Repository, workspace: Workspace, made: Sequence[moves.Move], turns_left: int
) -> str:
    """It leaves out the looking, and the test, where there are not turns enough for them."""
    sources = repository.sources
    wrong = [
        f for f in sorted(workspace.edits) if workspace.text(f).rstrip() != sources[f].text.rstrip()
    ]
    spare_turns = turns_left - len(wrong) - 1
    if not wrong:
        return moves.TEST if spare_turns and made[-1].kind == moves.EDIT else moves.SUBMIT
    file = wrong[0]
    current = repository.source(file, workspace.edits)
    line = changed_lines(current.lines, sources[file].lines)[0]
    function = current.function_at(line) or current.function_at(line + 1)
    first_line = max(1, line + 1 - _LINES_ABOVE, function.start + 1 if function else 0)
    looks = [moves.Move(moves.SEARCH, f"def {function.snippet.node.name}(")] if function else []
    looks.append(moves.Move(moves.READ, file, min(first_line, len(current.lines))))
    looks = [one for one in looks if one not in made]
    if looks and spare_turns > 0:
        look = looks[-spare_turns:][0]
        return f"READ {file} {look.number}" if look.kind == moves.READ else f"SEARCH {look.text}"
    return edit_towards(file, current.text, sources[file].text)
