"""Chooses the files of a user's checkout that enter a pack.

A pack is shown to models and may be uploaded, so a file enters only for a reason: git tracks it,
the package needs it to be imported, or the user names it.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from sparring.errors import UsageError
from sparring.locations import PACK_FILE
from sparring.server.functions.sources.folders import project_files
from sparring.server.repos.git import git
from sparring.server.repos.repository import TEST_FOLDERS

MAX_FILES, MAX_BYTES = 20_000, 200 << 20

_BUILT_IN_PACKAGES = ("_version.py", "version.py", "*.so")
_BUILT_AT_THE_TOP = ("*.cpython-*.so", "*.abi3.so", "*.egg-info/PKG-INFO", "*.egg-info/entry_*.txt")
# Each may hold the source as it was before a bug was planted.
OLD_COPIES = (".pyc", ".pyo", ".orig", ".bak", ".rej", ".swp", "~")
# These two serve only a folder that is no checkout, where git cannot say what belongs.
_HIDDEN_SETTINGS = (".pytest.ini", ".pytest.toml")
_SECRETS = """
    *.pem *.key *.p12 *.pfx *.env .env* .*netrc .pypirc .npmrc .git* id_rsa* id_ed25519* id_ecdsa*
    *credential* *secret* token* *service?account*
"""


@dataclass(frozen=True)
class Selection:
    """The files to copy, relative to the checkout. Git does not track those that are `built`."""

    files: list[Path]
    built: list[Path]
    left_out: dict[Path, str]


def _listed(checkout: Path, *options: str) -> set[Path]:
    names = git(checkout, "ls-files", "-z", *options).split(b"\0")
    return {Path(os.fsdecode(name)) for name in names if name}


def _tracked(checkout: Path) -> set[Path] | None:
    """None for a folder that is no checkout, or that the checkout around it does not track."""
    if not any((folder / ".git").exists() for folder in (checkout, *checkout.parents)):
        return None
    files = _listed(checkout, "--recurse-submodules")
    if not files and (checkout / ".git").exists():
        raise UsageError(f"git tracks no file in {checkout}: `git add` the code and its tests")
    return files or None


def folders_of(checkout: Path) -> list[str]:
    """Where its code and its history can be read on this machine."""
    folders = [str(checkout)]
    with suppress(UsageError):
        asked = "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir"
        top, common = map(os.fsdecode, git(checkout, *asked).splitlines())
        # Of a larger repository, only its history holds this folder's code.
        folders.append(common if top != str(checkout) else common.removesuffix("/.git"))
    return list(dict.fromkeys(folders))


def _is_test_data(file: Path) -> bool:
    return not TEST_FOLDERS.isdisjoint(file.parts[:-1])


def may_be_secret(file: Path) -> bool:
    """Keys among the tests are fixtures, but a hidden file is a person's own wherever it lies."""
    if file.suffix in (".py", ".pyi") or (_is_test_data(file) and not file.name.startswith(".")):
        return False
    return any(fnmatch(file.name.lower(), pattern) for pattern in _SECRETS.split())


def _in_a_plain_folder(checkout: Path) -> set[Path]:
    files = set(project_files(checkout))
    among_tests = {folder for f in files for folder in f.parents if _is_test_data(folder / "file")}
    for folder in list(among_tests):
        among_tests.update(p.relative_to(checkout) for p in (checkout / folder).glob("[!.]*/"))
    hidden = [path for folder in among_tests for path in (checkout / folder).glob(".*")]
    hidden += [checkout / name for name in _HIDDEN_SETTINGS]
    return files | {path.relative_to(checkout) for path in hidden if path.is_file()}


def built_files(checkout: Path, files: set[Path]) -> set[Path]:
    """What a build has put beside the files, and the package needs for its import."""
    packages = [checkout / file.parent for file in files if file.name == "__init__.py"]
    found = [path for one in packages for name in _BUILT_IN_PACKAGES for path in one.glob(name)]
    for root in (checkout, checkout / "src"):
        found += [path for name in _BUILT_AT_THE_TOP for path in root.glob(name)]
    return {path.relative_to(checkout) for path in found} - files


def included(checkout: Path, patterns: Sequence[str]) -> Iterator[Path]:
    for pattern in patterns:
        if os.path.isabs(pattern) or ".." in Path(pattern).parts or not Path(pattern).parts:
            raise UsageError(f"--include {pattern}: give a pattern inside the repository")
        try:
            matches = list(checkout.glob(pattern))
        except ValueError as error:
            raise UsageError(f"--include {pattern}: {error}") from None
        paths = [path for one in matches for path in (one, *one.rglob("*")) if path.is_file()]
        if not paths:
            raise UsageError(f"--include {pattern} matches no file in {checkout}")
        yield from (path.relative_to(checkout) for path in paths)


def _through_links(checkout: Path, chosen: set[Path]) -> tuple[set[Path], set[Path]]:
    """The files, with each link as the chosen files that it leads to, and the links out."""
    targets = {file: Path(os.path.realpath(checkout / file)) for file in chosen}
    real = {to for file, to in targets.items() if to == checkout / file and to.is_file()}
    files, links_out = set(), set()
    for file, target in targets.items():
        if target in real:
            files.add(file)
        elif target != checkout / file or target.is_symlink():
            is_inside = target.is_dir() and target not in (checkout / file).parents
            inside = [one for one in real if is_inside and one.is_relative_to(target)]
            files.update(file / one.relative_to(target) for one in inside)
            if not inside:
                links_out.add(file)
    return files, links_out


def check_size(checkout: Path, sizes: Sequence[int]) -> None:
    if len(sizes) > MAX_FILES or sum(sizes) > MAX_BYTES:
        raise UsageError(
            f"{checkout} is over the limit of {MAX_FILES:,} files or {MAX_BYTES >> 20} MB"
        )


def select(checkout: Path, include: Sequence[str] = ()) -> Selection:
    """`checkout` is a resolved path. Raises UsageError."""
    if not checkout.is_dir():
        raise UsageError(f"{checkout} is not a folder")
    if (own := _tracked(checkout)) is None:
        own = _in_a_plain_folder(checkout)
        left_out = dict.fromkeys(filter(may_be_secret, own), "by its name, it may hold a secret")
        own -= left_out.keys()
    else:
        new = _listed(checkout, "--others", "--exclude-standard", "*.py")
        left_out = dict.fromkeys(new, "git does not track it")
    built = built_files(checkout, own)
    files, links_out = _through_links(checkout, {*own, *built, *included(checkout, include)})
    left_out |= dict.fromkeys(links_out, "it is a link to something that is not in the pack")
    packs = {file.parent for file in files if file.name == PACK_FILE}
    kept = {
        file
        for file in files
        if not file.name.endswith(OLD_COPIES)
        and ".git" not in file.parts
        and packs.isdisjoint(file.parents)
    }
    check_size(checkout, [(checkout / file).stat().st_size for file in kept])
    reasons = {file: left_out[file] for file in sorted(left_out.keys() - kept)}
    return Selection(sorted(kept), sorted(built & kept), reasons)
