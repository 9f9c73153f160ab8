"""Keeps what an `eval` or a `collect` has done, whatever stops it, and says how to go on."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sparring.errors import SparringError, UsageError
from sparring.files import check_destination

if TYPE_CHECKING:
    from sparring.training.store.progress import Progress

_log = logging.getLogger(__name__)


@dataclass
class Work:
    """Set `is_done` once the output holds every episode. Until then, the progress file stays."""

    progress: "Progress"
    resume: bool
    force: bool
    is_done: bool = False

    def has_ended_before(self, *outputs: Path) -> bool:
        """Whether --resume finds the work done. Raises UsageError if an output is in the way."""
        for path in outputs:
            check_destination(path, self.force or self.resume)
        is_written = any(path.exists() for path in outputs)
        return self.resume and is_written and not (self.progress.was_begun or self.force)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SparringError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def keeping(out: Path | None, resume: bool, force: bool) -> Iterator[Work]:
    """With no `out`, the progress goes to a temporary folder, which stays if the run is cut off."""
    from sparring.training.store.progress import Progress

    if resume and not out:
        raise UsageError("--resume needs the -o of the run that it goes on with")
    path = out or Path(tempfile.mkdtemp(prefix="sparring-"), "eval.json")
    check_destination(path, force=True)
    work = Work(progress := Progress(path), resume, force)
    if progress.was_begun and not resume:
        if not force:
            progress.close(is_needed=True)
            raise UsageError(
                f"{path} has a run that is not finished: --resume goes on with it, and --force "
                "starts again"
            )
        progress.start_again()
    try:
        yield work
    finally:
        progress.close(is_needed=not work.is_done)
        if progress.path.exists():
            flags = "--resume" if out else f"-o {path} --resume"
            kept = f"{len(progress.episodes)} finished episodes are kept in {progress.path}"
            if progress.episodes or not progress.was_begun:
                _log.warning("%s. To go on, give the same command with %s", kept, flags)
        elif not out:
            shutil.rmtree(path.parent)
