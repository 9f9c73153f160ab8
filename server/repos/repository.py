"""Copies a repository out of a user's checkout, and tells its source from its tests."""

import hashlib
import io
import os
import shutil
import tokenize
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import filterfalse
from pathlib import Path, PurePosixPath

from sparring.errors import UsageError
from sparring.locations import is_pack
from sparring.server.functions.sources.folders import project_files
from sparring.server.repos.sources import Source

MAX_FILES, MAX_BYTES = 20_000, 200 << 20

# The edited text of each source file that differs from the repository's.
Edits = Mapping[str, str]

# Git may ignore these, or their names may hide them, yet the tests need them.
_ALSO_NEEDED = (".pytest.ini", ".pytest.toml", "*.egg-info/*", "src/*.egg-info/*")
_BUILT_IN_PACKAGES = ("_version.py", "version.py", "*.so")
_OLD_COPIES = (".pyo", ".orig", ".bak", ".rej", "~")
_TEST_FOLDERS = frozenset({"test", "tests"})
_SET_UP = frozenset({"conftest.py", "sitecustomize.py", "usercustomize.py", "setup.py"})


def files_to_copy(checkout: Path) -> list[Path]:
    """Relative to it. Hidden files stay behind: among them are `.git` and `.env`."""
    if not checkout.is_dir():
        raise UsageError(f"{checkout} is not a folder")
    files = set(project_files(checkout))
    packs = {file.parent for file in files if is_pack(str(checkout / file.parent))}
    packages = [file.parent for file in files if file.name == "__init__.py"]
    found = [path for pattern in _ALSO_NEEDED for path in checkout.glob(pattern)]
    found += [
        p for one in packages for name in _BUILT_IN_PACKAGES for p in (checkout / one).glob(name)
    ]
    files |= {path.relative_to(checkout) for path in found if path.is_file()}
    kept = [f for f in files if not f.name.endswith(_OLD_COPIES) and packs.isdisjoint(f.parents)]
    kept = list(filterfalse(_is_litter, kept))
    if len(kept) > MAX_FILES or sum((checkout / f).stat().st_size for f in kept) > MAX_BYTES:
        raise UsageError(
            f"{checkout} is over the limit of {MAX_FILES:,} files or {MAX_BYTES >> 20} MB: "
            "name what the tests do not need in its .gitignore"
        )
    return sorted(kept)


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


def _is_litter(file: Path) -> bool:
    """What a file browser or a run of pytest may have left in a pack."""
    is_hidden = any(part.startswith(".") for part in file.parts) and str(file) not in _ALSO_NEEDED
    return is_hidden or file.suffix == ".pyc"


def _looks_like_a_test(file: PurePosixPath) -> bool:
    is_named_so = file.name.startswith("test_") or file.stem.endswith("_test")
    return is_named_so or not _TEST_FOLDERS.isdisjoint(file.parts[:-1])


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


class Repository:
    """A pack's copy. `test_files` are those that pytest collected, whatever their names."""

    def __init__(self, folder: Path, test_files: Collection[str] = ()) -> None:
        self.folder, self._test_files = folder, test_files
        found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        self.files = sorted(filterfalse(_is_litter, found))
        self.names = frozenset(file.as_posix() for file in self.files)
        self.import_roots = [*(n for n in ("src", "lib") if (folder / n).is_dir()), "."]
        self.sources: dict[str, Source] = {}
        self.unreadable: dict[str, str] = {}
        for name in sorted(self.names):
            if name.endswith(".py") and not self.is_test(name):
                try:
                    self.sources[name] = Source.parse(name, self.read(name))
                except SyntaxError as error:
                    self.unreadable[name] = f"it cannot be parsed: line {error.lineno}: {error.msg}"
        self.functions = {n: f for s in self.sources.values() for n, f in s.functions.items()}

    def is_test(self, name: str) -> bool:
        file = PurePosixPath(name)
        return name in self._test_files or file.name in _SET_UP or _looks_like_a_test(file)

    def encoding(self, name: str) -> str:
        """Raises SyntaxError for a Python file that names an unknown one."""
        if not name.endswith(".py"):
            return "utf-8-sig"
        with (self.folder / name).open("rb") as file:
            return tokenize.detect_encoding(file.readline)[0]

    def read(self, name: str) -> str:
        """With Unix line ends."""
        data = io.BytesIO((self.folder / name).read_bytes())
        return io.TextIOWrapper(data, self.encoding(name), errors="replace").read()

    def text(self, name: str, edits: Edits) -> str:
        if name in self.sources:
            return edits.get(name, self.sources[name].text)
        return self.read(name)

    def source(self, name: str, edits: Edits) -> Source:
        """Raises SyntaxError."""
        return self.sources[name].edited(self.text(name, edits))

    @cached_property
    def top_level_names(self) -> set[str]:
        """What it can be imported as."""
        files = [PurePosixPath(name) for name in self.sources]
        inside = (f.relative_to(r) for r in self.import_roots for f in files if f.is_relative_to(r))
        return {file.parts[0].removesuffix(".py") for file in inside}
