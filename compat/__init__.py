"""Keeps the names of earlier releases working. No other part of Sparring uses what is here."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from sparring.compat.moves import LEFT, MOVED, SPLIT


def _key(name: str) -> str:
    return name.removeprefix("sparring.") if name.startswith("sparring.") else ""


class _OldModule(Loader):
    def exec_module(self, module: ModuleType) -> None:
        old = _key(module.__name__)
        if old in MOVED:
            sys.modules[module.__name__] = import_module(f"sparring.{MOVED[old]}")
            return
        for home in reversed(SPLIT[old]):
            names = vars(import_module(f"sparring.{home}"))
            vars(module).update({name: names[name] for name in names if not name.startswith("_")})


class _WithNamesThatLeft(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        homes = LEFT[_key(module.__name__)]

        def find(name: str) -> Any:
            if name not in homes:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return getattr(import_module(f"sparring.{homes[name]}"), name)

        super().exec_module(module)
        vars(module)["__getattr__"] = find


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if _key(name) in MOVED or _key(name) in SPLIT:
            return ModuleSpec(name, _OldModule())
        if _key(name) in LEFT and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _WithNamesThatLeft(name, spec.origin)
            return spec
        return None


def install() -> None:
    """Lets `import` find each released name. Nothing is loaded until one is asked for."""
    sys.meta_path.insert(0, _Finder())
