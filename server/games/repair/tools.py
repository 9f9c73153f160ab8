"""Repair's moves, as tools."""

from collections.abc import Callable
from contextlib import suppress

from sparring.server.code.submissions import Unparsable, fenced
from sparring.server.games.core.tools import Arguments, Tool, tool
from sparring.server.games.repair import moves


def list_files(folder: str = ".", page: int = 1) -> str:
    """List the repository's files. Its tests are hidden.

    Args:
        folder: Only the files in this folder.
        page: Which page of a long list.
    """
    return f"{moves.LIST} {folder or '.'} {page}"


def search(text: str, page: int = 1) -> str:
    """Find the lines that hold some text.

    Args:
        text: Plain text on one line, not a pattern.
        page: Which page of the matches.
    """
    return f"{moves.SEARCH} {text.strip().partition(chr(10))[0]} --page {page}"


def read_file(path: str, line: int = 1) -> str:
    """Read one page of a file.

    Args:
        path: The file, from the repository's top.
        line: The first line to show.
    """
    return f"{moves.READ} {path} {line}"


def edit_file(path: str, old: str, new: str) -> str:
    """Replace some text in a Python source file.

    Args:
        path: The file, from the repository's top.
        old: The exact text to replace, which must occur once.
        new: What takes its place.
    """
    return moves.edit_text(path, old, new)


def run_tests() -> str:
    """Run the tests that were shown."""
    return moves.TEST


def submit() -> str:
    """End the episode. Your edits are judged by all the tests, the hidden ones too."""
    return moves.SUBMIT


@tool
def submit_fix(code: str) -> str:
    """Submit the fixed function, where one was shown. It is judged by all the tests.

    Args:
        code: The whole function, in Python.
    """
    return fenced(code)


def _move_tool(as_text: Callable[..., str], kind: str, *names: str) -> Tool:
    def from_text(text: str) -> Arguments | None:
        with suppress(Unparsable):
            if (move := moves.read_move(text)).kind == kind:
                rest = move.readings[0] if move.readings else [move.number]
                return dict(zip(names, [move.text, *rest], strict=False))
        return None

    return tool(as_text, from_text)


REPOSITORY_TOOLS = (
    _move_tool(list_files, moves.LIST, "folder", "page"),
    _move_tool(search, moves.SEARCH, "text", "page"),
    _move_tool(read_file, moves.READ, "path", "line"),
    _move_tool(edit_file, moves.EDIT, "path", "old", "new"),
    _move_tool(run_tests, moves.TEST),
    _move_tool(submit, moves.SUBMIT),
)
