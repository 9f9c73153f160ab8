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
from sparring.client.hub.repositories import Visibility, open_repository
from sparring.credentials import secrets_in
from sparring.errors import SparringError, UsageError
from sparring.locations import DESK_PREFIX, is_desk, is_pack, without_split
from sparring.shipped import BASE_EPISODES, BUILT_IN_MARK, EPISODES, ShippedAdapter, adapters_in

POLL_SECONDS = 5.0

_ROOT = Path(__file__).parents[2]
# Named one by one, since a checkout's root may also hold a user's own scripts.
_ROOT_MODULES = (
    "__init__",
    "answer_key",
    "app",
    "credentials",
    "errors",
    "files",
    "jobs",
    "locations",
    "messages",
    "models",
    "shipped",
)
# Every release has uploaded this file, so it tells our Spaces from other apps.
_MARKER = "server/games/registry.py"
_TASKS_FOLDER, _TASKS_VARIABLE = "tasks/", "SPARRING_TASKS"
# What a deployment owns, and so removes once it is no longer sent.
_OURS = ("adapters/", "cli/", "client/", "server/", "training/", _TASKS_FOLDER)
_NO_LONGER_SENT = ("compat/", "extras.py", "text.py", "tool_calls.py")
# The Space would serve what these name, though it is not uploaded.
_DATA_VARIABLES = ("SPARRING_ADAPTER", "SPARRING_RESULTS")

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SECRET_NAME = re.compile(r"(TOKEN|(?<!SHARE_)KEY|SECRET|PASSWORD)$", re.IGNORECASE)
_UNDER_WAY = ("BUILDING", "RUNNING_BUILDING", "APP_STARTING", "RUNNING_APP_STARTING")
_log = logging.getLogger(__name__)


