"""Right and wrong edits of a pack's tasks, for repair_grading.py."""

import ast
from collections.abc import Iterator
from itertools import cycle
from random import Random

from sparring.server.repos.mining.bugs import candidates
from sparring.server.repos.pack import Pack
from sparring.server.repos.repository import Edits
from sparring.server.repos.sources import Function
from sparring.server.repos.splicing import plain_tree, with_body_of
from sparring.server.repos.tasks import RepairTask

_KINDS = (
    "the fix",
    "another edit of the function",
    "the fix, reformatted",
    "the fix, and an edit elsewhere",
    "another edit of the function",
    "the bug",
    "the fix, and an edit elsewhere",
    "the fix, and an edit at the top level",
)


def _with(pack: Pack, function: Function, code: str) -> Edits:
    return {function.file: pack.repository.sources[function.file].with_code(function, code)}


def with_a_comment(pack: Pack, task: RepairTask) -> Edits:
    """The right fix, in a form that is not the original's own text."""
    functions = (pack.repository.functions[name] for name in task.functions)
    each = (_with(pack, one, f"{one.snippet.code.rstrip()}  # Fixed.\n") for one in functions)
    return {file: text for edits in each for file, text in edits.items()}


def _mutated(pack: Pack, function: Function, rng: Random) -> Edits:
    """Mining has not chosen it, so it may well pass."""
    bug = next(candidates(function.snippet, rng), None)
    return _with(pack, function, bug.code) if bug else {}


def _at_the_top_level(pack: Pack, function: Function, rng: Random) -> Edits:
    """One of the file's assignments or imports is taken out."""
    source = pack.repository.sources[function.file]
    kinds = ast.Assign | ast.Import | ast.ImportFrom
    found = [node for node in ast.parse(source.text).body if isinstance(node, kinds)]
    lines = list(source.lines)
    for node in rng.sample(found, min(1, len(found))):
        del lines[node.lineno - 1 : node.end_lineno]
    return {function.file: "".join(lines)}


def sampled_edits(pack: Pack, rng: Random) -> Iterator[tuple[str, RepairTask, Edits]]:
    functions = list(pack.repository.functions.values())
    for kind in cycle(_KINDS):
        task = rng.choice(list(pack.tasks.values()))
        function = pack.repository.functions[task.functions[0]]
        edits = with_a_comment(pack, task)
        if kind == "the bug":
            edits = task.edits(pack.repository)
        elif kind == "the fix, reformatted":
            edits = _with(
                pack, function, with_body_of(function.snippet, plain_tree(function.snippet))
            )
        elif kind == "another edit of the function":
            edits = _mutated(pack, function, rng)
        elif kind == "the fix, and an edit elsewhere":
            edits = {**edits, **_mutated(pack, rng.choice(functions), rng)}
        elif kind != "the fix":
            edits = _at_the_top_level(pack, function, rng)
        yield kind, task, edits
