"""Finds a model's tokenizer and a role's adapter, without loading torch."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, errors, snapshot_download

from sparring.errors import UsageError


@contextmanager
def loading(what: str) -> Iterator[None]:
    """A wrong name or folder is the user's mistake. The libraries' first line says which."""
    try:
        yield
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(f"cannot load {what}: {reason}") from None


def load_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    with loading(f"the model {name!r}"):
        tokenizer = AutoTokenizer.from_pretrained(name)
    if not tokenizer.chat_template:
        raise UsageError(f"the model {name!r} has no chat template: choose an instruct model")
    return tokenizer


_CONFIG = "adapter_config.json"
_FILES = [f"*{_CONFIG}", "*adapter_model.*"]

_log = logging.getLogger(__name__)


def _download(repo: str) -> Path:
    try:
        # Asked first: a download that cannot reach the Hub gives an older copy, and says nothing.
        HfApi().model_info(repo, timeout=10)
        return Path(snapshot_download(repo, allow_patterns=_FILES))
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UsageError(
            f"cannot load the adapter {repo!r}: it is no folder, and was not found on the Hub. "
            "If it is private, set HF_TOKEN"
        ) from None
    except Exception as error:  # The client passes on whatever its HTTP library raises.
        cause = type(error).__name__
    try:
        cached = snapshot_download(repo, allow_patterns=_FILES, local_files_only=True)
    except errors.LocalEntryNotFoundError:
        raise UsageError(
            f"cannot load the adapter {repo!r}: it is no folder, and the Hub failed ({cause})"
        ) from None
    _log.warning("The Hub failed (%s), so %s is the copy that was fetched before", cause, repo)
    return Path(cached)


def adapter_folder(location: str, role: str) -> Path:
    """A role's adapter in a folder, a run folder or `OWNER/REPO`. `OWNER/REPO/ROLE` names one."""
    folder, parts = Path(location).expanduser(), location.split("/")
    if not folder.exists():
        if len(parts) not in (2, 3) or location[0] in "./~" or Path(parts[0]).is_dir():
            raise UsageError(f"cannot load the adapter {location!r}: there is no such folder")
        folder = _download("/".join(parts[:2])).joinpath(*parts[2:])
    if (folder / _CONFIG).is_file():
        return folder
    configs = [*folder.glob(f"*/{_CONFIG}"), *folder.glob(f"adapters/*/{_CONFIG}")]
    found = {config.parent.name: config.parent for config in configs}
    if role in found or len(found) == 1:
        return found.get(role) or configs[0].parent
    held = f"adapters for {', '.join(sorted(found))}, not the {role}" if found else f"no {_CONFIG}"
    raise UsageError(f"cannot load the adapter {location!r}: it has {held}")
