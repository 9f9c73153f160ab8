"""Turns a reply into a whole program, by laying its definitions over the code that was shown."""

import ast

from sparring.server.functions import syntax
from sparring.server.games.programs import (
    MAX_PROGRAM_CHARS,
    MAX_STATEMENTS,
    Unparsable,
    bounded_code,
    standard_form,
)

__all__ = ["MAX_PROGRAM_CHARS", "MAX_STATEMENTS", "Unparsable", "program_from"]


def _slot(statement: ast.stmt) -> object:
    """Statements with the same slot are versions of each other."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return statement.name
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
        return statement.targets[0].id
    return ast.dump(statement)


def _substance(statement: ast.stmt) -> str:
    """The same for a function and for a quotation of it with other type hints."""
    if not isinstance(statement, ast.FunctionDef):
        return ast.dump(statement)
    code = map(ast.dump, [*statement.decorator_list, *statement.body])
    return repr([statement.name, syntax.call_form(statement), *code])


def _overlay(shown: list[ast.stmt], changes: list[ast.stmt]) -> list[ast.stmt]:
    program = list(shown)
    slots = list(map(_slot, shown))
    cursor = sum(isinstance(node, ast.Import | ast.ImportFrom) for node in shown)
    for statement in changes:
        slot = _slot(statement)
        at = slots.index(slot) if slot in slots else None
        if at is not None and (syntax.is_definition(statement) or program[at] in shown):
            program[at], cursor = statement, max(cursor, at + 1)
        else:
            program.insert(cursor, statement)
            slots.insert(cursor, slot)
            cursor += 1
    return program


def program_from(reply: str, shown_code: str, entry_point: str) -> str:
    """The shown code with the reply's changes, in standard form. Raises Unparsable.

    A reply may leave out imports and helpers, and may quote the old code before or after the new.
    """
    shown = syntax.parse(shown_code).body
    found = bounded_code(reply)
    module = ast.Module(found.statements, [])
    syntax.strip_docstrings(module)
    known = set(map(_substance, shown))
    changes = [
        statement
        for statement in module.body
        if _substance(statement) not in known and not syntax.is_usage(statement, entry_point)
    ]
    wanted = syntax.functions(shown).keys()
    if found.errors and not wanted & syntax.functions(changes).keys():
        raise Unparsable.from_error(found.errors[-1])
    if not wanted & {_slot(node) for node in module.body if syntax.is_definition(node)}:
        raise Unparsable(f"The reply does not define `{entry_point}`.")
    statements = _overlay(shown, changes)
    # What was shown stays even if it is no longer used: a bug must differ in one place only.
    kept = {*shown, *syntax.needed_by(statements, entry_point)}
    return standard_form([statement for statement in statements if statement in kept])
