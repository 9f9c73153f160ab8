"""The solver's moves in a whole repository: read from a reply, and offered as tools."""

import re
import textwrap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from sparring.messages import without_thinking
from sparring.server.code.submissions import Unparsable, fenced
from sparring.server.games.core.tools import Arguments, Tool, tool

LIST, SEARCH, READ, EDIT, TEST, SUBMIT = "LIST", "SEARCH", "READ", "EDIT", "TEST", "SUBMIT"
OLD, DIVIDER, NEW = "<<<<<<< OLD", "=======", ">>>>>>> NEW"

_MAX_DIVIDERS = 8
_WORDS = f"{LIST}|{SEARCH}|{READ}|{EDIT}|{TEST}|{SUBMIT}"
# In capitals, the word may follow lines of prose. In any other case it must be the only line.
_MOVE = re.compile(
    rf"^[ \t>*`]{{0,8}}({_WORDS})\b[*:]{{0,3}}(.{{0,500}})$"
    rf"|\A[`\s]{{0,8}}((?i:{_WORDS}))\b:?(.{{0,500}})(?=\Z|\n[`\s]{{0,20}}<{{5}})",
    re.MULTILINE,
)
_OPENING, _CLOSING = (re.compile(rf"^{mark}{{5,9}}(?: \w+)? *$", re.MULTILINE) for mark in "<>")
_DOUBT = re.compile(r"(?i)\?|n't\b|\b(?:no|not|never|later|after|once|if|when|is|would)\b")
_FENCE = re.compile(r"^ *(`{3,})(?:bash|sh|shell|console|zsh)? *\n", re.MULTILINE | re.IGNORECASE)
_DIVIDER = re.compile(r"^={5,9} *$", re.MULTILINE)


@dataclass(frozen=True)
class Move:
    """`number` is a line or a page. `readings` are an edit's old and new text.

    There are several if the text itself has a line that looks like the divider.
    """

    kind: str
    text: str = ""
    number: int = 1
    readings: tuple[tuple[str, str], ...] = ()
    path: str = ""


def edit_text(file: str, old: str, new: str) -> str:
    return "\n".join([f"{EDIT} {file}", OLD, old, DIVIDER, new, NEW])


def _readings(text: str) -> tuple[tuple[str, str], ...]:
    opening = _OPENING.search(text)
    closing = opening and _CLOSING.search(text, opening.end())
    block = text[opening.end() : closing.start()] if opening and closing else ""
    dividers = list(_DIVIDER.finditer(block))[:_MAX_DIVIDERS]
    if not dividers:
        raise Unparsable(f"An edit has this form:\n{edit_text('FILE', 'old lines', 'new lines')}")
    return tuple(
        (block[1 : max(one.start() - 1, 1)], block[one.end() + 1 : -1]) for one in dividers[::-1]
    )


def _search_move(text: str) -> Move:
    flags: dict[str, str] = {}
    while found := re.fullmatch(
        r"(.+) --(?:(page) (\d{1,6})|(path)[ =]((?:(?! --page ).)+))", text
    ):
        text = found[1]
        flags[found[2] or found[4]] = found[3] or found[5]
    # Without its quotes, the text still finds each line that has them.
    if len(text) > 2 and text[0] == text[-1] in "'\"":
        text = text[1:-1]
    return Move(SEARCH, text, int(flags.get("page", 1)), path=flags.get("path", "").strip("'\"`"))


def read_move(reply: str) -> Move:
    """The first move in it. Raises Unparsable."""
    text = without_thinking(reply.replace("\r\n", "\n").lstrip("\ufeff")).strip()
    wordy = None
    for found in _MOVE.finditer(text):
        kind, rest = (found[1] or found[3]).upper(), (found[2] or found[4] or "").strip(" \t`")
        if kind in (TEST, SUBMIT):
            if not rest.strip("*.!"):
                return Move(kind)
            # As in `SUBMIT my fix`. But it may be prose, so any plain move after it comes first.
            if not wordy and (found[1] or kind == SUBMIT) and not _DOUBT.search(rest):
                wordy = Move(kind)
        elif kind == EDIT:
            return Move(kind, rest.strip("*'\""), readings=_readings(text[found.end() :]))
        elif kind == SEARCH:
            return _search_move(rest)
        else:
            numbered = re.fullmatch(r"(.+?)(?::| line | --page | )(\d{1,7})(?:[- ]\d+)?", rest)
            path, number = (numbered[1], int(numbered[2])) if numbered else (rest, 1)
            return Move(kind, path.strip("*'\"`"), number)
    if wordy:
        return wordy
    raise Unparsable(
        f"The reply has no move. Begin a line with one of {_WORDS.replace('|', ', ')}."
    )


