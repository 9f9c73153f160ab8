"""The limits on a program that a reply submits, and what its author is told of a fault."""

import ast
from collections.abc import Sequence

from sparring.server.functions import syntax
from sparring.server.games.replies import MAX_CODE_TOKENS, MAX_LINES, Code, code_in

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
