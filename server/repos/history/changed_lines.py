"""The lines that a commit adds, and whether another tree already holds them."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from sparring.server.repos.trees import Changes, Files

# A shorter line, such as `else:`, says nothing of where it came from.
_LEAST_CHARS = 8
_HELD_SHARE = 0.8

# The lines of code that a fix adds, by their file's path as it is imported.
FixLines = Mapping[str, frozenset[str]]


def text_of(files: Files, name: str) -> str:
    """Empty for a file that is not there."""
    data = files[name].data if name in files else b""
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def added_lines(before: Files, after: Files, name: str) -> list[str]:
    """In order. A line that has only moved is not among them."""
    old, added = Counter(text_of(before, name).split("\n")), []
    for line in text_of(after, name).split("\n"):
        old[line] -= 1
        if old[line] < 0:
            added.append(line)
    return added


def size_of(before: Files, after: Files, fix: Changes) -> int:
    """The lines that it adds or removes."""
    return sum(len(added_lines(before, after, n) + added_lines(after, before, n)) for n in fix)


@lru_cache(maxsize=256)
def _lines(data: bytes) -> frozenset[str]:
    stripped = (line.strip() for line in data.decode(errors="replace").split("\n"))
    return frozenset(line for line in stripped if len(line) >= _LEAST_CHARS)


def _lines_at(files: Files, path: str) -> frozenset[str]:
    names = (name for name in (path, f"src/{path}", f"lib/{path}") if name in files)
    return _lines(next((files[name].data for name in names), b""))


def fix_lines(before: Files, after: Files, fix: Changes) -> FixLines:
    paths = (name.removeprefix("src/").removeprefix("lib/") for name in fix)
    return {path: _lines_at(after, path) - _lines_at(before, path) for path in paths}


def holds(files: Files, fix: FixLines) -> bool:
    found = sum(len(lines & _lines_at(files, path)) for path, lines in fix.items())
    return found > 0 and found >= _HELD_SHARE * sum(map(len, fix.values()))
