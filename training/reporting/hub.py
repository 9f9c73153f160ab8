"""Uploads a run's adapters, its figures and its model card, as one commit."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi

from sparring.client.hub.errors import explained
from sparring.client.hub.repositories import Visibility, open_repository
from sparring.client.space import Space
from sparring.credentials import redacted_fields
from sparring.errors import UsageError
from sparring.shipped import WEIGHT_FILES, ShippedAdapter, is_built_in
from sparring.training.reporting.card import model_card
from sparring.training.store.run_folder import RunFolder

if TYPE_CHECKING:
    from sparring.training.settings import Settings

_RECORD, _EPISODES = "run/", "episodes.jsonl"
_LOCAL_KEYS = {"env_url", "job"}
_POLICY_KEYS = ("policy", "temperature", "max_tokens", "thinking", "dtype", "stage")
_log = logging.getLogger(__name__)


def _is_ours(name: str) -> bool:
    return name.startswith(_RECORD) or Path(name).name in WEIGHT_FILES


def draws_own_tasks(space: Space, settings: "Settings") -> bool:
    """Whether a run with these settings could meet a task that is not built in."""
    listed = space.catalog(settings.game, tools=settings.options.get("tools") is True)
    return not all(is_built_in(settings.game, task.source) for task in listed)


def has_own_data(folder: RunFolder) -> bool:
    """Whether the run was trained or evaluated on anything but built-in tasks."""
    if folder.kind() != "train":
        return True
    named = (row for row in folder.rows(_EPISODES) if "source" in row.get("tags", ()))
    trained_on = {(row["game"], row["tags"]["source"]) for row in named}
    results = (folder.evaluations() | folder.other_evaluations()).values()
    scored_on = {(result.game, source) for result in results for source in result.by_source or [""]}
    return not (trained_on and all(is_built_in(*pair) for pair in trained_on | scored_on))


def prepare_repository(
    repo: str,
    private: bool = False,
    force: bool = False,
    *,
    public: bool = False,
    has_own_data: bool = True,
) -> list[str]:
    """The repository's files. It is created if need be, and the token must be able to write."""
    opened = open_repository(repo, "model", Visibility(private, public), has_own_data)
    taken = [name for name in opened.files if _is_ours(name) or name == "README.md"]
    if taken and not force:
        raise UsageError(f"{repo} already has {taken[0]}: choose another, or pass --force")
    _log.info("%s is %s", repo, "private" if opened.is_private else "public")
    return opened.files


def _bare_policy(policy: dict[str, Any]) -> dict[str, Any]:
    """The policy without its endpoint and its request's fields, where a key may have been kept."""
    adapter = policy.get("adapter") and Path(policy["adapter"]).name
    kept = {key: policy[key] for key in _POLICY_KEYS if key in policy}
    return dict(redacted_fields(kept | {"adapter": adapter}))


def _figures(folder: RunFolder) -> Iterator[tuple[str, bytes]]:
    """The files of `run/`. They hold no episode, no URL and no path of the data."""
    record = {key: value for key, value in folder.record().items() if key not in _LOCAL_KEYS}
    record["settings"].pop("vllm_server_url", None)
    if "data" in record["settings"]:
        record["settings"]["data"] = Path(record["settings"]["data"]).name
    yield "run.json", json.dumps(redacted_fields(record), indent=2).encode()
    if (folder.path / "metrics.jsonl").exists():
        yield "metrics.jsonl", (folder.path / "metrics.jsonl").read_bytes()
    for name, result in (folder.evaluations() | folder.other_evaluations()).items():
        policies = {role: _bare_policy(policy) for role, policy in result.policies.items()}
        bare = result.model_copy(update={"episodes": [], "policies": policies})
        yield f"eval/{name}.json", bare.model_dump_json(indent=1, exclude=_LOCAL_KEYS).encode()


def _files(folder: RunFolder, repo: str) -> dict[str, bytes | Path]:
    roles = sorted(path.parent.name for path in folder.path.glob(f"adapters/*/{WEIGHT_FILES[1]}"))
    if not roles or folder.kind() == "tune-prompt":
        raise UsageError(f"{folder.path} has no adapter for a role, so there is nothing to push")
    files: dict[str, bytes | Path] = {"README.md": model_card(folder, repo, roles).encode()}
    for role in roles:
        # A lone adapter is at the top, where PEFT looks by default.
        place = f"{role}/" if len(roles) > 1 else ""
        files |= {place + name: folder.adapter(role) / name for name in WEIGHT_FILES}
    return files | {_RECORD + name: content for name, content in _figures(folder)}


def push(
    folder: RunFolder,
    repo: str,
    private: bool = False,
    force: bool = False,
    *,
    public: bool = False,
) -> str:
    """Uploads the run in place of any earlier one, and returns the repository's URL.

    A run on the user's own tasks or data goes only to a private repository, unless `public`.
    """
    files, is_own = _files(folder, repo), has_own_data(folder)
    with explained(repo, f"The run is whole, and `sparring push {folder.path} {repo}` uploads it"):
        present = prepare_repository(repo, private, force, public=public, has_own_data=is_own)
        operations: list[CommitOperation] = [
            *(
                CommitOperationDelete(name)
                for name in present
                if _is_ours(name) and name not in files
            ),
            *(CommitOperationAdd(name, content) for name, content in files.items()),
        ]
        api = HfApi()
        api.create_commit(repo, operations, commit_message="Upload adapters and their results")
    return f"{api.endpoint}/{repo}"


def push_shipped(
    adapters: Sequence[ShippedAdapter],
    owner: str,
    private: bool = False,
    force: bool = False,
    *,
    public: bool = False,
) -> dict[str, str]:
    """Uploads each to its own repository, once all are checked, and returns their URLs."""
    if "/" in owner:
        raise UsageError(f"each adapter gets a repository: give only the owner, not {owner!r}")
    repos = {f"{owner}/sparring-{one.info.game}-{one.info.role}": one for one in adapters}
    for repo, adapter in repos.items():
        prepare_repository(repo, private, force, public=public, has_own_data=adapter.has_own_data)
    api = HfApi()
    for repo, adapter in repos.items():
        with explained(repo, "Run it again with --force"):
            operations = [CommitOperationAdd(path.name, path) for path in adapter.files()]
            api.create_commit(repo, operations, commit_message="Upload the adapter and its score")
    return {repo: f"{api.endpoint}/{repo}" for repo in repos}
