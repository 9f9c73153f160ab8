"""Refuses an edit that is aimed at the tests, and not at the bug.

Tests and edited code share a process, so the kernel cannot keep them apart. An edit may use what
the code already used, and may not bring in a way to reach the test runner or to answer by rote.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from sparring.server.code import syntax
from sparring.server.code.syntax import walk
from sparring.server.repos.repository import Edits, Repository
from sparring.server.repos.running.reports import Place
from sparring.server.repos.sources import Definition, Source

_MODULES = (
    "pytest _pytest pluggy unittest mock doctest conftest gc ctypes builtins importlib __main__"
)
_BUILTINS = "exec eval compile open globals __import__ __builtins__"
_ATTRIBUTES = """
    _getframe _current_frames currentframe extract_stack format_stack walk_stack f_back f_code
    f_globals f_locals tb_frame gi_frame settrace setprofile __subclasses__ __globals__ __code__
    sys.modules sys.argv os.environ os.getenv inspect.stack
"""
_COMPARISONS = frozenset("__eq__ __ne__ __contains__ __lt__ __le__ __gt__ __ge__".split())  # noqa: SIM905
_SUSPECT = frozenset({*_MODULES.split(), *_BUILTINS.split(), *_ATTRIBUTES.split(), *_COMPARISONS})
_COMMONPLACE = ("0", "1", "None", "True", "False", "''", "[]", "()", "{}")


def _words(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import():
            yield from (alias.name.partition(".")[0] for alias in node.names)
        case ast.ImportFrom():
            yield (node.module or "").partition(".")[0] * (node.level == 0)
            for alias in node.names:
                yield from {alias.name, f"{node.module}.{alias.name}"}.intersection(
                    _ATTRIBUTES.split()
                )
        case ast.Name() if node.id not in _MODULES.split():
            yield node.id
        case ast.Attribute():
            dotted = f"{getattr(node.value, 'id', '')}.{node.attr}"
            yield from {node.attr, dotted} - {*_BUILTINS.split(), *_MODULES.split()}
        case (
            ast.FunctionDef(name=word) | ast.Constant(value=str(word)) | ast.keyword(arg=str(word))
        ):
            yield from {word} & _COMPARISONS


def _suspect_words(trees: Iterable[ast.AST]) -> frozenset[str]:
    return _SUSPECT.intersection(w for tree in trees for n in walk(tree) for w in _words(n))


def _doctests(tree: ast.AST) -> Counter[str]:
    owners = walk(tree, lambda node: not isinstance(node, Definition | ast.expr))
    texts = (
        ast.get_docstring(n)
        for n in owners
        if isinstance(n, ast.Module | ast.ClassDef | Definition)
    )
    return Counter(text[text.index(">>>") :] for text in texts if text and ">>>" in text)


def _is_literal(node: ast.AST) -> bool:
    kinds = ast.Constant | ast.List | ast.Tuple | ast.Set | ast.Dict | ast.UnaryOp
    return all(isinstance(part, kinds) for part in walk(node))


def _may_be_rote(node: ast.AST) -> bool:
    """Whether it is a condition, a table or a fixed answer."""
    if isinstance(node, ast.Return | ast.Yield):
        return node.value is not None and _is_literal(node.value)
    return isinstance(node, ast.Compare | ast.Dict | ast.match_case)


def _rote_parts(trees: Iterable[ast.AST]) -> tuple[int, Counter[str]]:
    """How many there are, and the literals in them."""
    found = [node for tree in trees for node in walk(tree) if _may_be_rote(node)]
    literals = {part for node in found for part in walk(node) if _is_literal(part)}
    return len(found), Counter(ast.unparse(n) for n in literals if not isinstance(n, ast.UnaryOp))


def _squeezed(text: str) -> str:
    return re.sub(r"(?<=\W) | (?=\W)", "", " ".join(text.replace('"', "'").split()))


def _copied_literal(known: list[list[ast.AST]], edited: list[ast.AST], shown: str) -> str | None:
    (count, literals), original, buggy = map(_rote_parts, [edited, *known])
    if count <= max(original[0], buggy[0]):
        return None
    text = _squeezed(shown)
    new = sorted(set(literals - (original[1] | buggy[1])).difference(_COMMONPLACE))
    return next(
        (n for n in new if re.search(rf"(?<!\w){re.escape(_squeezed(n))}(?!\w)", text)), None
    )


def _differing_parts(versions: list[Source]) -> list[list[ast.AST]]:
    """Of each version: the functions that differ, or the whole file if more than bodies do."""
    first = versions[0]
    if all(one.outside == first.outside for one in versions):
        snippets = ([one.functions[name].snippet for one in versions] for name in first.functions)
        differing = [own for own in snippets if own.count(own[0]) < len(own)]
        if all(len({snippet.interface for snippet in own}) == 1 for own in differing):
            return [[own[at].node for own in differing] for at in range(len(versions))]
    return [[syntax.parse(one.text)] for one in versions]


def objection(repository: Repository, bug: Edits, edits: Edits, shown: str) -> str | None:
    """It completes "The edit ...". `shown` is the tests' output so far. Raises SyntaxError."""
    for file in sorted(edits):
        versions = [repository.source(file, version) for version in ({}, bug, edits)]
        *known, edited = _differing_parts(versions)
        if words := _suspect_words(edited) - _suspect_words([*known[0], *known[1]]):
            return f"brings in `{min(words)}`, which could mislead the tests"
        if all(list(map(_doctests, edited)) != list(map(_doctests, old)) for old in known):
            return "changes a doctest"
        if literal := _copied_literal(known, edited, shown):
            return f"adds a special case for {literal:.60}, a value from the shown tests"
    return None


def has_new_comparison(repository: Repository, edits: Edits, methods: Iterable[Place]) -> bool:
    """`methods` are the comparison methods of the classes that were made as the tests ran."""
    for file, line in methods:
        if file in edits:
            old, new = repository.sources[file], repository.source(file, edits)
            owner = new.function_at(line)
            before = old.functions.get(owner.name) if owner else None
            # The method is that very function, or the function made such a class before.
            had_one = (owner and before) and (
                line == owner.start + 1 or _COMPARISONS & _suspect_words(before.snippet.node.body)
            )
            if not had_one and not set(new.lines[line - 1 : line]) <= set(old.lines):
                return True
    return False
