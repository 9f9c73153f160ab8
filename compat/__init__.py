"""Keeps the names of earlier releases working. No other part of Sparring uses what is here."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from sparring.compat.moves import MOVED, SPLIT


class _ReleasedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        is_released = package == "sparring" and (old in MOVED or old in SPLIT)
        return ModuleSpec(name, self) if is_released else None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("sparring.")
        if old in MOVED:
            sys.modules[module.__name__] = import_module(f"sparring.{MOVED[old]}")
            return
        for home in reversed(SPLIT[old]):
            names = vars(import_module(f"sparring.{home}"))
            vars(module).update({name: names[name] for name in names if not name.startswith("_")})


def install() -> None:
    """Lets `import` find a module by its old name. Nothing is loaded until then."""
    sys.meta_path.append(_ReleasedModules())
