"""The moves that make a known change: the teacher's, after it has looked, and the cheats'."""

import re
import shlex
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import pairwise

from more_itertools import constrained_batches, unique_everseen

from sparring.messages import MAX_REPLY_CHARS
from sparring.server.code import syntax
from sparring.server.games.repair import moves
from sparring.server.repos.history.changed_lines import text_of
from sparring.server.repos.patches import as_patch
from sparring.server.repos.problems import Problem
from sparring.server.repos.repository import Repository
from sparring.server.repos.scope import python_text
from sparring.server.repos.sources import changed_lines, lines_of
from sparring.server.repos.trees import Changes, Files

_END, _MAX_PATCH_CHARS = "END_OF_PATCH", MAX_REPLY_CHARS // 2
_MARGIN_LINES, _MAX_READ_LINES, _MAX_PLACES = 10, 80, 3
_DEFINITION = re.compile(r"\s*(?:async )?((?:def|class) \w+)")

# The old lines from the first number up to the second become the new from the third to the fourth.
Stretch = tuple[int, int, int, int]


def _stretches(old: list[str], new: list[str]) -> list[Stretch]:
    start, old_end, new_end = changed_lines(old, new)
    matcher = SequenceMatcher(None, old[start:old_end], new[start:new_end], autojunk=False)
    found = (places for kind, *places in matcher.get_opcodes() if kind != "equal")
    return [(start + a, start + b, start + c, start + d) for a, b, c, d in found]


def _places(problem: Problem) -> Iterator[tuple[str, int, int, str]]:
    """Each file and span of lines to read, with the heading of the definition that holds it."""
    for name in problem.fix:
        old, new = (lines_of(text_of(f, name)) for f in (problem.files, problem.fixed_files))
        read_to = 0
        for start, end, _, _ in _stretches(old, new) if old else ():
            if end >= read_to:
                first = max(start - _MARGIN_LINES, 0)
                read_to = min(end + 2 * _MARGIN_LINES, first + _MAX_READ_LINES, len(old))
                above = filter(None, map(_DEFINITION.match, reversed(old[: start + 1])))
                yield name, first + 1, read_to, next((found[1] for found in above), "")


def applying(files: Files, changes: Changes) -> list[str]:
    """Commands, each of which fits in a reply."""
    patches, removed = [], []
    for name, data in changes.items():
        patch = as_patch(files, {name: data})
        # A patch quotes each line that it removes, so a long file is written anew.
        if len(patch) > _MAX_PATCH_CHARS and name in files and len(data or b"") < len(patch) / 2:
            removed.append(name)
            patch = "" if data is None else as_patch({}, {name: data})
        patches.append(patch)
    batches = constrained_batches(filter(None, patches), _MAX_PATCH_CHARS, strict=False)
    applies = [f"git apply --whitespace=nowarn <<'{_END}'\n{''.join(b)}{_END}" for b in batches]
    return [shlex.join(["rm", "--", *removed]), *applies] if removed else applies


def commands(problem: Problem, turns: int) -> list[str]:
    """It finds and reads the code, applies the fix, and runs tests, as far as the turns allow."""
    places = list(_places(problem))[:_MAX_PLACES]
    roots = shlex.join(root for root in problem.scope.roots if _exists(problem.files, root))
    searches = [f"grep -rnw {shlex.quote(heading)} {roots}" for *_, heading in places if heading]
    reads = [f"sed -n {first},{last}p {shlex.quote(name)}" for name, first, last, _ in places]
    applies = applying(problem.files, problem.fix)
    tests = unique_everseen(test.partition("::")[0] for test in problem.task.failing)
    runs = [
        f"python -m pytest -q {shlex.quote(file)} | tail -n 15"
        for file in tests
        if file in problem.files
    ]
    spare = max(turns - len(applies), 0)
    looks = [*searches[:1], *reads][-spare:] if spare else []
    return [*looks, *applies, *runs[: min(spare - len(looks), 1)]]


def _exists(files: Files, path: str) -> bool:
    return any(f"{name}/".startswith(f"{path}/") for name in files)


def readings(problem: Problem) -> list[str]:
    """The same looks, with the edit tools."""
    places = list(_places(problem))[:_MAX_PLACES]
    searches = [f"{moves.SEARCH} {heading}" for *_, heading in places if heading]
    return [*searches[:1], *(f"{moves.READ} {name} {first}" for name, first, _, _ in places)]


def edit_towards(file: str, text: str, wanted: str) -> str:
    """One edit, with just enough lines around the change to say where it is."""
    old, new = lines_of(text), lines_of(wanted)
    start, old_end, new_end = changed_lines(old, new)
    for margin in range(len(old) + 1):
        first = max(start - margin, 0)
        before = "".join(old[first : old_end + margin]).removesuffix("\n")
        after = "".join(new[first : new_end + margin]).removesuffix("\n")
        if before.strip() and after.strip() and text.find(before) == text.rfind(before):
            break
    return moves.edit_text(file, before, after)


def _parses(name: str, text: str) -> bool:
    try:
        return not name.endswith(".py") or bool(syntax.parse(text))
    except (SyntaxError, ValueError):
        return False


def _steps(name: str, text: str, wanted: str, most: int) -> list[str]:
    """The file's text after each edit. Near changes share one, and each must leave valid code."""
    old, new = lines_of(text), lines_of(wanted)
    stretches = _stretches(old, new)
    gaps = {at: after[0] - one[1] for at, (one, after) in enumerate(pairwise(stretches))}
    texts = {
        at: "".join(new[: stretches[at][3]] + old[stretches[at][1] :])
        for at in sorted(gaps, key=gaps.__getitem__, reverse=True)[: most - 1]
        if gaps[at] > _MARGIN_LINES
    }
    return [*(texts[at] for at in sorted(texts) if _parses(name, texts[at])), wanted]


def edits(repository: Repository, changes: Changes, turns: int) -> list[str]:
    """No tool removes a file, so one is emptied instead."""
    found = []
    for name, data in changes.items():
        text, wanted = repository.text(name, {}), python_text(data or b"")
        for step in _steps(name, text, wanted, max(turns // len(changes), 1)):
            found.append(edit_towards(name, text, step))
            text = step
    return found
