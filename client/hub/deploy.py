"""Creates or updates a Docker Space, and waits until it serves."""

import logging
import os
import re
import time
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import (
    CommitOperation,
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    get_token,
)

from sparring.client.hub.errors import check_repository_name, explained
from sparring.errors import SparringError, UsageError
from sparring.locations import DESK_PREFIX, PACK_FILE, is_desk, is_pack, without_split

_ROOT = Path(__file__).parents[2]
# Named one by one, since a checkout's root may also hold a user's own scripts.
_ROOT_MODULES = (
    "__init__",
    "app",
    "errors",
    "extras",
    "locations",
    "models",
    "shipped",
    "text",
    "tool_calls",
)


def _paths() -> Iterator[Path]:
    project = tomllib.loads((_ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    layout = project["tool"]["setuptools"]
    for package in layout["packages"]:
        folder = _ROOT.joinpath(*package.split(".")[1:])
        modules = [f"{name}.py" for name in _ROOT_MODULES] if folder == _ROOT else ["*.py"]
        for pattern in (*modules, *layout["package-data"].get(package, ())):
            yield from folder.glob(pattern)
    # The shipped adapters are in a checkout, and not in a wheel.
    yield from (path for path in _ROOT.glob("adapters/**/*") if path.is_file())


def image_files() -> dict[str, bytes]:
    files = {path.relative_to(_ROOT).as_posix(): path.read_bytes() for path in sorted(_paths())}
    # What follows the introduction links to the manual, which is not uploaded.
    files["README.md"] = files["README.md"].partition(b"\n![")[0]
    return files


POLL_SECONDS = 5.0

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SECRET_NAME = re.compile(r"(TOKEN|API_KEY|SECRET|PASSWORD)$", re.IGNORECASE)
_OUR_FOLDERS = ("cli/", "client/", "server/", "training/")
_UNDER_WAY = ("BUILDING", "RUNNING_BUILDING", "APP_STARTING", "RUNNING_APP_STARTING")
_log = logging.getLogger(__name__)


def _pack_files(pack: Path, target: str) -> dict[str, bytes]:
    """Without its environment, which the image builds from its requirements.txt."""
    if not (pack / "tasks.jsonl").is_file():
        raise UsageError(f"{pack} is not finished: run the same `sparring mine` again")
    paths = [path for path in (*pack.iterdir(), *pack.glob("repo/**/*")) if path.is_file()]
    return {
        f"{target}/{path.relative_to(pack).as_posix()}": path.read_bytes() for path in sorted(paths)
    }


@dataclass(frozen=True)
class Deployment:
    repo: str
    files: dict[str, bytes] = field(repr=False)
    variables: dict[str, str]
    secrets: dict[str, str] = field(repr=False)

    @classmethod
    def plan(
        cls,
        repo: str,
        tasks: Sequence[str],
        variables: Mapping[str, str],
        secrets: Mapping[str, str],
    ) -> "Deployment":
        """A task file or a pack on this machine is uploaded with the app."""
        check_repository_name(repo)
        for name in (*variables, *secrets):
            if not _NAME.fullmatch(name):
                raise UsageError(
                    "a variable's or a secret's name is letters, digits and underscores"
                )
            if name in variables and (name in secrets or _SECRET_NAME.search(name)):
                raise UsageError(f"a variable is public, so give {name} with --secret alone")
        files, chosen, sources = image_files(), dict(variables), []
        for source, split in map(without_split, tasks):
            prefix, source = DESK_PREFIX * is_desk(source), source.removeprefix(DESK_PREFIX)
            if source != "builtin" and not source.startswith("hf://"):
                path = Path(source).expanduser()
                if not (path.is_file() or is_pack(source)):
                    raise UsageError(
                        f"{source} is not a file or a pack: give task files one by one"
                    )
                source = f"tasks/{os.path.basename(os.path.abspath(path))}"
                if "," in source or any(f"{name}/".startswith(f"{source}/") for name in files):
                    raise UsageError(f"rename {path}: its name is taken, or holds a comma")
                files |= _pack_files(path, source) if path.is_dir() else {source: path.read_bytes()}
            sources.append(prefix + (f"{source}#{split}" if split else source))
        if sources:
            chosen["SPARRING_TASKS"] = ",".join(sources)
        if chosen.get("SPARRING_MODEL"):
            chosen.setdefault("SPARRING_EXTRAS", "train")
        return cls(repo, files, chosen, dict(secrets))

    def upload(self, private: bool = False, force: bool = False) -> str:
        """Gives the commit. Variables and secrets that it does not name are left as they are."""
        api, repo = HfApi(), self.repo
        with explained(repo, needs_token=True):
            api.create_repo(
                repo, repo_type="space", space_sdk="docker", private=private, exist_ok=True
            )
            info = api.space_info(repo)
            present = [file.rfilename for file in info.siblings or ()]
            if private and not info.private:
                raise UsageError(f"{repo} already exists, and is public: --private cannot hide it")
            is_another_app = set(present) - {".gitattributes", "README.md"}
            if is_another_app and "server/games/registry.py" not in present and not force:
                raise UsageError(f"{repo} holds another app: choose another Space, or pass --force")
            # The settings go first, so that the app never runs without its token.
            for name, value in self.secrets.items():
                api.add_space_secret(repo, name, value)
            for name, value in self.variables.items():
                api.add_space_variable(repo, name, value)
            # A pack is refused if it holds a file of its earlier version.
            packs = [
                name.removesuffix(PACK_FILE) for name in self.files if name.endswith(PACK_FILE)
            ]
            ours = (*_OUR_FOLDERS, *packs)
            stale = [name for name in present if name.startswith(ours) and name not in self.files]
            operations: list[CommitOperation] = [
                *map(CommitOperationDelete, stale),
                *(CommitOperationAdd(name, content) for name, content in self.files.items()),
            ]
            commit = api.create_commit(
                repo, operations, commit_message="Deploy Sparring", repo_type="space"
            )
        return commit.oid

    def wait(self, commit: str, seconds: float) -> str:
        """Gives the Space's URL, once this very commit is running and answers."""
        from sparring.client.space import Space

        api, deadline, before = HfApi(), time.monotonic() + seconds, None
        logs = f"Its logs are at {api.endpoint}/spaces/{self.repo}"
        while True:
            with explained(self.repo, f"The upload is whole. {logs}"):
                runtime, info = api.get_space_runtime(self.repo), api.space_info(self.repo)
            stage = str(getattr(runtime.stage, "value", runtime.stage))
            # Just after an upload, the stage may still be that of the build before.
            is_ours = runtime.raw.get("sha") in (None, commit)
            if stage != before:
                _log.info("The Space is %s", (before := stage).lower().replace("_", " "))
            if stage == "RUNNING" and is_ours and info.host:
                break
            if stage == "PAUSED" or (
                is_ours and stage not in (*_UNDER_WAY, "RUNNING", "NO_APP_FILE", "SLEEPING")
            ):
                raise SparringError(f"{self.repo} did not start: {stage}. {logs}")
            if time.monotonic() > deadline:
                raise SparringError(f"{self.repo} is not up after {seconds:.0f} s: {stage}. {logs}")
            time.sleep(POLL_SECONDS)
        hub_token = get_token() if info.private else None
        Space(info.host, max(deadline - time.monotonic(), 30), "", hub_token).check_health()
        return info.host
