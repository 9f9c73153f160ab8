"""Builds the tests' environment with uv, from the dependencies that a repository declares.

The repository's own build runs, unconfined, in a temporary copy.
"""

import json
import logging
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

from sparring.errors import UsageError
from sparring.server.repos.git import git
from sparring.server.repos.mining import checkout
from sparring.server.repos.repository import copy_files

# For groups and extras. The later ones also bring in linters, so only the first found is used.
_NAMES = ("test", "tests", "testing", "dev")
_FILES = """
    requirements/test.txt requirements/tests.txt requirements/testing.txt requirements-test.txt
    requirements-tests.txt requirements_test.txt test-requirements.txt test_requirements.txt
    tests/requirements.txt requirements-dev.txt requirements_dev.txt dev-requirements.txt
    requirements/dev.txt requirements.txt
"""
_log = logging.getLogger(__name__)


def _uv(folder: Path, *arguments: object) -> None:
    command = [sys.executable, "-m", "uv", "--quiet", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-1_500:]
        raise UsageError(
            f"--install failed: {said}\nMake the environment yourself, and pass --python"
        )


def declared_requirements(folder: Path) -> list[str]:
    """As arguments of `uv pip install`: the package itself, and what its tests need."""
    settings = {}
    if (file := folder / "pyproject.toml").exists():
        try:
            settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise UsageError(f"the repository's pyproject.toml cannot be read: {error}") from None
    is_a_package = (folder / "setup.py").exists() or {"project", "build-system"} & settings.keys()
    package = ["--editable", "."] if is_a_package else []
    extras = settings.get("project", {}).get("optional-dependencies", {})
    old_style = "".join(
        f.read_text(errors="replace") for f in sorted(folder.glob("setup.[pc][yf]*"))
    )
    lists = [name for name in _FILES.split() if (folder / name).exists()]
    for name in _NAMES:
        if name == "dev" and lists and "test" in lists[0]:
            break
        if name in settings.get("dependency-groups", {}):
            return [*package, "--group", name]
        if name in extras or re.search(rf"(?s)extras_require.*\b{name}['\"]?\s*[:=]", old_style):
            return ["--editable", f".[{name}]"]
    return [*package, "--requirement", lists[0]] if lists else package


def _locked_versions(copy: Path, requirements: list[str]) -> list[str]:
    """The tests are known to pass with the versions in `uv.lock`, and may fail with newer ones."""
    if not (copy / "uv.lock").exists():
        return []
    constraints = copy.with_name(f"{copy.name}-constraints.txt")
    wanted = [word for word in requirements if word == "--group" or word in _NAMES]
    wanted += [f"--extra={name}" for name in _NAMES if f".[{name}]" in requirements]
    export = "export", "--frozen", "--no-hashes", "--no-emit-local", "--no-default-groups"
    _uv(copy, *export, *wanted, "--output-file", constraints)
    return ["--constraints", str(constraints)]


def own_metadata(environment: Path, copy: Path) -> list[Path]:
    """The METADATA file of the package that was installed from the copy, if there is one."""
    origins = environment.glob("lib/*/site-packages/*.dist-info/direct_url.json")
    own = (path for path in origins if json.loads(path.read_bytes())["url"] == copy.as_uri())
    return [origin.with_name("METADATA") for origin in own]


def _copy_metadata(environment: Path, copy: Path) -> None:
    """A package may ask for its own version, also where only `requirements.txt` is installed."""
    for metadata in own_metadata(environment, copy):
        target = copy / f"{metadata.parent.name.partition('-')[0]}.egg-info"
        for name, new_name in [("METADATA", "PKG-INFO"), ("entry_points.txt",) * 2]:
            if metadata.with_name(name).exists():
                target.mkdir(exist_ok=True)
                shutil.copyfile(metadata.with_name(name), target / new_name)


def install(
    source: Path,
    files: list[Path],
    copy: Path,
    environment: Path,
    python: str | None,
    packages: Sequence[str],
) -> list[Path]:
    """Makes `environment`, and a built `copy` of the files. Returns what the build added to them.

    The package is installed as a link to that copy, so the environment keeps none of its code.
    """
    if (source / ".git").exists():  # Many builds ask git for the version.
        git(source, "clone", "--quiet", "--shared", "--no-checkout", ".", str(copy))
        git(copy, "reset", "--quiet")
    copy_files(source, files, copy)
    requirements = [*declared_requirements(copy), "pytest", *packages]
    _log.info("Installing %s", " ".join(requirements))
    requirements += _locked_versions(copy, requirements)
    _uv(copy, "venv", "--relocatable", "--clear", "--python", python or sys.executable, environment)
    _uv(copy, "pip", "install", "--compile-bytecode", "--python", environment, *requirements)
    if not any(copy.glob("src/*.egg-info")):
        _copy_metadata(environment, copy)
    return sorted(checkout.built_files(copy, set(files)))
