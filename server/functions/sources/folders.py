"""Finds a project's own files in its folder: not its environments, builds or ignored files."""

from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

_NEVER_OURS = ("site-packages", "dist-packages", "node_modules", "__pycache__", "__pypackages__")
# A package may have one of these names too, and then has an `__init__.py`.
_USUALLY_NOT_OURS = ("build", "dist", "venv")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")

# Each `.gitignore` in force with its folder, the outermost first.
_Ignores = list[tuple[Path, GitIgnoreSpec]]


def _ignores_in(folder: Path) -> _Ignores:
    if not (file := folder / ".gitignore").is_file():
        return []
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    return [(folder, GitIgnoreSpec.from_lines(lines))]


def _is_ignored(path: Path, ignores: _Ignores) -> bool:
    for folder, patterns in reversed(ignores):
        name = path.relative_to(folder).as_posix() + ("/" if path.is_dir() else "")
        if (verdict := patterns.check_file(name).include) is not None:
            return verdict
    return False


def _is_foreign(folder: Path) -> bool:
    return (
        folder.name in _NEVER_OURS
        or folder.suffix == ".egg-info"
        or (folder.name in _USUALLY_NOT_OURS and not (folder / "__init__.py").exists())
        or any((folder / mark).exists() for mark in _MARKS_OF_AN_ENVIRONMENT)
    )


def _walk(folder: Path, ignores: _Ignores) -> Iterator[Path]:
    ignores = ignores + _ignores_in(folder)
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or _is_ignored(path, ignores):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not (path.is_symlink() or _is_foreign(path)):
            yield from _walk(path, ignores)


def project_files(folder: Path) -> list[Path]:
    """Relative to the folder, in order. It is read even if its own repository ignores it."""
    folder = folder.resolve()
    top = next((one for one in (folder, *folder.parents) if (one / ".git").exists()), folder)
    above = [parent for parent in reversed(folder.parents) if parent.is_relative_to(top)]
    ignores = [entry for parent in above for entry in _ignores_in(parent)]
    if _is_ignored(folder, ignores):
        ignores = []
    return [path.relative_to(folder) for path in _walk(folder, ignores)]
