"""Uploads a run's adapters, its figures and its model card, as one commit."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi

from sparring.client.hub.errors import check_repository_name, explained
from sparring.errors import UsageError
from sparring.shipped import WEIGHT_FILES, ShippedAdapter
from sparring.training.reporting.card import model_card
from sparring.training.store.run_folder import RunFolder

_RECORD = "run/"


def _is_ours(name: str) -> bool:
    return name.startswith(_RECORD) or Path(name).name in WEIGHT_FILES


def prepare_repository(repo: str, private: bool = False, force: bool = False) -> list[str]:
    """Creates it if need be, and checks that the token can write there. Gives its files."""
    check_repository_name(repo)
    api = HfApi()
    with explained(repo, needs_token=True):
        api.create_repo(repo, private=private, exist_ok=True)
        api.auth_check(repo, write=True)
        info = api.model_info(repo)
    if private and not info.private:
        raise UsageError(f"{repo} already exists, and is public: --private cannot hide it")
    files = [file.rfilename for file in info.siblings or ()]
    if not force and (taken := [name for name in files if _is_ours(name) or name == "README.md"]):
        raise UsageError(f"{repo} already has {taken[0]}: choose another, or pass --force")
    return files


def _figures(folder: RunFolder) -> Iterator[tuple[str, bytes]]:
    """No episode, URL or path of the data: those may be private."""
    record = {key: value for key, value in folder.record().items() if key != "env_url"}
    if "data" in record["settings"]:
        record["settings"]["data"] = Path(record["settings"]["data"]).name
    yield "run.json", json.dumps(record, indent=2).encode()
    if (folder.path / "metrics.jsonl").exists():
        yield "metrics.jsonl", (folder.path / "metrics.jsonl").read_bytes()
    for name, result in (folder.evaluations() | folder.other_evaluations()).items():
        policies = {
            seat: policy | {"adapter": policy.get("adapter") and Path(policy["adapter"]).name}
            for seat, policy in result.policies.items()
        }
        bare = result.model_copy(update={"episodes": [], "policies": policies})
        yield f"eval/{name}.json", bare.model_dump_json(indent=1).encode()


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


def push(folder: RunFolder, repo: str, private: bool = False, force: bool = False) -> str:
    """Gives the repository's URL. An earlier push's adapters and figures are removed."""
    files = _files(folder, repo)
    with explained(repo, f"The run is whole, and `sparring push {folder.path} {repo}` uploads it"):
        present = prepare_repository(repo, private, force)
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
    adapters: Sequence[ShippedAdapter], owner: str, private: bool = False, force: bool = False
) -> dict[str, str]:
    """One repository for each adapter. Gives each one's URL. All are checked before any upload."""
    if "/" in owner:
        raise UsageError(f"each adapter gets a repository: give only the owner, not {owner!r}")
    repos = {f"{owner}/sparring-{one.info.game}-{one.info.role}": one for one in adapters}
    for repo in repos:
        prepare_repository(repo, private, force)
    api = HfApi()
    for repo, adapter in repos.items():
        with explained(repo, "Run it again with --force"):
            operations = [CommitOperationAdd(path.name, path) for path in adapter.files()]
            api.create_commit(repo, operations, commit_message="Upload the adapter and its score")
    return {repo: f"{api.endpoint}/{repo}" for repo in repos}
