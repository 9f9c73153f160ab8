"""The Python that runs a repository's tests, and the part of the machine that they may read."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparring.errors import UsageError
from sparring.server.sandbox import jail

_LEAST_PYTHON, _LEAST_PYTEST = [3, 10], 7
_PROBE = """
import importlib.metadata, json, sys, sysconfig
print(json.dumps({
    "version": list(sys.version_info[:2]),
    "pytest": next((one.version for one in importlib.metadata.distributions(name="pytest")), None),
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
    /sbin /usr/sbin /usr/libexec /usr/share/ca-certificates /usr/share/terminfo /etc/alternatives
    /etc/os-release /etc/protocols /etc/services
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


def copies_in(folder: Path, names: Collection[str]) -> Iterator[Path]:
    """Of the repository's modules: installed, compiled, or vendored by another package."""
    for place in (folder, *folder.glob("*/*vendor*"), *folder.glob("*/extern*")):
        for name in names:
            yield from (path for path in (place / name, place / f"{name}.py") if path.exists())
            yield from place.glob(f"__pycache__/{name}.*.pyc")


def _links_on(path: Path) -> Iterator[tuple[str, str]]:
    """Each symbolic link on the way to an existing path, with its target."""
    for step in (*reversed(path.parents), path):
        if step.is_symlink():
            link, target = step.parent.resolve() / step.name, os.readlink(step)
            yield str(link), target
            yield from _links_on(link.parent / target)


@dataclass(frozen=True)
class Interpreter:
    """`variables` and `pytest_args` are the user's settings for the tests."""

    executable: str
    version: str
    path: tuple[Path, ...]
    prefixes: tuple[Path, ...]
    library: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    pytest_args: Sequence[str] = ()

    @classmethod
    def find(
        cls,
        python: str | None,
        variables: Mapping[str, str] | None = None,
        pytest_args: Sequence[str] = (),
    ) -> "Interpreter":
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
        path, prefixes = (tuple(map(Path, facts[k])) for k in ("path", "prefixes"))
        described = f"Python {version} with pytest {facts['pytest']}"
        library = Path(facts["library"]).resolve()
        return cls(executable, described, path, prefixes, library, variables or {}, pytest_args)

    def requirements(self, own_names: Collection[str]) -> list[str]:
        """What is installed from an index, but for the repository itself."""
        left_out = {"pip", *(name.lower() for name in own_names)}
        lines = set(_output_of(self.executable, _REQUIREMENTS).split())
        return sorted(
            n for n in lines if n.split("==")[0].lower().replace("-", "_") not in left_out
        )

    def visible(self, own_names: Collection[str], secret: Collection[Path]) -> dict[str, Any]:
        """What tests may see, with no copy of `own_names` in it.

        Mounts take `roots` less `hidden`, and the `links` to them. Landlock takes the same as
        `readable`, and the folders that are only `listable`.
        """
        named = [*map(Path, _SYSTEM.split()), Path(self.executable)]
        named += [p / name for p in self.prefixes for name in ("bin", "lib", "lib64", "pyvenv.cfg")]
        roots, search_path = {p.resolve() for p in named}, [p.resolve() for p in self.path]
        hidden = {path.resolve() for path in secret}
        sites = {site for r in roots for name in _SITES for site in r.glob(f"python*/{name}")}
        hidden |= sites.difference(search_path)
        for entry in search_path:
            copies = set() if entry == self.library else set(copies_in(entry, own_names))
            # Any other folder with a copy is an editable install: the checkout itself.
            if entry.name in _SITES or not copies:
                roots.add(entry)
                hidden |= copies
        above = {parent for path in hidden for parent in path.parents}
        readable = {path for root in roots for path in jail.all_but(root, hidden, above)}
        ways = [path for path in (*named, *self.path) if path.exists()]
        return {
            "roots": sorted(map(str, roots - hidden)),
            "hidden": [
                str(p) for p in hidden if not (roots.isdisjoint(p.parents) or p.is_symlink())
            ],
            "links": dict(link for path in ways for link in _links_on(path)),
            "readable": sorted(map(str, readable)),
            "listable": [str(path) for path in search_path if path in above and path in roots],
        }
