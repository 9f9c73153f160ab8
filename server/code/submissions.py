"""Reads the program that a reply submits, within limits, and words its faults for its author."""

import ast
from collections.abc import Collection, Hashable, Sequence

from more_itertools import map_reduce

from sparring.server.code import syntax
from sparring.server.code.replies import MAX_CODE_TOKENS, MAX_LINES, Code, code_in
from sparring.server.code.scripts import as_run_from_a_file
from sparring.server.code.syntax import fingerprint, walk

MAX_PROGRAM_CHARS = 20_000
MAX_STATEMENTS = 200


class Unparsable(Exception):
    """The message tells the player what was wrong."""

    def __init__(self, message: str, is_syntax_error: bool = False) -> None:
        super().__init__(message)
        self.is_syntax_error = is_syntax_error

    @classmethod
    def from_error(cls, error: SyntaxError) -> "Unparsable":
        line = f" in `{error.text.strip():.80}`" if error.text else ""
        return cls(f"The code has a syntax error{line}: {error.msg}.", is_syntax_error=True)


def fenced(code: str) -> str:
    return f"```python\n{code}\n```"


def bounded_code(reply: str) -> Code:
    found = code_in(reply)
    if found.is_too_long:
        raise Unparsable(
            f"The reply is over the limit of {MAX_CODE_TOKENS:,} tokens of code, or of "
            f"{MAX_LINES:,} lines."
        )
    if len(found.statements) > MAX_STATEMENTS:
        raise Unparsable(f"The reply has more than {MAX_STATEMENTS} top-level statements.")
    return found


def standard_form(statements: Sequence[ast.stmt]) -> str:
    try:
        program = syntax.unparse(statements)
    except SyntaxError as error:
        raise Unparsable.from_error(error) from None
    if len(program) > MAX_PROGRAM_CHARS:
        raise Unparsable(f"The code is longer than {MAX_PROGRAM_CHARS:,} characters.")
    return program


def _slot(statement: ast.stmt) -> Hashable:
    """Statements with the same slot are versions of each other."""
    match statement:
        case ast.FunctionDef() | ast.ClassDef():
            return statement.name
        case ast.Assign(targets=[ast.Name(id=name), *_]) | ast.AnnAssign(target=ast.Name(id=name)):
            nodes = walk(statement.value or statement)
            builds_on_itself = any(isinstance(n, ast.Name) and n.id == name for n in nodes)
            if syntax.is_definition(statement) or not builds_on_itself:
                return name
    return fingerprint(statement)


def _substance(statement: ast.stmt) -> Hashable:
    """The same for a function and for a quotation of it with other type hints."""
    if not isinstance(statement, ast.FunctionDef):
        return fingerprint(statement)
    code = map(fingerprint, [*statement.decorator_list, *statement.body])
    return statement.name, tuple(syntax.call_form(statement)), *code


def _is_sketch(statement: ast.stmt) -> bool:
    """Whether it is a function whose body is left out, in whole or in part."""
    if not isinstance(statement, ast.FunctionDef):
        return False

    def is_ellipsis(node: ast.AST | None) -> bool:
        return isinstance(node, ast.Constant) and node.value is ...

    def does_nothing(part: ast.stmt) -> bool:
        is_unwritten = isinstance(part, ast.Raise) and "NotImplemented" in ast.dump(part)
        is_constant = isinstance(part, ast.Expr) and isinstance(part.value, ast.Constant)
        return is_unwritten or is_constant or isinstance(part, ast.Pass)

    return all(map(does_nothing, statement.body)) or any(
        isinstance(node, ast.Expr | ast.Return | ast.Assign) and is_ellipsis(node.value)
        for node in syntax.blocks_in(statement)
    )


