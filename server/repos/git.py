"""Runs git: on a user's checkout, with their settings, and on folders of our own, without."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from sparring.errors import UsageError

_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def _run(
    folder: Path, arguments: tuple[str, ...], given: bytes, variables: Mapping[str, str]
) -> bytes:
    # fsmonitor would run a program.
    command = ["git", "-c", "core.fsmonitor=false", "-C", str(folder), *arguments]
    try:
        return subprocess.run(
            command, env=variables, input=given, capture_output=True, check=True
        ).stdout
    except FileNotFoundError:
        raise UsageError("this needs git, which is not installed") from None
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip()
        raise GitFailed(folder, said) from None


class GitFailed(UsageError):
    def __init__(self, folder: Path, said: str) -> None:
        super().__init__(f"git cannot read {folder}: {said}")
        self.said = said


def git(checkout: Path, *arguments: str, given: bytes = b"") -> bytes:
    """What the command prints. Raises UsageError."""
    # A hook's variables would name another repository.
    variables = {name: v for name, v in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    return _run(checkout, arguments, given, variables)


def plain_git(folder: Path, *arguments: str, given: bytes = b"") -> bytes:
    """As `git`, but alike on every machine. Never for a folder where a solver has been."""
    variables = {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CEILING_DIRECTORIES": str(folder.absolute().parent),
        "GIT_AUTHOR_DATE": "1700000000 +0000",
        "GIT_COMMITTER_DATE": "1700000000 +0000",
    }
    return _run(folder, arguments, given, variables)
