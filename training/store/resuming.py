"""How a run takes its folder: as a new one, to resume it, or to replace it."""

import logging
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from sparring import jobs
from sparring.errors import SparringError, UsageError
from sparring.files import locked
from sparring.training import identity, processes
from sparring.training.store.migrations import current_settings, removed_settings_in_use
from sparring.training.store.run_folder import LOGS, RunFolder, require_unused

Start = Literal["new", "resume", "replace"]

# They change only memory or speed, so they are no part of a run's identity.
SPEED_SETTINGS = frozenset(
    {"micro_batch", "micro_batch_tokens", "share_prompts", "checkpoint_every", "checkpoint_minutes"}
    | {"vllm", "vllm_memory_share", "vllm_context_tokens", "vllm_server_url"}
)
# What a run writes. Replacing one leaves any other file in its folder alone.
_WRITTEN = (*LOGS, "adapters", "eval", "tensorboard", "summary.json", "best_prompt.txt")
_DRAWN = ("report.md", "reward.png", "success.png", "progress.png", "loss.png")
_RULES_ADVICE = (
    "Resume it against the server that it began with, or start again with --force. --new-rules "
    "goes on, but gives no comparison of its stages"
)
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
    _stored_facts(folder)
    return current_settings(folder)


def _stored_facts(folder: RunFolder) -> jobs.Identity:
    record = folder.record()
    if "job" in record:
        return dict(record["job"])
    if "inputs" not in record:
        raise UsageError(
            f"{folder.path} was made by a release that kept no checkpoints: it cannot resume"
        )
    rules = record.get("resumed_under_rules_version", record.get("rules_version", 1))
    return {"tasks_or_data": record["inputs"], "rules_version": rules}


class RunJob:
    """A run's identity: its settings, and the `facts` about its tasks, models and rules.

    `inputs` is what it reads, as JSON data. `vouched_for` names the facts that may have changed.
    """

    def __init__(
        self, settings: BaseModel, inputs: object, vouched_for: Collection[str] = (), **facts: Any
    ) -> None:
        self.settings, self._vouched_for = settings, vouched_for
        count = processes.count()
        read = jobs.digest([inputs, count])
        self.facts = jobs.identity(processes=count, tasks_or_data=read, **facts)

    def require_same(self, folder: RunFolder) -> None:
        """Raises AnotherJob unless the run in the folder is this one."""
        # A setting that a later release added is compared with its default.
        stored = type(self.settings).model_validate(current_settings(folder))
        before, now = (one.model_dump(mode="json") for one in (stored, self.settings))
        # Data is known by its content, so its file may move.
        may_differ = [*SPEED_SETTINGS, "data"]
        if not (before.get("preset") and now.get("preset")):
            may_differ.append("preset")
        identity.require_same(before, now, folder.path, may_differ=may_differ)
        facts = _stored_facts(folder)
        if folder.settings().get("ladder"):  # That hash covers the easier levels' draws too.
            del facts["tasks_or_data"]
        identity.require_same(facts, self.facts, folder.path, [*self._vouched_for, "rules_version"])
        if "rules_version" in self.facts and "rules_version" not in self._vouched_for:
            rules = {"rules_version": self.facts["rules_version"]}
            jobs.require_same(facts, rules, folder.path, _RULES_ADVICE)


def is_finished(folder: RunFolder, start: Start) -> bool:
    """Whether a resumed run has nothing left to do, provided that it is the same job."""
    return start == "resume" and folder.has_begun() and bool(folder.record().get("finished"))


def _remove_run(folder: RunFolder) -> None:
    older = [old for old in folder.checkpoints.iterdir() if old.suffix != ".lock"]
    for old in [*older, *(folder.path / name for name in (*_WRITTEN, *_DRAWN, "run.json"))]:
        if old.is_dir() and not old.is_symlink():
            shutil.rmtree(old)
        else:
            old.unlink(missing_ok=True)


def _take(folder: RunFolder, job: RunJob, env_url: str, start: Start) -> None:
    if start == "resume" and folder.has_begun():
        stored, rules = _stored_facts(folder), job.facts.get("rules_version")
        if rules and rules != stored["rules_version"]:
            folder.update_record(resumed_under_rules_version=rules)
        if used := removed_settings_in_use(folder):
            _log.warning("The run goes on without %s, which this release does not have", used)
            folder.update_record(began_with=used)
        facts = identity.with_earlier_endpoints(stored, job.facts)
        folder.update_record(settings=job.settings.model_dump(), job=facts)
        return
    if start == "replace" and folder.has_begun():
        _remove_run(folder)
    rules = {"rules_version": job.facts["rules_version"]} if "rules_version" in job.facts else {}
    folder.create(job.settings, env_url, job=job.facts, **rules)


def check_start(folder: RunFolder, job: RunJob, start: Start) -> None:
    """Raises UsageError unless the job can take the folder."""
    if start == "new" or not folder.has_begun():
        require_unused(folder.path)
    elif start == "resume":
        job.require_same(folder)


@contextmanager
def running(folder: RunFolder, job: RunJob, env_url: str, start: Start) -> Iterator[None]:
    """Keeps other runs out of the folder. If the block ends well, the run is marked finished."""
    check_start(folder, job, start)
    processes.wait_for_all()
    with ExitStack() as stack:
        if processes.is_main():
            try:
                folder.checkpoints.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UsageError(f"cannot write a run to {folder.path}: {error.strerror}") from None
            busy = f"another process is still writing {folder.path}"
            stack.enter_context(locked(folder.checkpoints / "run", busy))
            _take(folder, job, env_url, start)
        processes.wait_for_all()
        try:
            yield
            if processes.is_main():
                folder.update_record(finished=True)
        except SparringError as error:
            if not isinstance(error.__cause__, OSError):
                raise
            advice = "The last checkpoint stands: mend that, and go on with --resume"
            raise SparringError(f"{error}. {advice}") from None
    if processes.is_main():
        shutil.rmtree(folder.checkpoints)
    processes.wait_for_all()
