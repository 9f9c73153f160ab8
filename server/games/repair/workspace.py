"""The repository as one solver sees it: without its tests, and with the solver's own edits."""

import difflib
import math
import posixpath
import time
from collections.abc import Callable, Sequence
from typing import Any

import regex

from sparring.server.games.repair import moves
from sparring.server.repos.repository import Edits, Repository, is_hidden
from sparring.server.repos.scope import Scope
from sparring.server.repos.sources import lines_of

PAGE_LINES, PAGE_CHARS, PAGE_ITEMS, MAX_LINE_CHARS = 80, 4_000, 30, 200
MAX_ADDED_CHARS, MAX_NAME_CHARS = 40_000, 200

_MAX_FILE_BYTES, _SEARCH_SECONDS = 1 << 20, 2.0
_NUMBERED = regex.compile(r"^ *\d+\t", regex.MULTILINE)
# A repeat count is expanded in memory when the pattern is compiled, which has no time limit.
_COUNTED_REPEAT, _MAX_REPEATS = regex.compile(r"\{\s*(\d+)"), 10_000


class Refused(Exception):
    """The message tells the solver why the move did nothing."""


def _cut(line: str) -> str:
    return line if len(line) <= MAX_LINE_CHARS else f"{line[:MAX_LINE_CHARS]} [cut]\n"


def _page(items: Sequence[str], page: int, how_to_go_on: str) -> str:
    pages = math.ceil(len(items) / PAGE_ITEMS)
    if not 1 <= page <= pages:
        raise Refused(f"The pages are 1 to {pages}.")
    more = [f"Page {page} of {pages}. For more: {how_to_go_on} {page + 1}"] if page < pages else []
    return "\n".join([*items[(page - 1) * PAGE_ITEMS : page * PAGE_ITEMS], *more])


def _replaced(text: str, old: str, new: str) -> str:
    """Whole lines are preferred, so that `x = 1` is not confused with the end of `max = 1`."""
    for before, after in [(f"\n{old}\n", f"\n{new}\n" if new else "\n"), (old, new)]:
        if 0 <= (at := text.find(before)) == text.rfind(before):
            return text[:at] + after + text[at + len(before) :]
    raise Refused("The old text is in the file more than once. Give more lines around it.")


def _matcher(text: str) -> Callable[[str], bool]:
    """A line matches if it holds the text, so that `f(x)` needs no escapes, or fits the pattern."""
    if regex.escape(text, literal_spaces=True) == text:
        return lambda line: text in line
    deadline = time.monotonic() + _SEARCH_SECONDS
    repeats = math.prod(max(int(count), 1) for count in _COUNTED_REPEAT.findall(text))
    try:
        pattern = regex.compile(
            text if repeats <= _MAX_REPEATS else regex.escape(text), cache_pattern=False
        )
    except (regex.error, RecursionError, ValueError, KeyError):
        return lambda line: text in line

    def matches(line: str) -> bool:
        try:
            seconds = max(deadline - time.monotonic(), 0)
            return text in line or bool(pattern.search(line, timeout=seconds, concurrent=True))
        except TimeoutError:
            raise Refused("The pattern takes too long. Give a simpler one.") from None

    return matches


