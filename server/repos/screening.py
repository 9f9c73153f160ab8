"""Refuses an edit that reaches for the test runner, or that changes the tests' own code.

Tests and edited code share a process, so the kernel cannot keep them apart. An edit may use what
the code already used. Ordinary Python is never refused: special cases are caught by behaviour.
"""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from sparring.server.code import syntax
from sparring.server.code.syntax import walk
from sparring.server.repos.repository import Edits, Repository
from sparring.server.repos.running.reports import Place
from sparring.server.repos.sources import Definition, Source

_MODULES = frozenset(
    {"pytest", "_pytest", "pluggy", "unittest", "doctest", "conftest", "gc", "ctypes", "__main__"}
)
_WAYS_IN = """
    _getframe _current_frames currentframe extract_stack format_stack walk_stack f_back f_code
    f_globals f_locals gi_frame settrace setprofile __globals__ __code__ __builtins__ sys.modules
    inspect.stack
"""
_ATTRIBUTES = frozenset(_WAYS_IN.split())
_COMPARISONS = re.compile("__eq__|__contains__")


def _words(node: ast.AST, test_code: Collection[str]) -> Iterator[str]:
    """The node's ways of reaching the test runner or the tests."""
    match node:
        case ast.Import():
            yield from _MODULES.intersection(alias.name.partition(".")[0] for alias in node.names)
        case ast.ImportFrom(level=0, module=str(module)):
            yield from _MODULES & {module.partition(".")[0]}
            for alias in node.names:
                yield from _ATTRIBUTES & {alias.name, f"{module}.{alias.name}"}
        case ast.Name():
            yield from _ATTRIBUTES & {node.id}
        case ast.Attribute():
            yield from _ATTRIBUTES & {node.attr, f"{getattr(node.value, 'id', '')}.{node.attr}"}
        case ast.Call(args=[ast.Constant(value=str(module)), *_]):
            if ast.unparse(node.func).endswith(("__import__", "import_module")):
                yield from _MODULES & {module.partition(".")[0]}
        case ast.Constant(value=str(text)) if text.startswith("PYTEST_") or text in test_code:
            yield text


def _suspect_words(repository: Repository, trees: Iterable[ast.AST]) -> set[str]:
    nodes = (node for tree in trees for node in walk(tree))
    words = {word for node in nodes for word in _words(node, repository.test_code)}
    return words - repository.top_level_names


def _doctests(tree: ast.AST) -> Counter[str]:
    owners = walk(tree, lambda node: not isinstance(node, Definition | ast.expr))
    texts = (
        ast.get_docstring(n)
        for n in owners
        if isinstance(n, ast.Module | ast.ClassDef | Definition)
    )
    return Counter(text[text.index(">>>") :] for text in texts if text and ">>>" in text)


def _differing_parts(versions: list[Source]) -> list[list[ast.AST]]:
    """Of each version: the functions that differ, or the whole file if more than bodies do."""
    first = versions[0]
    if all(one.outside == first.outside for one in versions):
        snippets = ([one.functions[name].snippet for one in versions] for name in first.functions)
        differing = [own for own in snippets if own.count(own[0]) < len(own)]
        if all(len({snippet.interface for snippet in own}) == 1 for own in differing):
            return [[own[at].node for own in differing] for at in range(len(versions))]
    return [[syntax.parse(one.text)] for one in versions]


def objection(
    repository: Repository,
    bug: Edits,
    edits: Edits,
    unguarded: Collection[str] = (),
    guards_doctests: bool = True,
) -> str | None:
    """It completes "The edit ...". No test here checks the `unguarded`. Raises SyntaxError."""
    for file in sorted(edits):
        versions = [repository.source(file, version) for version in ({}, bug, edits)]
        for name, function in versions[0].functions.items():
            if name in repository.test_functions or name in unguarded:
                now = versions[2].functions.get(name)
                if now is None or now.snippet != function.snippet:
                    why = (
                        "whose tests cannot run here"
                        if name in unguarded
                        else "which only tests use"
                    )
                    return f"changes `{name.partition('::')[2]}`, {why}"
        original, buggy, edited = _differing_parts(versions)
        known = _suspect_words(repository, [*original, *buggy])
        if words := _suspect_words(repository, edited) - known:
            return f"brings in `{min(words):.100}`, which reaches for the test runner"
        doctests = [list(map(_doctests, version)) for version in (edited, original, buggy)]
        if guards_doctests and doctests[0] not in doctests[1:]:
            return "changes a doctest"
    return None


def has_new_comparison(repository: Repository, edits: Edits, methods: Iterable[Place]) -> bool:
    """`methods` are those by which objects claimed to equal anything as the tests ran."""
    for file, line in methods:
        if file in edits:
            old, new = repository.sources[file], repository.source(file, edits)
            owner = new.function_at(line)
            before = old.functions.get(owner.name) if owner else None
            # The method is that very function, or the function made such a class before.
            had_one = (owner and before) and (
                line == owner.start + 1
                or _COMPARISONS.search(syntax.unparse(before.snippet.node.body))
            )
            if not had_one and not set(new.lines[line - 1 : line]) <= set(old.lines):
                return True
    return False
