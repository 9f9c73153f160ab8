"""Reads the episodes of an eval file, an episodes file, a progress file or a whole run."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sparring.errors import UsageError
from sparring.models import TOOLS_EPISODE_FORMAT_VERSION, Episode
from sparring.training.store.progress import SUFFIX


def _episode(row: dict[str, Any], path: Path) -> Episode:
    if row.get("format_version", 1) > TOOLS_EPISODE_FORMAT_VERSION:
        raise UsageError(f"{path} was made by a later release: upgrade Sparring")
    return Episode.model_validate(row)


def _rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    text = path.read_text(encoding="utf-8-sig")
    first, end = json.JSONDecoder().raw_decode(text := text.lstrip())
    if "episodes" in first:
        yield from ((path.stem, row) for row in first["episodes"])
        return
    # A run that is going on, or was killed, may be in the middle of its last line.
    lines = filter(str.strip, text[end:].split("\n")[:-1])
    for row in (first, *map(json.loads, lines)):
        if path.suffix != SUFFIX:
            stage = f"{row['stage']}, step {row.get('step', 0)}" if "stage" in row else path.stem
            yield stage, row
        elif "episode" in row:
            yield "unfinished run", row["episode"]


def _from_file(path: Path) -> list[tuple[str, Episode]]:
    try:
        return [(label, _episode(row, path)) for label, row in _rows(path)]
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, AttributeError):
        raise UsageError(f"{path} is not an eval file or a file of episodes") from None


def read_episodes(path: Path) -> list[tuple[str, Episode]]:
    """Each episode, after the name of its evaluation or stage. A run's final scores come first."""
    files = [path]
    if path.is_dir():
        files = sorted(path.glob("eval/*.json"), key=lambda file: (file.stem != "final", file))
        files += [file for file in path.glob("episodes.jsonl") if file.stat().st_size]
    elif not path.exists() and (unfinished := path.with_name(path.name + SUFFIX)).exists():
        files = [unfinished]
    found = [entry for file in files for entry in _from_file(file)]
    if not found:
        raise UsageError(f"{path} holds no episodes")
    return found
