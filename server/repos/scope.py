"""Which of a patch's changes count. The tests, their settings and the environment never do."""

import io
import re
import sys
import tokenize
from collections.abc import Collection
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ConfigDict

from sparring.server.repos.helpers import imported_words, is_named_for_tests
from sparring.server.repos.repository import Repository, is_hidden, is_named_as_test_code
from sparring.server.repos.trees import Changes

_NOT_THE_PRODUCT = re.compile(
    r"docs?|examples?|bench(marks?)?|scripts|tools|extras|requirements|ci|noxfile|dodo|fabfile"
)
# Python would load these in place of a module's source.
_COMPILED = (".pyc", ".pyo", ".so", ".pyd", ".pth")


def root_of(name: str) -> str:
    """The top-level package or module that a file lies in, with the folder that is on the path."""
    parts = name.split("/")
    return "/".join(parts[: 2 if parts[0] in ("src", "lib") else 1])


def _module_of(root: str) -> str:
    return PurePosixPath(root).name.removesuffix(".py")


@lru_cache(maxsize=16)
def installed_names(path: tuple[Path, ...]) -> frozenset[str]:
    """All that can be imported from these folders, or from the standard library."""
    entries = (entry for folder in path if folder.is_dir() for entry in folder.iterdir())
    return sys.stdlib_module_names | {entry.name.partition(".")[0] for entry in entries}


def python_text(data: bytes) -> str:
    """As Python reads it, with Unix line ends. Raises SyntaxError for an unknown encoding."""
    encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read()


class Scope(BaseModel):
    """`roots` are the product's packages and modules, and `test_code` the tests' files in them."""

    model_config = ConfigDict(frozen=True)

    roots: tuple[str, ...]
    test_code: tuple[str, ...]

    @classmethod
    def of(cls, *versions: Repository) -> "Scope":
        found = {root_of(name) for one in versions for name in one.sources if one.is_editable(name)}
        roots = {
            root
            for root in found
            if (module := _module_of(root)).isidentifier()
            and not (_NOT_THE_PRODUCT.fullmatch(root.removesuffix(".py")))
            and not (is_named_for_tests(module) and len(found) > 1 and root == module)
        }
        roots = roots or found
        helpers = {
            name
            for one in versions
            for name in one.test_code
            if root_of(name) in roots and not is_named_as_test_code(name)
        }
        return cls(roots=tuple(sorted(roots)), test_code=tuple(sorted(helpers)))

    @cached_property
    def modules(self) -> frozenset[str]:
        return frozenset(map(_module_of, self.roots))

    def may_be_source(self, name: str) -> bool:
        """Whether it is a name that source can have, in the product or as a new part of it."""
        is_tests = name in self.test_code or is_named_as_test_code(name)
        return not (is_tests or is_hidden(name) or name.endswith(_COMPILED))

    def holds(self, name: str) -> bool:
        return root_of(name) in self.roots and self.may_be_source(name)

    def counted(self, changes: Changes, taken: Collection[str]) -> dict[str, bytes | None]:
        """With a new top-level module, if the product imports it and its name is not `taken`."""
        counted = {name: data for name, data in changes.items() if self.holds(name)}
        waiting = list(counted)
        for importer in waiting:
            words = imported_words((counted[importer] or b"").decode(errors="replace"))
            for name, data in changes.items():
                module = _module_of(root_of(name))
                is_new_module = name.endswith(".py") and module in words and module not in taken
                if is_new_module and name not in counted and self.may_be_source(name):
                    counted[name] = data
                    waiting.append(name)
        return counted
