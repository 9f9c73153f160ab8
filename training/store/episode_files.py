"""Reads the episodes of an eval file, an episodes file, a progress file or a whole run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sparring.errors import UsageError
from sparring.files import json_rows
from sparring.models import ARTIFACTS_EPISODE_FORMAT_VERSION, Episode
from sparring.training.evaluation.progress import SUFFIX


def _episode(row: dict[str, Any], path: Path) -> Episode:
    if row.get("format_version", 1) > ARTIFACTS_EPISODE_FORMAT_VERSION:
        raise UsageError(f"{path} was made by a later release: upgrade Sparring")
    return Episode.model_validate(row)


def _rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    # A log that is still being written may end in half of a line. An eval file has no line end.
    is_log = path.suffix == SUFFIX or path.name == "episodes.jsonl"
    for _, row in json_rows(path, unfinished=is_log):
        if "episodes" in row:
            yield from ((path.stem, episode) for episode in row["episodes"])
        elif path.suffix != SUFFIX:
            stage = f"{row['stage']}, step {row.get('step', 0)}" if "stage" in row else path.stem
            yield stage, row
        elif "episode" in row:
            yield "unfinished run", row["episode"]


def _from_file(path: Path) -> list[tuple[str, Episode]]:
    try:
        return [(label, _episode(row, path)) for label, row in _rows(path)]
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