def _package_paths() -> Iterator[Path]:
    project = tomllib.loads((_ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    layout = project["tool"]["setuptools"]
    for package in layout["packages"]:
        folder = _ROOT.joinpath(*package.split(".")[1:])
        modules = [f"{name}.py" for name in _ROOT_MODULES] if folder == _ROOT else ["*.py"]
        for pattern in (*modules, *layout["package-data"].get(package, ())):
            yield from folder.glob(pattern)


def _adapters() -> list[ShippedAdapter]:
    """A checkout has them, and a wheel does not."""
    return adapters_in(_ROOT / "adapters")


def _adapter_files(adapter: ShippedAdapter) -> dict[str, bytes]:
    """Its files by their paths in the Space, without any held-out episode."""
    paths = [*adapter.files(), adapter.path / BUILT_IN_MARK]
    files = {path.name: path.read_bytes() for path in paths if path.exists()}
    for name in (EPISODES, BASE_EPISODES):
        if episodes := adapter.episodes(name):
            files[name] = "".join(one.model_dump_json() + "\n" for one in episodes).encode()
    return {f"adapters/{adapter.name}/{name}": content for name, content in files.items()}


def image_files() -> dict[str, bytes]:
    """The app's files, by their paths in the Space."""
    paths = sorted(_package_paths())
    files = {path.relative_to(_ROOT).as_posix(): path.read_bytes() for path in paths}
    # What follows the introduction links to the manual, which is not uploaded.
    files["README.md"] = files["README.md"].partition(b"\n![")[0]
    for adapter in _adapters():
        files |= _adapter_files(adapter)
    return files


def _pack_files(pack: Path, target: str) -> dict[str, bytes]:
    """Its files, without its environment, which the image builds from its requirements.txt."""
    if not (pack / "tasks.jsonl").is_file():
        raise UsageError(f"{pack} is not finished: run the same `sparring mine` again")
    paths = sorted([*pack.glob("[!.]*"), *pack.glob("repo/**/*")])
    return {
        f"{target}/{path.relative_to(pack).as_posix()}": path.read_bytes()
        for path in paths
        if path.is_file() and path.resolve().is_relative_to(pack.resolve())
    }


def _add_source(location: str, files: dict[str, bytes]) -> str:
    """The source as the Space names it. If it is on this machine, it is added to `files`."""
    source, split = without_split(location)
    prefix = DESK_PREFIX if is_desk(source) else ""
    source = source.removeprefix(DESK_PREFIX)
    if source != "builtin" and not source.startswith("hf://"):
        path = Path(source).expanduser()
        if not (path.is_file() or is_pack(source)):
            raise UsageError(f"{source} is not a file or a pack: give task files one by one")
        source = _TASKS_FOLDER + os.path.basename(os.path.abspath(path))
        if "," in source or any(_is_within(name, source) for name in files):
            raise UsageError(f"rename {path}: its name is taken, or holds a comma")
        files |= _pack_files(path, source) if path.is_dir() else {source: path.read_bytes()}
    return prefix + (f"{source}#{split}" if split else source)


def _is_within(name: str, place: str) -> bool:
    return f"{name}/".startswith(f"{place}/")


def _places(listed: str) -> list[str]:
    """Each source in a value of SPARRING_TASKS, without its prefix and its split."""
    sources = filter(None, map(str.strip, listed.split(",")))
    return [without_split(source)[0].removeprefix(DESK_PREFIX).rstrip("/") for source in sources]


def _check_settings(variables: Mapping[str, str], secrets: Mapping[str, str]) -> None:
    if not all(map(_NAME.fullmatch, (*variables, *secrets))):
        raise UsageError("a variable's or a secret's name is letters, digits and underscores")
    for name, value in variables.items():
        if name in secrets or _SECRET_NAME.search(name) or secrets_in(value):
            raise UsageError(f"a variable is public, so give {name} with --secret alone")


@dataclass(frozen=True)
class Upload:
    """`removed` names the task sources and the adapters that the Space no longer has."""

    commit: str
    is_private: bool
    removed: list[str]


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
        """What would be sent: the app, and any task file or pack that is on this machine."""
        check_repository_name(repo)
        _check_settings(variables, secrets)
        files, chosen = image_files(), dict(variables)
        if tasks:
            chosen[_TASKS_VARIABLE] = ",".join(_add_source(source, files) for source in tasks)
        if chosen.get("SPARRING_MODEL"):
            chosen.setdefault("SPARRING_EXTRAS", "train")
        return cls(repo, files, chosen, dict(secrets))

    @property
    def _settings(self) -> dict[str, str]:
        return self.secrets | self.variables

    @property
    def has_own_data(self) -> bool:
        """Whether the Space would hold or serve tasks, adapters or runs of the user's own."""
        return (
            any(place != "builtin" for place in _places(self._settings.get(_TASKS_VARIABLE, "")))
            or any(map(self._settings.get, _DATA_VARIABLES))
            or any(adapter.has_own_data for adapter in _adapters())
        )

    def _stale(self, present: Sequence[str]) -> list[str]:
        """Our files that are no longer sent, but for a source that is named and is not sent."""
        named = _places(self._settings.get(_TASKS_VARIABLE, ""))
        kept = [one for one in named if not any(_is_within(name, one) for name in self.files)]
        return [
            name
            for name in present
            if name.startswith(_OURS + _NO_LONGER_SENT)
            and name not in self.files
            and not any(_is_within(name, place) for place in kept)
        ]

    def _removed(self, stale: Sequence[str]) -> list[str]:
        depths = {"tasks": 2, "adapters": 3}
        paths = (name.split("/") for name in stale)
        places = {"/".join(path[: depths[path[0]]]) for path in paths if path[0] in depths}
        return sorted(one for one in places if not any(_is_within(n, one) for n in self.files))

    def upload(self, visibility: Visibility, force: bool = False) -> Upload:
        """Sends it as one commit. Variables and secrets that it does not name stay as they are."""
        api, repo = HfApi(), self.repo
        space = open_repository(repo, "space", visibility, self.has_own_data)
        is_empty = set(space.files) <= {".gitattributes", "README.md"}
        if not (is_empty or _MARKER in space.files or force):
            raise UsageError(f"{repo} holds another app: choose another Space, or pass --force")
        stale, variables = self._stale(space.files), dict(self.variables)
        loses_tasks = any(name.startswith(_TASKS_FOLDER) for name in stale)
        if loses_tasks and _TASKS_VARIABLE not in self._settings:
            variables[_TASKS_VARIABLE] = "builtin"  # It still names the files that are removed.
        operations: list[CommitOperation] = [
            *map(CommitOperationDelete, stale),
            *(CommitOperationAdd(name, content) for name, content in self.files.items()),
        ]
        with explained(repo, secrets=self.secrets.values()):
            # The settings go first, so that the app never runs without its token.
            for name, value in self.secrets.items():
                api.add_space_secret(repo, name, value)
            for name, value in variables.items():
                api.add_space_variable(repo, name, value)
            commit = api.create_commit(
                repo, operations, commit_message="Deploy Sparring", repo_type="space"
            )
        return Upload(commit.oid, space.is_private, self._removed(stale))

    def wait(self, commit: str, seconds: float) -> str:
        """The Space's URL, once this very commit is running and answers."""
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
