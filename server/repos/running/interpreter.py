"""The Python that runs a repository's tests, and the part of the machine that they may read."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from sparring.errors import UsageError

_LEAST_PYTHON, _LEAST_PYTEST = [3, 10], 7
_PROBE = """
import importlib.util, json, sys, sysconfig
if importlib.util.find_spec("pytest"):
    import pytest
print(json.dumps({
    "version": list(sys.version_info[:2]),
    "pytest": getattr(sys.modules.get("pytest"), "__version__", None),
    "path": sys.path[1:],
    "prefixes": [sys.prefix, sys.base_prefix],
    "library": sysconfig.get_path("stdlib"),
}))
"""
_REQUIREMENTS = """
import importlib.metadata
for one in importlib.metadata.distributions():
    if not one.read_text("direct_url.json"):
        print(f"{one.metadata['Name']}=={one.version}")
"""
_SYSTEM = """
    /bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/local/lib /usr/share/zoneinfo /dev/urandom
    /dev/zero /etc/ld.so.cache /etc/localtime /etc/mime.types /etc/ssl/certs /etc/ssl/openssl.cnf
"""
_SITES = ("site-packages", "dist-packages")


def _output_of(python: str, script: str) -> str:
    kept = {name: os.environ[name] for name in ("HOME", "LD_LIBRARY_PATH") if name in os.environ}
    try:
        return subprocess.run(
            [python, "-c", script],
            env=kept,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
            timeout=120,
        ).stdout
    except subprocess.CalledProcessError as error:
        raise UsageError(f"{python} does not run: {error.stderr.strip()[-300:]}") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"{python} does not run: {error}") from None


def _copies_in(folder: Path, names: Collection[str]) -> Iterator[Path]:
    """Of the repository's modules: installed, compiled, or vendored by another package."""
    for place in (folder, *folder.glob("*/*vendor*"), *folder.glob("*/extern*")):
        for name in names:
            yield from (path for path in (place / name, place / f"{name}.py") if path.exists())
            yield from place.glob(f"__pycache__/{name}.*.pyc")


def _all_but(path: Path, hidden: set[Path], above_hidden: set[Path]) -> Iterator[Path]:
    """Landlock can only allow. To hide a folder, each of its neighbours is allowed by name."""
    if path in above_hidden:
        for child in path.iterdir():
            if not (child.is_symlink() and child.is_dir()):
                yield from _all_but(child, hidden, above_hidden)
    elif path not in hidden:
        yield path


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: str
    path: tuple[Path, ...]
    prefixes: tuple[Path, ...]
    library: Path

    @classmethod
    def find(cls, python: str | None) -> "Interpreter":
        """`python` is an executable or an environment's folder. None means the one running."""
        given = os.path.expanduser(python or sys.executable)
        executable = shutil.which(f"{given}/bin/python" if os.path.isdir(given) else given)
        if executable is None:
            raise UsageError(f"{python} is not a Python executable or environment")
        executable = os.path.abspath(executable)  # Not resolved: the link names the environment.
        try:
            facts = json.loads(_output_of(executable, _PROBE).splitlines()[-1])
        except (ValueError, IndexError):
            raise UsageError(f"{python} is not a Python executable or environment") from None
        version = ".".join(map(str, facts["version"]))
        if facts["version"] < _LEAST_PYTHON:
            raise UsageError(f"{executable} is Python {version}, and 3.10 or later is needed")
        if int((facts["pytest"] or "0").partition(".")[0]) < _LEAST_PYTEST:
            raise UsageError(
                f"pytest {_LEAST_PYTEST} or later is not installed for {executable}: "
                f"run `{executable} -m pip install --upgrade pytest`"
            )
        path, prefixes = (tuple(Path(p).resolve() for p in facts[k]) for k in ("path", "prefixes"))
        described = f"Python {version} with pytest {facts['pytest']}"
        return cls(executable, described, path, prefixes, Path(facts["library"]).resolve())

    def requirements(self, own_names: Collection[str]) -> list[str]:
        """What is installed from an index, but for the repository itself."""
        left_out = {"pip", *(name.lower() for name in own_names)}
        lines = set(_output_of(self.executable, _REQUIREMENTS).split())
        return sorted(
            n for n in lines if n.split("==")[0].lower().replace("-", "_") not in left_out
        )

    def visible(self, own_names: Collection[str], secret: Collection[Path]) -> dict[str, list[str]]:
        """What tests may read, and what they may only list. No copy of `own_names` is readable."""
        roots = {Path(name).resolve() for name in _SYSTEM.split()}
        roots |= {p / name for p in self.prefixes for name in ("bin", "lib", "pyvenv.cfg")}
        hidden = {path.resolve() for path in secret}
        hidden |= {s for r in roots for n in _SITES for s in r.glob(f"python*/{n}")} - {*self.path}
        for entry in self.path:
            copies = set() if entry == self.library else set(_copies_in(entry, own_names))
            # Any other folder with a copy is an editable install: the checkout itself.
            if entry.name in _SITES or not copies:
                roots.add(entry)
                hidden |= copies
        above = {parent for path in hidden for parent in path.parents}
        readable = {path for root in roots for path in _all_but(root, hidden, above)}
        readable.add(Path(self.executable).resolve())
        listable = [path for path in self.path if path in above and path in roots]
        return {"readable": sorted(map(str, readable)), "listable": list(map(str, listable))}
