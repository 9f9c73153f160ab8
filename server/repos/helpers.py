"""Finds test code that is not named as a test is: helpers, fixtures and assertion functions."""

import ast
import re
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from sparring.server.code.syntax import walk
from sparring.server.repos.sources import Function, Source, without_docstring

_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+[\w.]+[ \t]+)?import[ \t]+(?:\([^)]*\)|.*)", re.M)
_NAMED_FOR_TESTS = re.compile(
    r"(?:^|_)(?:test(?:s|ing|utils?|helpers?|lib)?|fixtures|mocks)(?:_|$)"
)
_NAMED_AS_A_CHECK = re.compile(r"_*(?:assert|expect|verify|check|ensure)")
_FRAMEWORKS = {"pytest", "unittest", "hypothesis"}


def imported_words(text: str) -> set[str]:
    return set(re.findall(r"\w+", " ".join(_IMPORT.findall(text))))


def is_named_for_tests(name: str) -> bool:
    return bool(_NAMED_FOR_TESTS.search(name))


def _asserts(node: ast.AST) -> bool:
    match node:
        case ast.Assert():
            return True
        case ast.Raise(exc=ast.expr() as error):
            return ast.unparse(error).startswith("AssertionError")
        case ast.Call():
            return ast.unparse(node.func).rpartition(".")[2].startswith(("assert", "fail"))
    return False


def _is_a_check(function: Function) -> bool:
    """Whether all that it does is to assert something."""
    if "ssert" not in function.snippet.code and "fail" not in function.snippet.code:
        return False
    node = function.snippet.node
    nodes, body = walk(node), without_docstring(node)
    if function.snippet.is_generator or any(isinstance(n, ast.Return) and n.value for n in nodes):
        return False
    if _NAMED_AS_A_CHECK.match(node.name):
        return any(map(_asserts, nodes))
    is_public = not node.name.startswith("_")
    return is_public and bool(body) and all(isinstance(one, ast.Assert) for one in body)


def helper_files(
    sources: Mapping[str, Source], test_files: Collection[str], own_names: Collection[str]
) -> set[str]:
    """The modules that serve tests, and that none of the other modules imports."""
    imports = {file: imported_words(source.text) for file, source in sources.items()}
    test_folders = {PurePosixPath(file).parent for file in test_files}
    beside_tests, imported_as = set(), {}
    for file, source in sources.items():
        path = PurePosixPath(file)
        parts = [part for part in path.with_suffix("").parts if part != "__init__"] or [""]
        named = [part for part in parts if is_named_for_tests(part)]
        functions = source.functions.values()
        if any(is_named_for_tests(f.name) for f in test_folders.intersection(path.parents)):
            beside_tests.add(file)
        elif named:
            imported_as[file] = named[0]
        elif imports[file] & _FRAMEWORKS.difference(own_names) or (
            functions and all(map(_is_a_check, functions))
        ):
            imported_as[file] = parts[-1]
    product = sources.keys() - beside_tests - imported_as.keys()
    if not any(sources[file].functions for file in product):  # The product is a tool for tests.
        return beside_tests
    used = set().union(*(imports[file] for file in product))
    return beside_tests | {file for file, name in imported_as.items() if name not in used}


def assertion_functions(sources: Collection[Source]) -> set[str]:
    """Those that lie among the source, and that the source never calls."""
    checks = [one for source in sources for one in source.functions.values() if _is_a_check(one)]
    text = "\n".join(source.text for source in sources) if checks else ""
    return {
        one.name for one in checks if not re.search(rf"(?<!def )\b{one.snippet.node.name}\(", text)
    }