def read_command(reply: str) -> str | None:
    """The shell command in its first code block, or None to submit. Raises Unparsable."""
    # What the tool `bash` writes is taken as it is, since a command may hold any text.
    if (exact := _FENCE.match(reply)) and reply.endswith(f"\n{exact[1]}"):
        block = reply[exact.end() : -len(exact[1]) - 1]
        if exact[1] not in block and block.strip() != SUBMIT:
            return block
    text = without_thinking(reply.replace("\r\n", "\n").lstrip("\ufeff")).strip()
    if opening := _FENCE.search(text):
        closing = re.compile(rf"^ *{opening[1]}`* *$", re.MULTILINE).search(text, opening.end())
        if not closing:
            raise Unparsable("The code block is not closed, so its command was not run.")
        command = textwrap.dedent(text[opening.end() : closing.start()]).strip().removeprefix("$ ")
        return None if command.upper() == SUBMIT else command
    with suppress(Unparsable):
        if read_move(text).kind == SUBMIT:
            return None
    raise Unparsable(f"The reply has no move. Give one command in a ```bash block, or {SUBMIT}.")


def bash(command: str) -> str:
    """Run a command in a new shell, at the repository's top.

    Args:
        command: The command. It may have several lines.
    """
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", command)), default=0))
    return f"{fence}bash\n{command}\n{fence}"


def _command_in(text: str) -> Arguments | None:
    with suppress(Unparsable):
        if (command := read_command(text)) is not None:
            return {"command": command}
    return None


def list_files(folder: str = ".", page: int = 1) -> str:
    """List the repository's files. Its tests are hidden.

    Args:
        folder: Only the files in this folder.
        page: Which page of a long list.
    """
    return f"{LIST} {folder or '.'} {page}"


def search(text: str, page: int = 1, path: str = "") -> str:
    """Find the lines that hold some text, or that match a regular expression.

    Args:
        text: The text or the pattern, on one line.
        page: Which page of the matches.
        path: Only this file, or the files in this folder.
    """
    line = text.strip().partition("\n")[0]
    return (
        f"{SEARCH} {line} --path {path} --page {page}" if path else f"{SEARCH} {line} --page {page}"
    )


def read_file(path: str, line: int = 1) -> str:
    """Read one page of a file, with numbered lines.

    Args:
        path: The file, from the repository's top.
        line: The first line to show.
    """
    return f"{READ} {path} {line}"


def edit_file(path: str, old: str, new: str) -> str:
    """Replace some text in a source file, or add a file.

    Args:
        path: The file, from the repository's top.
        old: The exact text to replace, which must occur once. Empty for a new file.
        new: What takes its place.
    """
    return edit_text(path, old, new)


def run_tests() -> str:
    """Run the tests that were shown, or else those that the repository has now."""
    return TEST


def submit() -> str:
    """End the episode. Your edits are judged by all the tests, the hidden ones too."""
    return SUBMIT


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
            if (move := read_move(text)).kind == kind:
                rest = move.readings[0] if move.readings else [move.number, move.path]
                return dict(zip(names, [move.text, *rest], strict=False))
        return None

    return tool(as_text, from_text)


REPOSITORY_TOOLS = (
    tool(bash, _command_in),
    _move_tool(list_files, LIST, "folder", "page"),
    _move_tool(search, SEARCH, "text", "page", "path"),
    _move_tool(read_file, READ, "path", "line"),
    _move_tool(edit_file, EDIT, "path", "old", "new"),
    _move_tool(run_tests, TEST),
    _move_tool(submit, SUBMIT),
)
