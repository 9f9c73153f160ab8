"""A pack's copy of a repository: its files, and which of them are source and which tests."""

import codecs
import hashlib
import io
import os
import re
import shutil
import textwrap
import tokenize
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath

from sparring.server.functions.sources.folders import project_files
from sparring.server.repos import helpers
from sparring.server.repos.sources import Source, lines_of, statement_span

# The text of each source file that differs from the repository's, or that is new.
Edits = Mapping[str, str]

TEST_FOLDERS = frozenset({"test", "tests"})
_MAX_STATEMENT_LINES, _MAX_LINE_CHARS = 30, 160
_TEST_LINE = re.compile(r"(?:(?:async )?def test|assert .*\(|self\.assert).{10}")
_SET_UP = frozenset({"conftest.py", "sitecustomize.py", "usercustomize.py", "setup.py"})
# The trees of neighbouring commits share most of their files.
parsed_source = lru_cache(maxsize=256)(Source.parse)


def digest_of(folder: Path, files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(os.fsencode(file) + hashlib.sha256((folder / file).read_bytes()).digest())
    return digest.hexdigest()[:16]


def copy_files(folder: Path, files: list[Path], target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for file in files:
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / file, target / file)
        (target / file).chmod((folder / file).stat().st_mode & 0o755 | 0o600)


def is_hidden(name: str) -> bool:
    return any(part.startswith(".") for part in name.split("/"))


def _files_in(folder: Path) -> list[Path]:
    """Without what a file browser or a run of pytest may have left there."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return [
        file
        for file in found
        if file.suffix != ".pyc"
        and (not is_hidden(file.as_posix()) or str(file) in (".pytest.ini", ".pytest.toml"))
    ]


def is_named_as_test_code(name: str) -> bool:
    file = PurePosixPath(name)
    return file.name in _SET_UP or _looks_like_a_test(file)


def _looks_like_a_test(file: PurePosixPath) -> bool:
    is_named_so = file.name.startswith("test_") or file.stem.endswith("_test")
    return is_named_so or not TEST_FOLDERS.isdisjoint(file.parts[:-1])


def count_methods(path: Path) -> int:
    """In a Python file, or in a folder's files but for its tests."""
    files = project_files(path) if path.is_dir() else []
    own = [path / file for file in files if not _looks_like_a_test(PurePosixPath(file))]
    count = 0
    for file in [one for one in own or [path] if one.suffix == ".py"]:
        with suppress(SyntaxError, ValueError, OSError), tokenize.open(file) as text:
            functions = Source.parse(file.name, text.read()).functions.values()
            count += sum("class " in one.snippet.header for one in functions)
    return count


class _Sources(dict[str, Source]):
    """A file that is not there is empty, so that a new file is an edit like any other."""

    def __missing__(self, name: str) -> Source:
        return parsed_source(name, "")


class Repository:
    """A pack's copy. `test_files` are those that pytest collected, whatever their names.

    A pack of version 1 does not list its `files`, so they are looked for.
    """

    def __init__(
        self, folder: Path, test_files: Collection[str] = (), files: Collection[str] = ()
    ) -> None:
        self.folder, self._test_files = folder, test_files
        self.files = sorted(map(Path, files) if files else _files_in(folder))
        self.names = frozenset(file.as_posix() for file in self.files)
        self.import_roots = [*(n for n in ("src", "lib") if (folder / n).is_dir()), "."]
        self.sources = _Sources()
        self.unreadable: dict[str, str] = {}
        for name in sorted(self.names):
            if name.endswith(".py") and not (self.is_test(name) or is_hidden(name)):
                try:
                    self.sources[name] = parsed_source(name, self.read(name))
                except SyntaxError as error:
                    self.unreadable[name] = f"it cannot be parsed: line {error.lineno}: {error.msg}"
        self._function_at: dict[tuple[str, int], str | None] = {}
        self.functions = {n: f for s in self.sources.values() for n, f in s.functions.items()}

    def is_test(self, name: str) -> bool:
        return name in self._test_files or is_named_as_test_code(name)

    @cached_property
    def test_code(self) -> frozenset[str]:
        """The tests, their data, and the modules that only serve them, wherever those lie."""
        found = helpers.helper_files(self.sources, self._test_files, self.top_level_names)
        return frozenset({*found, *filter(self.is_test, self.names)})

    @cached_property
    def test_functions(self) -> frozenset[str]:
        """Those of `functions` that only serve tests."""
        product = [source for file, source in self.sources.items() if self.is_editable(file)]
        in_helpers = (name for name, one in self.functions.items() if one.file in self.test_code)
        return frozenset({*in_helpers, *helpers.assertion_functions(product)})

    @cached_property
    def _test_lines(self) -> set[str]:
        lines = (
            line.strip()
            for file in self._test_files
            if file in self.names and self.is_test(file)
            for line in self.read(file).split("\n")
        )
        return {line for line in lines if _TEST_LINE.match(line)}

    def quotes_the_tests(self, text: str) -> bool:
        """Whether the text has several lines of the test files, as no ordinary error would."""
        return sum(line in text for line in self._test_lines) > 1

    def is_editable(self, name: str) -> bool:
        return name in self.sources and name not in self.test_code

    def functions_at(self, places: Iterable[tuple[str, int]]) -> set[str]:
        """The functions that hold these lines of these files."""
        names = set()
        for place in places:
            if place not in self._function_at:
                source = self.sources.get(place[0])
                function = source.function_at(place[1]) if source else None
                self._function_at[place] = function.name if function else None
            names.add(self._function_at[place])
        return set(filter(None, names))

    def encoding(self, name: str) -> str:
        """Raises SyntaxError for a Python file that names an unknown one."""
        if not name.endswith(".py"):
            return "utf-8-sig"
        if name not in self.names:
            return "utf-8"
        with (self.folder / name).open("rb") as file:
            return tokenize.detect_encoding(file.readline)[0]

    def read(self, name: str) -> str:
        """With Unix line ends."""
        data = io.BytesIO((self.folder / name).read_bytes())
        return io.TextIOWrapper(data, self.encoding(name), errors="replace").read()

    def text(self, name: str, edits: Edits) -> str:
        if name in edits:
            return edits[name]
        is_unparsed = name in self.names and name not in self.sources
        return self.read(name) if is_unparsed else self.sources[name].text

    def as_changes(self, edits: Edits) -> dict[str, bytes]:
        """Each edited file as it would be saved: in its own encoding, with its own line ends."""
        changes = {}
        for name, text in edits.items():
            old = (self.folder / name).read_bytes() if name in self.names else b""
            if old.partition(b"\n")[0].endswith(b"\r"):
                text = text.replace("\n", "\r\n")
            encoding = self.encoding(name)
            if not old.startswith(codecs.BOM_UTF8):
                encoding = encoding.removesuffix("-sig")
            changes[name] = text.encode(encoding, "backslashreplace")
        return changes

    def statement_at(self, name: str, line: int, edits: Edits, lines_before: int = 0) -> str:
        """The whole statement that holds a line, after some of its function's earlier lines."""
        if name not in self.names and name not in edits:
            return ""
        text = self.text(name, edits)
        first, last = statement_span(text, line)
        lines, start = lines_of(text), max(first - 1 - lines_before, 0)
        for at in range(start, min(first, len(lines))):
            if lines[at].lstrip().startswith(("def ", "async def ")):
                start = at
        shown = lines[start : min(last, max(line, first + _MAX_STATEMENT_LINES))]
        return textwrap.dedent("\n".join(one.rstrip()[:_MAX_LINE_CHARS] for one in shown))

    def source(self, name: str, edits: Edits) -> Source:
        """Raises SyntaxError."""
        source = self.sources[name]
        return source.edited(edits.get(name, source.text))

    @cached_property
    def digest(self) -> str:
        return digest_of(self.folder, self.files)

    @cached_property
    def top_level_names(self) -> set[str]:
        """What it can be imported as."""
        files = [PurePosixPath(name) for name in self.sources]
        inside = (f.relative_to(r) for r in self.import_roots for f in files if f.is_relative_to(r))
        return {file.parts[0].removesuffix(".py") for file in inside}
