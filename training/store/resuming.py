"""How a run takes its folder: as a new one, to resume it, or to replace it."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel

from sparring.errors import UsageError
from sparring.training import processes
from sparring.training.store.run_folder import LOGS, RunFolder, require_unused

Start = Literal["new", "resume", "replace"]

# What a run writes. Replacing one leaves any other file in its folder alone.
_WRITTEN = (*LOGS, "adapters", "eval", "tensorboard", "summary.json", "best_prompt.txt")
_DRAWN = ("report.md", "reward.png", "success.png", "progress.png", "loss.png")
_log = logging.getLogger(__name__)


def start_from(resume: bool, force: bool) -> Start:
    if resume and force:
        raise UsageError("--resume keeps a run and --force replaces it: give one of them")
    return "resume" if resume else "replace" if force else "new"


def stored_settings(path: Path, start: Start, kind: str) -> dict[str, Any] | None:
    """Those of the run to resume, if it had begun. Raises if the folder cannot be taken."""
    folder = RunFolder(path)
    if start == "new" or not folder.has_begun():
        require_unused(path)
        return None
    if start == "replace":
        return None
    if folder.kind() != kind:
        raise UsageError(f"{path} is a run of `sparring {folder.kind()}`, which can resume it")
    if "inputs" not in folder.record():
        raise UsageError(f"{path} was made by a release that kept no checkpoints: it cannot resume")
    return folder.settings()


def has_finished(folder: RunFolder, settings: BaseModel, start: Start) -> bool:
    """Whether there is nothing left to resume."""
    if not (start == "resume" and folder.has_begun() and folder.record().get("finished")):
        return False
    _check_settings(folder, settings)
    return True


def _check_settings(folder: RunFolder, settings: BaseModel) -> None:
    stored = folder.settings()
    for name, value in settings.model_dump(mode="json", exclude_unset=True).items():
        had = stored.get(name, value)
        if had != (had | value if name == "options" else value):
            raise UsageError(f"{folder.path} was begun with {name}={had!r}, not {value!r}")


def _note_new_rules(folder: RunFolder, version: int) -> None:
    """The run goes on, since its work is the user's. Its record and its report say what changed."""
    begun_under = folder.record().get("rules_version", 1)
    if version != begun_under:
        _log.warning(
            "%s began under version %d of the game's rules, and this server has version %d. "
            "Its scores from before and after now are not strictly comparable",
            folder.path,
            begun_under,
            version,
        )
        folder.update_record(resumed_under_rules_version=version)


def _take(
    folder: RunFolder,
    settings: BaseModel,
    env_url: str,
    inputs: str,
    start: Start,
    rules_version: int | None,
) -> None:
    if start == "resume" and folder.has_begun():
        _check_settings(folder, settings)
        if rules_version:
            _note_new_rules(folder, rules_version)
        if folder.record().get("inputs") != inputs:
            raise UsageError(
                f"the tasks or data of {folder.path} have changed since it began. Resume it with "
                "the same ones (and the same --tasks, and number of processes), or start a new run"
            )
        return
    if start == "replace" and folder.has_begun():
        older = [old for old in folder.checkpoints.iterdir() if old.name != "lock"]
        for old in [*older, *(folder.path / name for name in (*_WRITTEN, *_DRAWN, "run.json"))]:
            if old.is_dir() and not old.is_symlink():
                shutil.rmtree(old)
            else:
                old.unlink(missing_ok=True)
    rules = {"rules_version": rules_version} if rules_version else {}
    folder.create(settings, env_url, inputs=inputs, **rules)


@contextmanager
def holding(
    folder: RunFolder,
    settings: BaseModel,
    env_url: str,
    inputs: object,
    start: Start,
    rules_version: int | None = None,
) -> Iterator[None]:
    """Keeps other runs out of the folder. If the block ends well, the run is marked finished.

    `inputs` is what the run will read, as JSON data. A run resumes only on the same.
    `rules_version` is that of the game, if the run plays one.
    """
    digest = hashlib.sha256(json.dumps([inputs, processes.count()]).encode()).hexdigest()[:16]
    if start == "new" or not folder.has_begun():
        require_unused(folder.path)
    processes.wait_for_all()
    with ExitStack() as stack:
        if processes.is_main():
            try:
                folder.checkpoints.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(folder.checkpoints / "lock", blocking=False))
            except Timeout:
                raise UsageError(f"another process is still writing {folder.path}") from None
            except OSError as error:
                raise UsageError(f"cannot write a run to {folder.path}: {error.strerror}") from None
            _take(folder, settings, env_url, digest, start, rules_version)
        processes.wait_for_all()
        yield
        if processes.is_main():
            folder.mark_finished()
    if processes.is_main():
        shutil.rmtree(folder.checkpoints)
    processes.wait_for_all()