class Workspace:
    """`edits` holds each file that differs from the original, by the bug or by the solver."""

    def __init__(
        self,
        repository: Repository,
        bug: Edits,
        objection: Callable[[Edits], str | None],
        scope: Scope,
    ) -> None:
        self.repository, self.bug, self._objection = repository, bug, objection
        self.edits, self._scope = bug, scope
        self.page: dict[str, Any] | None = None

    def do(self, move: moves.Move) -> str:
        """The result of a move that runs nothing. Raises Refused."""
        match move.kind:
            case moves.LIST:
                return self.listing(move.text, move.number)
            case moves.SEARCH:
                return self.search(move.text, move.path, move.number)
            case moves.READ:
                return self.read(move.text, move.number)
        return self.edit(move.text, move.readings)

    def text(self, file: str) -> str:
        return self.repository.text(file, self.edits)

    def _visible(self, path: str) -> list[str]:
        """The files at or under a path, with the source first."""
        repository, folder = self.repository, posixpath.normpath(path).strip("/") or "."
        own = (repository.names | self.edits.keys()) - repository.test_code
        names = (name for name in own if not is_hidden(name))
        files = [name for name in names if folder == "." or f"{name}/".startswith(f"{folder}/")]
        if not files:
            raise Refused(f"There are no files in {folder!r:.100}.")
        return sorted(files, key=lambda file: (file not in repository.sources, file))

    def _file(self, path: str, may_be_new: bool = False) -> str:
        file = posixpath.normpath(path).lstrip("/")
        if self.repository.is_test(file) or file in self.repository.test_code:
            raise Refused(
                "Tests, their helpers and their settings are hidden, and cannot be changed."
            )
        exists = file in self.repository.names or file in self.edits
        if is_hidden(file) or not (exists or may_be_new):
            raise Refused(f"There is no file {file!r:.100}.")
        if not exists:
            self._check_new(file)
        return file

    def _check_new(self, file: str) -> None:
        names = self.repository.names | self.edits.keys()
        if (
            len(file) > MAX_NAME_CHARS
            or not file.isprintable()
            or any(name.startswith(f"{file}/") or file.startswith(f"{name}/") for name in names)
        ):
            raise Refused(f"A file cannot be named {file!r:.100}.")
        if not self._scope.may_be_source(file):
            raise Refused("Only source can be added.")

    def _is_editable(self, file: str) -> bool:
        """Around a planted bug only Python counts. A real fix may need the package's data too."""
        if file.endswith(".py") and (self.bug or file not in self.repository.names):
            return file not in self.repository.unreadable
        return not self.bug and self._scope.holds(file)

    def _lines(self, file: str) -> list[str] | None:
        """None unless it is text of a modest size."""
        if file in self.repository.sources:
            return self.repository.source(file, self.edits).lines
        if file in self.edits:
            return lines_of(self.edits[file])
        is_large = (self.repository.folder / file).stat().st_size > _MAX_FILE_BYTES
        text = "\0" if is_large or file in self.repository.unreadable else self.text(file)
        return None if "\0" in text else lines_of(text)

    def listing(self, path: str, page: int) -> str:
        return _page(self._visible(path), page, f"LIST {path or '.'}")

    def search(self, text: str, path: str, page: int) -> str:
        if not text:
            raise Refused("Say what to search for.")
        matches = _matcher(text)
        found = [
            f"{file}:{number}: {_cut(line.strip()).strip()}"
            for file in self._visible(path)
            for number, line in enumerate(self._lines(file) or (), 1)
            if matches(line)
        ]
        command = f"SEARCH {text} --path {path}" if path else f"SEARCH {text}"
        return _page(found, page, f"{command} --page") if found else "No line holds that."

    def read(self, path: str, first: int) -> str:
        file = self._file(path)
        if (lines := self._lines(file)) is None:
            raise Refused(f"{file} is not text, or is over {_MAX_FILE_BYTES >> 20} MB.")
        if not 1 <= first <= len(lines):
            raise Refused(f"{file} has {len(lines)} lines.")
        text, last = "", first - 1
        for line in map(_cut, lines[first - 1 : first - 1 + PAGE_LINES]):
            if len(text) + len(line) > PAGE_CHARS:
                break
            text, last = text + line, last + 1
        self.page = {"file": file, "first_line": first, "text": text}
        numbered = "".join(f"{n}\t{line}" for n, line in enumerate(lines_of(text), first))
        return f"{file}, lines {first} to {last} of {len(lines)}:\n{numbered.rstrip()}"

    def edit(self, path: str, readings: Sequence[tuple[str, str]]) -> str:
        file = self._file(path, may_be_new=not readings[-1][0])
        if not self._is_editable(file):
            raise Refused("Only the repository's source can be changed.")
        if not (text := self.text(file)).strip():
            self.edits = self.checked(self.edits, file, readings[-1][1] + "\n")
            return f"Edited {file}."
        # Lines that were copied from READ may still have their numbers.
        plain = [(_NUMBERED.sub("", old), _NUMBERED.sub("", new)) for old, new in readings]
        found = next(
            (reading for reading in (*readings, *plain) if reading[0] and reading[0] in text), None
        )
        if found is None:
            raise Refused("The old text is not in the file. It must match exactly.")
        self.edits = self.checked(self.edits, file, _replaced(text, *found))
        return f"Edited {file}."

    def checked(self, edits: Edits, file: str, text: str) -> Edits:
        """The edits with this text for the file. Raises Refused."""
        repository = self.repository
        if len(text) > len(repository.text(file, self.bug)) + MAX_ADDED_CHARS:
            raise Refused(f"A file may grow by at most {MAX_ADDED_CHARS:,} characters.")
        try:
            problem = self._objection({file: text}) if file.endswith(".py") else None
        except SyntaxError as error:
            problem = f"leaves a syntax error in line {error.lineno}: {error.msg}"
        if problem:
            raise Refused(f"The edit is refused: it {problem}.")
        return {**edits, file: text}

    def diff(self) -> str:
        """Of the solver's own edits."""
        repository = self.repository
        return "".join(
            line
            for file in sorted(self.edits)
            if (before := repository.text(file, self.bug)) != self.edits[file]
            for line in difflib.unified_diff(
                lines_of(before), lines_of(self.edits[file]), file, file
            )
        )
