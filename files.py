"""Writes the files that users keep: whole or not at all, and over no other without leave."""

import os
from pathlib import Path

from sparring.errors import UsageError

PARTIAL = ".partial"


def write_whole(path: Path, text: str) -> None:
    """Written beside the target and then renamed, so that no reader sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
    except OSError:  # Most likely the disk is full, and half a file would keep it so.
        partial.unlink(missing_ok=True)
        raise
    partial.replace(path)


def check_destination(path: Path, force: bool) -> None:
    if path.is_dir():
        raise UsageError(f"{path} is a folder: -o takes a file")
    if path.exists() and not force:
        raise UsageError(f"{path} already exists: choose another file, or pass --force")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"cannot write {path}: {folder} is not a folder that can be written to")