def _meant(
    statements: list[ast.stmt], shown: list[ast.stmt], earlier: Collection[str]
) -> list[ast.stmt]:
    """Of each definition, the versions that are the most like an answer.

    A new one comes before an earlier attempt, that before the code shown, and that before a sketch.
    """
    has_versions = len(statements) > 1 and len(set(map(_slot, statements))) < len(statements)
    sketches = set(filter(_is_sketch, statements)) if has_versions else ()
    for statement in statements:
        syntax.strip_docstrings(statement)
    if not has_versions:
        return statements
    quoted = set(map(_substance, shown))
    graded = ({_slot(one): one for one in syntax.parse(code).body} for code in earlier)
    tried = {_substance(statement) for program in graded for statement in program.values()}

    def rank(statement: ast.stmt) -> int:
        substance = _substance(statement)
        return (
            0 if statement in sketches else 1 if substance in quoted else 3 - (substance in tried)
        )

    ranks = {statement: rank(statement) for statement in statements}
    slots = {statement: _slot(statement) for statement in statements}
    rivals = map_reduce(statements, slots.__getitem__, ranks.__getitem__)
    return [one for one in statements if ranks[one] == max(rivals[slots[one]])]


def _overlay(shown: list[ast.stmt], changes: list[ast.stmt]) -> list[ast.stmt]:
    program = list(shown)
    slots = list(map(_slot, shown))
    cursor = sum(isinstance(node, ast.Import | ast.ImportFrom) for node in shown)
    for statement in changes:
        slot = _slot(statement)
        at = slots.index(slot) if slot in slots else None
        if at is not None and _substance(program[at]) == _substance(statement):
            cursor = max(cursor, at + 1)
        elif at is not None and (syntax.is_definition(statement) or program[at] in shown):
            program[at], cursor = statement, max(cursor, at + 1)
        else:
            program.insert(cursor, statement)
            slots.insert(cursor, slot)
            cursor += 1
    return program


def _read(
    reply: str, shown: list[ast.stmt], entry_point: str, earlier: Collection[str]
) -> list[ast.stmt]:
    """The reply's own statements. Raises Unparsable."""
    found = bounded_code(reply)
    statements = _meant(found.statements, shown, earlier)
    wanted = {entry_point, *syntax.functions(shown)}
    offered = [node for node in statements if syntax.is_definition(node) and _slot(node) in wanted]
    if found.errors and set(map(_substance, offered)) <= set(map(_substance, shown)):
        raise Unparsable.from_error(found.errors[-1])
    if not offered:
        raise NoDefinition(
            f"The reply does not define `{entry_point}`.", bool(syntax.functions(statements))
        )
    return statements


class NoDefinition(Unparsable):
    """The reply has no version of the function, broken or whole."""

    def __init__(self, message: str, has_other_functions: bool = False) -> None:
        super().__init__(message)
        self.has_other_functions = has_other_functions


def submitted_program(
    reply: str, shown_code: str, entry_point: str, earlier: Collection[str] = ()
) -> str:
    """The program to grade, in standard form. Raises Unparsable.

    A reply may leave out the imports and helpers that were shown. It may quote the shown code, or
    one of its `earlier` programs, before or after the new one.
    """
    shown = syntax.parse(shown_code).body
    own = _read(reply, shown, entry_point, earlier)
    imports = [node for node in shown if isinstance(node, ast.Import | ast.ImportFrom)]
    slots = set(map(_slot, own))
    is_whole = {_slot(node) for node in shown if node not in imports} <= slots
    lacking = [node for node in imports if _slot(node) not in slots]
    statements: Sequence[ast.stmt] = [*lacking, *own] if is_whole else _overlay(shown, own)
    return standard_form(as_run_from_a_file(statements, entry_point))


def edited_program(reply: str, shown_code: str, entry_point: str) -> str:
    """The shown code with only the reply's changes, as a bug needs. Raises Unparsable."""
    shown = syntax.parse(shown_code).body
    own = _read(reply, shown, entry_point, ())
    statements = _overlay(shown, [node for node in own if not syntax.is_usage(node, entry_point)])
    # What was shown stays even if it is no longer used: a bug must differ in one place only.
    kept = {*shown, *syntax.needed_by(statements, entry_point)}
    return standard_form([statement for statement in statements if statement in kept])
