"""A pack's folder while it is mined: begun, taken up again, or replaced once another is whole."""

import shutil
from contextlib import suppress
from pathlib import Path

from sparring import jobs
from sparring.errors import UsageError
from sparring.files import PARTIAL
from sparring.locations import PACK_FILE
from sparring.server.repos.manifest import (
    OWN_ENVIRONMENT,
    REPOSITORY,
    REQUIREMENTS,
    TASKS,
    TREES,
    Manifest,
)

JOURNAL = "mining.jsonl"
# Inside a pack, the folder where its replacement is mined.
STAGING = ".replacement"


def clear(folder: Path) -> None:
    """Removes what mining writes. The manifest goes last, since it marks the folder as ours."""
    shutil.rmtree(folder / REPOSITORY, ignore_errors=True)
    if _is_installed(folder):
        shutil.rmtree(folder / OWN_ENVIRONMENT, ignore_errors=True)
    for name in (TASKS, TREES, JOURNAL, REQUIREMENTS, PACK_FILE):
        (folder / name).unlink(missing_ok=True)


def _stored(folder: Path) -> Manifest | None:
    """The folder's manifest, if it has a readable one."""
    with suppress(UsageError):
        return Manifest.read(folder)
    return None


def _is_installed(folder: Path) -> bool:
    """Whether its environment was made by `--install`, and not by the user."""
    manifest = _stored(folder)
    return manifest is not None and manifest.installed is not None


def move_into_place(folder: Path) -> None:
    """Moves a finished replacement into place. After a kill, another call completes the move."""
    staging = folder / STAGING
    if (manifest := _stored(staging)) and manifest.counts and manifest.counts.tasks:
        if (staging / TASKS).exists():
            if (staging / (TREES if manifest.history else REPOSITORY)).exists():
                if not (staging / REQUIREMENTS).exists():
                    (folder / REQUIREMENTS).unlink(missing_ok=True)
                if manifest.installed is not None or _is_installed(folder):
                    shutil.rmtree(folder / OWN_ENVIRONMENT, ignore_errors=True)
                shutil.rmtree(folder / REPOSITORY, ignore_errors=True)
                (folder / TREES).unlink(missing_ok=True)
            for name in (
                TREES if manifest.history else REPOSITORY,
                OWN_ENVIRONMENT,
                REQUIREMENTS,
                TASKS,
            ):
                if (staging / name).exists():
                    (staging / name).replace(folder / name)
        (staging / PACK_FILE).replace(folder / PACK_FILE)
        shutil.rmtree(staging)


def begin(folder: Path, wanted: Manifest, force: bool) -> tuple[Path, Manifest]:
    """The folder to mine in, and the manifest of the run to go on with."""
    move_into_place(folder)
    for leftover in (PACK_FILE + PARTIAL, TASKS + PARTIAL, f"{PACK_FILE}.part", f"{TASKS}.part"):
        (folder / leftover).unlink(missing_ok=True)
    if (
        wanted.installed is not None
        and (folder / OWN_ENVIRONMENT).exists()
        and not _is_installed(folder)
    ):
        raise UsageError(
            f"--install would replace your {folder / OWN_ENVIRONMENT}: remove it first"
        )
    if not (folder / PACK_FILE).exists():
        if any(path.name != OWN_ENVIRONMENT for path in folder.iterdir()):
            raise UsageError(f"{folder} is not empty, and is not a pack: choose another folder")
    elif not force:
        stored = Manifest.read(folder)
        if stored.survey or stored.counts or (folder / JOURNAL).exists():
            jobs.require_same(stored.identity(), wanted.identity(), folder)
            if stored.counts or stored.format_version == wanted.format_version:
                return folder, stored
    elif (folder / TASKS).exists():
        folder = folder / STAGING
        folder.mkdir(exist_ok=True)
        begun = _stored(folder) if (folder / JOURNAL).exists() else None
        if begun and begun.identity() == wanted.identity():
            return folder, begun
    clear(folder)
    return folder, wanted
