"""Shows one function of a repository, and puts a reply's version of it back in its file."""

import ast
import re

from sparring.server.code import syntax
from sparring.server.code.changes import find_change
from sparring.server.code.submissions import (
    NoDefinition,
    Unparsable,
    bounded_code,
    edited_program,
    fenced,
    submitted_program,
)
from sparring.server.code.syntax import fingerprint
from sparring.server.repos.sources import Function, Source, lines_of
from sparring.server.repos.splicing import plain_tree, spliced, with_body_of
from sparring.server.repos.tasks import standard_code

# Both the function and the reply must fit in a small model's context.
MAX_SHOWN_CHARS = 3_000

_MAX_DESCRIPTION_CHARS = 200


def facts_of(function: Function) -> dict[str, str]:
    node = function.snippet.node
    summary = " ".join((ast.get_docstring(node) or "").split("\n\n")[0].split(">>>")[0].split())
    code = standard_code(function)
    if isinstance(node, ast.AsyncFunctionDef):
        code = re.sub("^def ", "async def ", code, count=1, flags=re.MULTILINE)
    return {
        "file": function.file,
        "entry_point": node.name,
        "description": summary[:_MAX_DESCRIPTION_CHARS],
        "code": code,
    }


def program_in(reply: str, function: Function, is_a_bug: bool = False) -> str:
    """In standard form, as a plain `def` outside any class. Raises Unparsable."""
    name, shown = function.snippet.node.name, standard_code(function)
    reply = re.sub(rf"\basync\s+(?=def\s+{name}\b)", "", reply)
    read = edited_program if is_a_bug else submitted_program
    try:
        return read(reply, shown, name)
    except NoDefinition:
        classes = [one for one in bounded_code(reply).statements if isinstance(one, ast.ClassDef)]
        methods = [found for one in classes if (found := syntax.functions(one.body).get(name))]
        if not methods:
            raise
        return read(fenced(syntax.unparse(methods)), shown, name)


def _code_for(function: Function, new: ast.FunctionDef) -> str:
    """A small change is made in place. The decorators and type hints stay the file's own."""
    old = plain_tree(function.snippet)
    new.decorator_list, new.returns = old.decorator_list, old.returns
    if syntax.call_form(new) == syntax.call_form(old):
        new.args = old.args
    if fingerprint(new) == fingerprint(old):
        return function.snippet.code
    in_place = spliced(function.snippet, find_change(old, new), syntax.unparse([new]))
    return in_place or with_body_of(function.snippet, new)


def _may_be_local(statement: ast.stmt) -> bool:
    """An import inside the function spares the grader a new import of the whole repository."""
    return isinstance(statement, ast.Import | ast.ImportFrom) and statement.names[0].name != "*"


def file_with(source: Source, function: Function, program: str) -> str:
    """The file's text. Whatever else the program has goes at the top level, around the function."""
    statements = syntax.parse(program).body
    new = syntax.functions(statements)[function.snippet.node.name]
    before, after = statements[: statements.index(new)], statements[statements.index(new) + 1 :]
    if all(map(_may_be_local, before)) and not after:
        new.body[:0], before = before, []
    text = source.with_code(function, _code_for(function, new))
    if not before and not after:
        return text
    try:
        lines, module = lines_of(text), syntax.parse(text)
    except SyntaxError as error:
        raise Unparsable.from_error(error) from None
    top = next(node for node in module.body if (node.end_lineno or 0) > function.start)
    start = min(node.lineno for node in [top, *getattr(top, "decorator_list", [])]) - 1
    own = "".join(lines[start : top.end_lineno]).rstrip("\n")
    middle = "\n".join([syntax.unparse(before), own, syntax.unparse(after), ""])
    return "".join([*lines[:start], middle, *lines[top.end_lineno :]])
