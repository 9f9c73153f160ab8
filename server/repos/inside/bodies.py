"""Gives hollow functions their bodies.

A warm worker imports the repository with its function bodies left out, so its memory never holds
an answer. Each job's process is sent the bodies that its own episode has.
"""

import __future__

import _imp
import ast
import marshal
import os
import warnings
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any

HOLLOW_MARK = "sparring left out the body of "

# A function's name, its file, how many lines down to move it, and its snippet or compiled code.
Body = tuple[str, str, int, "tuple[str, bool] | bytes"]


def hollow_functions(functions: Iterable[FunctionType]) -> dict[str, list[FunctionType]]:
    found: dict[str, list[FunctionType]] = {}
    for one in functions:
        for constant in one.__code__.co_consts:
            if type(constant) is str and constant.startswith(HOLLOW_MARK):
                found.setdefault(constant[len(HOLLOW_MARK) :], []).append(one)
    return found


def functions_at(functions: Iterable[FunctionType], file: str, line: int) -> list[FunctionType]:
    place = os.path.abspath(file), line
    return [
        one
        for one in functions
        if (one.__code__.co_filename, one.__code__.co_firstlineno) == place
        and one.__code__.co_name != "<lambda>"
    ]


def _compile(snippet: str, postpones_hints: bool, like: CodeType) -> CodeType:
    """The snippet is one function, inside the headers of its classes."""
    module = ast.parse(snippet)
    node: Any = module
    while not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        node = node.body[0]
    if "__class__" in like.co_freevars:  # The function's closure is already made.
        unused = ast.parse("if 0: __class__").body[0]
        for part in ast.walk(unused):
            ast.copy_location(part, node.body[-1])
        node.body.append(unused)
    flags = __future__.annotations.compiler_flag if postpones_hints else 0
    code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    codes = [code]
    for outer in codes:
        for inner in outer.co_consts:
            if isinstance(inner, CodeType):
                # A class may have the name of its method, but has no optimised locals.
                if inner.co_name == node.name and inner.co_flags & 1:
                    return inner
                codes.append(inner)
    raise SyntaxError(f"{node.name} is not defined")


def _moved(code: CodeType, lines: int) -> CodeType:
    inner = tuple(_moved(c, lines) if type(c) is CodeType else c for c in code.co_consts)
    return code.replace(co_firstlineno=code.co_firstlineno + lines, co_consts=inner)


def loaded(marshalled: bytes, path: str) -> CodeType:
    """Code that another worker compiled, in another folder."""
    code: CodeType = marshal.loads(marshalled)
    _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
    return code


def compiled(bodies: Iterable[Body], hollow: dict[str, list[FunctionType]]) -> dict[str, str]:
    """Each body's code, in hexadecimal, for the server to send with later jobs."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {
            name: marshal.dumps(_moved(_compile(*body, hollow[name][0].__code__), lines)).hex()
            for name, _, lines, body in bodies
            if name in hollow and not isinstance(body, bytes)
        }


def fill(bodies: Iterable[Body], hollow: dict[str, list[FunctionType]]) -> None:
    """Raises SyntaxError."""
    workspace = os.getcwd()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, file, lines, body in bodies:
            for function in hollow.get(name, ()):
                if isinstance(body, bytes):
                    code = loaded(body, f"{workspace}/{file}")
                else:
                    code = _compile(*body, function.__code__)
                function.__code__ = _moved(code, lines) if lines else code
