"""The files that a Space's image is built from."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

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
