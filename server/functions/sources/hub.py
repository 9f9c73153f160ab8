"""Fetches the task files of a Hub dataset: `hf://datasets/OWNER/NAME[@REVISION][/PATH]`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from huggingface_hub import HfApi, errors, hf_hub_download, snapshot_download
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars

from sparring.errors import UsageError

MAX_DATASET_BYTES = 64 << 20

_LOCATION = re.compile(
    r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/\w+|[^/@]+))?(?:/(?P<path>[^@]*))?"
)
_TASK_FILE = re.compile(r"\.((jsonl?|ndjson)(\.gz)?|parquet)$", re.IGNORECASE)
_METADATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_TIMEOUT_SECONDS = 10


class HubUnreachable(UsageError):
    """The Hub gave no answer, so a copy that was fetched earlier is the best there is."""


@dataclass(frozen=True)
class Dataset:
    repo: str
    revision: str | None
    path: str

    @classmethod
    def at(cls, location: str) -> "Dataset":
        parts = _LOCATION.fullmatch(location)
        if not parts:
            raise UsageError(
                f"{location} is not a Hub dataset: use hf://datasets/OWNER/NAME[@REVISION][/PATH]"
            )
        revision = parts["revision"] and unquote(parts["revision"])
        return cls(parts["repo"], revision, (parts["path"] or "").strip("/"))

    @property
    def name(self) -> str:
        return f"hf://datasets/{self.repo}"

    def _task_files(self, names: Iterable[str]) -> list[str]:
        found = sorted(
            name
            for name in names
            if _TASK_FILE.search(name)
            and (path := PurePosixPath(name)).is_relative_to(self.path)
            and path.name not in _METADATA
            and not any(part.startswith(".") for part in path.parts)
        )
        if not found:
            where = f" under {self.path}" if self.path else ""
            raise UsageError(f"{self.name} has no JSON, JSONL or Parquet file{where}")
        return found

    def _download(self) -> dict[str, Path]:
        info = HfApi().dataset_info(
            self.repo, revision=self.revision, files_metadata=True, timeout=_TIMEOUT_SECONDS
        )
        sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
        names = self._task_files(sizes)
        if sum(sizes[name] for name in names) > MAX_DATASET_BYTES:
            raise UsageError(
                f"{self.name} is over the limit of {MAX_DATASET_BYTES >> 20} MB: "
                "name one of its files or folders"
            )
        if not are_progress_bars_disabled("huggingface_hub.http_get"):
            disable_progress_bars("huggingface_hub.http_get")
        files = {
            name: Path(
                hf_hub_download(self.repo, name, repo_type="dataset", revision=self.revision)
            )
            for name in names
        }
        # When a download fails, the client gives an older copy and says nothing.
        if any(info.sha not in file.parts for file in files.values()):
            raise HubUnreachable(f"the Hub did not give the latest files of {self.name}")
        return files

    def fetch(self) -> dict[str, Path]:
        """Each task file's name in the dataset, and its copy in the Hub's local cache."""
        try:
            return self._download()
        except UsageError:
            raise
        except errors.RevisionNotFoundError:
            raise UsageError(f"{self.name} has no revision {self.revision!r}") from None
        except errors.HFValidationError as error:
            raise UsageError(f"{self.name} is not a dataset's name: {error}") from None
        except Exception as error:  # The client passes on whatever its HTTP library raises.
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status in (401, 403, 404):
                raise UsageError(
                    f"{self.name} was not found. If it is private or gated, set HF_TOKEN to a "
                    "token that can read it"
                ) from None
            cause = f"it answers {status}" if status else type(error).__name__
            raise HubUnreachable(f"cannot reach the Hub for {self.name} ({cause})") from None

    def cached(self) -> dict[str, Path]:
        """The files as they were last fetched, if they ever were."""
        try:
            folder = Path(
                snapshot_download(
                    self.repo, repo_type="dataset", revision=self.revision, local_files_only=True
                )
            )
        except errors.LocalEntryNotFoundError:
            return {}
        names = (file.relative_to(folder).as_posix() for file in folder.rglob("*"))
        return {name: folder / name for name in self._task_files(names)}
